package rules_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The model is a cluster with no goroutine, clock, file or network. Package rules makes its decisions
// and catalog.Apply its catalogs, and a seed chooses what happens next, so a run replays exactly.
//
// Raft is taken on trust: there is one log and one configuration, and a leader that reaches a majority
// can add to them. Members learn of entries late, and an entry may commit after its leader has gone.
// The model has no damage, detached segments, truncation or producers.

var (
	modelRuns = flag.Uint64("model.runs", 1000, "how many seeds the model runs")
	modelSeed = flag.Uint64("model.seed", 0, "the one seed that the model runs, with its trace printed")
)

const (
	stormSteps   = 1200
	healingLimit = 5000
	// stepTime makes a copy that gets nowhere stall after some sixty steps.
	stepTime = 50 * time.Millisecond
)

// rarePaths must each be reached by some seed, or the invariants would hold for want of a test.
var rarePaths = []string{
	"blocked in doubt", "blocked by a stall", "loss accepted by an operator", "loss accepted by the policy",
	"acknowledged message given up", "span below the last", "better leader", "interrupted copy", "tail cut",
	"trusted again", "append by a deposed leader", "late entry taken", "late entry refused", "stop", "extend",
	"stop by former voters", "add", "promote", "demote", "remove", "hand over", "reopen", "finish",
	"dead member goes first", "change waits for a copy", "change refused", "change superseded", "own seat retaken",
}

func TestModel(t *testing.T) {
	if *modelSeed != 0 {
		w := runModel(*modelSeed)
		t.Log(w.traceText())
		if w.violation != "" {
			t.Fatal(w.violation)
		}
		return
	}
	reached := map[string]int{}
	for seed := uint64(1); seed <= *modelRuns; seed++ {
		w := runModel(seed)
		if w.violation != "" {
			t.Fatalf("%s\nseed %d: %s\nreplay it with: go test -run 'TestModel$' -model.seed %[2]d",
				w.traceText(), seed, w.violation)
		}
		for path, count := range w.reached {
			reached[path] += count
		}
	}
	for _, path := range rarePaths {
		if reached[path] == 0 {
			t.Errorf("no seed reached the path %q", path)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(reached)) {
		t.Logf("%7d %s", reached[path], path)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	hashOf := func(seed uint64) [sha256.Size]byte {
		w := runModel(seed)
		return sha256.Sum256(append(w.catalog.Encode(), w.traceText()...))
	}
	seeds := map[[sha256.Size]byte]uint64{}
	for seed := uint64(1); seed <= 20; seed++ {
		hash := hashOf(seed)
		if again := hashOf(seed); again != hash {
			t.Errorf("seed %d gave the trace %x, and then %x", seed, hash, again)
		}
		if other, seen := seeds[hash]; seen {
			t.Errorf("seeds %d and %d gave the same trace", other, seed)
		}
		seeds[hash] = seed
	}
}

// world is one run of the model.
type world struct {
	random *rand.Rand
	step   int
	// weights says how often each of the events happens.
	weights []int
	// healing means that the faults are over: every call is answered and every copy completes.
	healing bool
	// continueOnLoss is the cluster's loss policy.
	continueOnLoss bool

	// These four are Raft.
	catalog *catalog.Catalog
	seats   raftstate.Servers
	elected *member
	late    []lateEntry

	members []*member // all that there have ever been
	sent    int       // messages so far

	promises promises

	trace     []traceLine
	reached   map[string]int
	violation string
}

// traceLine is formatted only when it is read, which few are.
type traceLine struct {
	step   int
	format string
	args   []any
}

// event is something that may happen in a step. Its weights say how often.
type event struct {
	inStorm, inHealing int
	happen             func(*world)
}

var events = []event{
	{60, 60, (*world).lead},
	{50, 10, (*world).appendMessages},
	{80, 60, (*world).replicate},
	{20, 20, (*world).catchUp},
	{10, 5, (*world).learn},
	{3, 0, (*world).writeBack},
	{15, 15, (*world).elect},
	{5, 10, (*world).deliverLateEntry},
	{2, 5, (*world).acceptLoss},
	{6, 0, (*world).stopOrExtend},
	{4, 0, (*world).askForChange},
	{2, 0, (*world).crash},
	{2, 0, (*world).losePower},
	{1, 0, (*world).loseDisk},
	{12, 0, (*world).restart},
	{2, 0, (*world).partition},
	{4, 0, (*world).mendNetwork},
}

func runModel(seed uint64) *world {
	w := newWorld(seed)
	for w.step < stormSteps && w.violation == "" {
		w.takeStep()
	}
	if w.violation == "" {
		w.heal()
	}
	return w
}

// newWorld founds a cluster of three or five, with recording 1 at sync level 0 and recording 2 at level 1.
func newWorld(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), catalog: &catalog.Catalog{}, reached: map[string]int{}}
	w.continueOnLoss = w.oneIn(3)
	// Each seed has a mix of its own, since some mistakes show only if one event is rare and another common.
	for _, e := range events {
		w.weights = append(w.weights, e.inStorm*pick(w, []int{1, 4, 4, 16}))
	}
	for range pick(w, []int{3, 3, 5}) {
		m := w.addMember(w.newID(""))
		w.seats = append(w.seats, raftstate.Server{ID: m.id, Address: string(m.id), Voter: true})
	}
	w.elected = w.members[0]
	w.openEpoch(w.elected)
	for _, level := range []catalog.SyncLevel{catalog.SyncNone, catalog.SyncData} {
		create := catalog.Create{Channel: fmt.Sprint(level), SyncLevel: level, SegmentSize: catalog.MinSegmentSize}
		w.propose(w.elected, "a new recording", catalog.Mutation{Create: &create})
	}
	return w
}

func (w *world) takeStep() {
	w.step++
	total := 0
	for _, weight := range w.weights {
		total += weight
	}
	lot := w.random.IntN(total)
	for i, weight := range w.weights {
		lot -= weight
		if lot < 0 {
			events[i].happen(w)
			return
		}
	}
}

// heal ends the faults, and gives the cluster a while to finish all that it has begun.
func (w *world) heal() {
	w.healing = true
	for i, e := range events {
		w.weights[i] = e.inHealing
	}
	w.promises.sentBeforeHealing = w.sent
	w.mendNetwork()
	for _, m := range w.members {
		m.up = !m.gone
	}
	w.note("the faults are over")
	for w.violation == "" && w.unfinished() != "" {
		if w.step == stormSteps+healingLimit {
			w.violate("long after the last fault, %s", w.unfinished())
		}
		w.takeStep()
	}
	w.checkEveryMemberHasEveryMessage()
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

// mishap is oneIn for what goes wrong, which nothing does during healing.
func (w *world) mishap(n int) bool { return !w.healing && w.oneIn(n) }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// between includes both ends.
func (w *world) between(low, high batch.Position) batch.Position {
	return low + batch.Position(w.random.IntN(int(high-low)+1))
}

func (w *world) recordings() []*catalog.Recording { return slices.Collect(w.catalog.Recordings.All()) }

func (w *world) anyRecording() catalog.RecordingID { return pick(w, w.recordings()).ID }

func (w *world) anyMember() *member { return w.member(pick(w, w.seats).ID) }

// note adds to the trace. Its arguments must not change afterwards.
func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, traceLine{w.step, format, args})
}

func (w *world) reach(path string) { w.reached[path]++ }

func (w *world) violate(format string, args ...any) {
	if w.violation == "" {
		w.violation = fmt.Sprintf("step %d: ", w.step) + fmt.Sprintf(format, args...)
	}
}

func (w *world) traceText() string {
	var text strings.Builder
	for _, line := range w.trace {
		fmt.Fprintf(&text, "\n%5d %s", line.step, fmt.Sprintf(line.format, line.args...))
	}
	return text.String()
}

func (w *world) voters() []catalog.MemberID { return w.seats.Voters().IDs() }

func (w *world) reachesMajority(m *member) bool {
	return rules.MostOf(w.voters(), func(id catalog.MemberID) bool { return m.reaches(w.member(id)) })
}
