package tests

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

var (
	modelSeeds = flag.Int("model.seeds", 1, "how many seeds the life-cycle model runs")
	modelFirst = flag.Int("model.first", 1, "the first of those seeds")
	modelSteps = flag.Int("model.steps", 150, "operations for each seed")
)

// modelled is what one recording should be.
type modelled struct {
	id                       client.RecordingID
	channel                  string
	stopped                  bool
	detachedFrom, start, end client.Position
	messages                 map[client.Position]string
	holds                    map[string]client.Position
	// numbered is the positions of the named producer's messages. It is unsure after a cut below a
	// former start, where only the resend window is remembered.
	numbered []client.Position
	floor    client.Position
	unsure   bool
}

func (r *modelled) heldBelow(end client.Position) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(r.holds)), func(from client.Position) bool { return from < end })
}

// endsAfterStartOf reports whether time would go back if the other's messages followed these. Each
// message begins with its serial number.
func (r *modelled) endsAfterStartOf(other *modelled) bool {
	serial := func(message string) int {
		number, _ := strconv.Atoi(strings.TrimRight(message, "x"))
		return number
	}
	bothHaveMessages := r.start < r.end && other.start < other.end
	return bothHaveMessages && serial(r.messages[r.end-1]) > serial(other.messages[other.start])
}

// model runs random operations on a cluster and on plain memory.
type model struct {
	t          *testing.T
	c          *harness.Cluster
	client     *client.Client
	random     *rand.Rand
	recordings []*modelled
	purged     []client.RecordingID
	away       *harness.Member
	serial     int
	done       map[string]int
	story      []string
}

func TestLifeCycleMatchesAModel(t *testing.T) {
	t.Parallel()
	for seed := *modelFirst; seed < *modelFirst+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			c := harness.New(t, harness.Options{Flags: []string{"--snapshot-every", "16"}})
			m := &model{t: t, c: c, client: c.Client(), random: rand.New(rand.NewPCG(uint64(seed), 0)), done: map[string]int{}}
			t.Cleanup(func() {
				if t.Failed() {
					t.Logf("the operations:\n%s", strings.Join(m.story, "\n"))
				}
			})
			for range *modelSteps {
				m.step()
			}
			m.checkEveryMember()
			t.Log(m.done)
		})
	}
}

func (m *model) step() {
	if len(m.recordings) < 2 {
		m.create(0)
		return
	}
	r := m.pick()
	steps := []func(*modelled){
		m.publish, m.publish, m.publish, m.publish, m.publish, m.stop, m.extend, m.truncate, m.truncate, m.detach, m.detach,
		m.attach, m.attach, m.attach, m.deleteDetached, m.hold, m.rename, m.purge, m.migrateAny, m.migrateBehind, m.migrateInFront, m.read, m.disturb, m.disturb,
	}
	steps[m.random.IntN(len(steps))](r)
}

func (m *model) pick() *modelled { return m.recordings[m.random.IntN(len(m.recordings))] }

// near returns a position that is mostly within a recording, and often at one of its ends.
func (m *model) near(r *modelled) client.Position {
	if m.random.IntN(4) == 0 {
		return []client.Position{r.start, r.end, r.end + 1, max(r.start, 1) - 1}[m.random.IntN(4)]
	}
	return r.start + client.Position(m.random.Uint64N(uint64(r.end-r.start)+1))
}

// expect checks that an operation was refused exactly if it should be, and reports whether it took effect.
func (m *model) expect(name string, r *modelled, argument any, refused bool, err error) bool {
	m.t.Helper()
	m.story = append(m.story, fmt.Sprintf("%s %d (%d/%d..%d) %v: %v", name, r.id, r.detachedFrom, r.start, r.end, argument, err))
	if refused != (err != nil) || errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrOutcomeUnknown) {
		m.t.Fatalf("%s of recording %d gave %v; a refusal was due: %t", name, r.id, err, refused)
	}
	if !refused {
		m.done[name]++
	}
	return !refused
}

func failure[T any](_ T, err error) error { return err }

func (m *model) create(start client.Position) *modelled {
	m.serial++
	options := client.StartOptions{SegmentSize: smallSegment, SyncLevel: client.SyncLevel(m.random.IntN(3) / 2), Start: start}
	made, err := m.client.Start(m.t.Context(), fmt.Sprint("channel", m.serial), 1, options)
	r := &modelled{
		id: made.ID, channel: made.Channel, detachedFrom: start, start: start, end: start,
		messages: map[client.Position]string{}, holds: map[string]client.Position{},
	}
	m.expect("create", r, options, false, err)
	m.recordings = append(m.recordings, r)
	return r
}

// mostly tells when to make an operation possible first, rather than see it refused.
func (m *model) mostly() bool { return m.random.IntN(4) > 0 }

func (m *model) publish(r *modelled) {
	if r.stopped && m.mostly() {
		m.extend(r)
	}
	m.publishCount(r, 1+m.random.IntN(40))
}

func (m *model) publishCount(r *modelled, count int) {
	ctx := m.t.Context()
	p, err := m.client.Publisher(ctx, r.id, client.PublisherOptions{Name: "gateway"})
	if !m.expect("publish", r, count, r.stopped, err) {
		return
	}
	if next := int(p.Next()); next != len(r.numbered) && !r.unsure {
		m.t.Fatalf("the producer of recording %d goes on at number %d, not at %d", r.id, next, len(r.numbered))
	}
	for range count {
		m.serial++
		r.messages[r.end] = fmt.Sprintf("%d%s", m.serial, strings.Repeat("x", m.random.IntN(10_000)))
		succeeds(p.PublishAsync(ctx, []byte(r.messages[r.end])))(m.t)
		r.numbered, r.end = append(r.numbered, r.end), r.end+1
	}
	harness.Must(m.t, p.Close(ctx))
}

func (m *model) stop(r *modelled) {
	r.stopped = m.expect("stop", r, "", false, failure(m.client.Stop(m.t.Context(), r.id)))
}

func (m *model) extend(r *modelled) {
	m.expect("extend", r, "", !r.stopped, failure(m.client.Extend(m.t.Context(), r.id)))
	r.stopped = false
}

func (m *model) truncate(r *modelled) {
	if m.mostly() {
		m.stop(r)
	}
	at := m.near(r)
	refused := !r.stopped || at < r.start || at > r.end || at < r.end && r.heldBelow(r.end)
	if m.expect("truncate", r, at, refused, failure(m.client.Truncate(m.t.Context(), r.id, at))) {
		r.end, r.unsure = at, r.unsure || at < r.floor
		r.numbered = slices.DeleteFunc(r.numbered, func(p client.Position) bool { return p >= at })
	}
}

func (m *model) detach(r *modelled) { m.detachAt(r, m.near(r), m.random.IntN(3) == 0) }

func (m *model) detachAt(r *modelled, before client.Position, purge bool) {
	start := r.start
	for _, segment := range succeeds(m.client.Segments(m.t.Context(), r.id))(m.t) {
		if segment.First <= before {
			start = segment.First
		}
	}
	name, operation := "detach", m.client.DetachSegments
	if purge {
		name, operation = "purge segments", m.client.PurgeSegments
	}
	if m.expect(name, r, before, before < r.start || before > r.end || start > r.start && r.heldBelow(start), failure(operation(m.t.Context(), r.id, before))) {
		if r.start, r.floor = start, max(r.floor, start); purge {
			r.detachedFrom = start
		}
	}
}

func (m *model) deleteDetached(r *modelled) {
	m.expect("delete detached", r, "", false, failure(m.client.DeleteDetachedSegments(m.t.Context(), r.id)))
	r.detachedFrom = r.start
}

func (m *model) attach(r *modelled) {
	if r.detachedFrom == r.start && m.mostly() {
		m.detachAt(r, r.end, false)
	}
	if r.detachedFrom == r.start {
		m.expect("attach", r, r.start, true, failure(m.client.AttachSegments(m.t.Context(), r.id, &r.start)))
		return
	}
	err := failure(m.client.AttachSegments(m.t.Context(), r.id, &r.detachedFrom))
	if errors.Is(err, client.ErrNotFound) && m.away != nil {
		m.disturb(r) // only those who were there at the detach have the files
		err = failure(m.client.AttachSegments(m.t.Context(), r.id, &r.detachedFrom))
	}
	m.expect("attach", r, "", false, err)
	r.start = r.detachedFrom
}

func (m *model) hold(r *modelled) {
	if _, held := r.holds["audit"]; held {
		m.expect("release", r, "", false, failure(m.client.Release(m.t.Context(), r.id, "audit")))
		clear(r.holds)
	} else if from := m.near(r); m.expect("hold", r, from, from < r.start || from > r.end, failure(m.client.Hold(m.t.Context(), r.id, "audit", from))) {
		r.holds["audit"] = from
	}
}

func (m *model) rename(r *modelled) {
	r.channel += "'"
	m.expect("rename", r, r.channel, false, failure(m.client.Rename(m.t.Context(), r.id, r.channel)))
}

func (m *model) purge(r *modelled) {
	if m.expect("purge", r, "", !r.stopped || len(r.holds) > 0, m.client.Purge(m.t.Context(), r.id)) {
		m.recordings, m.purged = slices.DeleteFunc(m.recordings, func(other *modelled) bool { return other == r }), append(m.purged, r.id)
	}
}

func (m *model) migrateAny(r *modelled) { m.migrate(m.pick(), r) }

func (m *model) migrateBehind(r *modelled) {
	m.stop(r)
	m.migrateNew(r, r.end, 1+m.random.IntN(40))
}

func (m *model) migrateInFront(r *modelled) {
	if m.detachAt(r, m.near(r), true); r.start > 0 {
		count := 1 + m.random.IntN(min(int(r.start), 40))
		m.migrateNew(r, r.start-client.Position(count), count)
	}
}

func (m *model) migrateNew(r *modelled, start client.Position, count int) {
	source := m.create(start)
	m.publishCount(source, count)
	m.stop(source)
	if !m.mostly() {
		m.disturb(r)
	}
	// Either may be the source, and so either may have the lower id.
	if m.random.IntN(3) == 0 && r.stopped {
		source, r = r, source
	}
	if m.migrate(source, r); m.mostly() {
		m.purge(source)
	}
}

func (m *model) migrate(source, r *modelled) {
	inFront := source.end == r.start
	refused := source == r || !source.stopped || source.start == source.end || source.detachedFrom < source.start || len(source.holds) > 0 ||
		inFront && r.detachedFrom < r.start || !inFront && (!r.stopped || source.start != r.end) ||
		inFront && source.endsAfterStartOf(r) || !inFront && r.endsAfterStartOf(source)
	if !m.expect("migrate", r, source.id, refused, failure(m.client.MigrateSegments(m.t.Context(), source.id, r.id))) {
		return
	}
	for position := source.start; position < source.end; position++ {
		r.messages[position] = source.messages[position]
	}
	if inFront {
		r.floor, r.detachedFrom, r.start = max(r.floor, r.start), source.start, source.start
	} else {
		r.floor, r.end = source.end, source.end
	}
	source.floor, source.detachedFrom, source.start = source.end, source.end, source.end
}

// disturb sends a member away or brings it back. A majority always stays.
func (m *model) disturb(*modelled) {
	if m.away != nil {
		m.away.Start()
		m.story, m.away = append(m.story, m.away.Name+" is back"), nil
		m.c.WaitHealthy()
		return
	}
	if m.away = m.c.Members[m.random.IntN(3)]; m.random.IntN(2) == 0 {
		m.away = m.c.Leader()
	}
	m.c.WaitHealthy()
	if m.random.IntN(3) == 0 {
		m.away.Stop()
	} else {
		m.away.Kill()
	}
	m.done["outage"]++
	m.story = append(m.story, m.away.Name+" is away")
}

func (m *model) read(r *modelled) { m.check(r, m.c.Awake()[m.random.IntN(2)]) }

func (m *model) check(r *modelled, member *harness.Member) {
	m.t.Helper()
	m.story = append(m.story, fmt.Sprintf("read %d from %s", r.id, member.Name))
	got := succeeds(m.client.Describe(m.t.Context(), r.id))(m.t)
	if got.Channel != r.channel || got.DetachedFrom != r.detachedFrom || got.Start != r.start || got.End != r.end ||
		(got.State == client.RecordingStopped) != r.stopped || !maps.Equal(got.Holds, r.holds) {
		m.t.Fatalf("recording %d is %+v, and should be %d/%d..%d", r.id, got, r.detachedFrom, r.start, r.end)
	}
	all := replayed(m.t, m.client, r.id, client.ReplayOptions{Member: member.Name})
	if len(all) != int(r.end-r.start) {
		m.t.Fatalf("%s gives %d messages of recording %d, which is %d..%d", member.Name, len(all), r.id, r.start, r.end)
	}
	for i, message := range all {
		if position := r.start + client.Position(i); message.position != position || message.data != r.messages[position] {
			m.t.Fatalf("%s has %.20q at %d of recording %d, not %.20q", member.Name, message.data, message.position, r.id, r.messages[position])
		}
	}
}

func (m *model) checkEveryMember() {
	if m.away != nil {
		m.disturb(nil)
	}
	for restarted := range 2 {
		m.c.WaitHealthy()
		if listed := succeeds(m.client.List(m.t.Context(), client.Filter{}))(m.t); len(listed) != len(m.recordings) {
			m.t.Fatalf("there are %d recordings, not %d", len(listed), len(m.recordings))
		}
		for _, r := range m.recordings {
			for _, member := range m.c.Members {
				m.check(r, member)
			}
			m.c.SameSegments(r.id)
			if result := succeeds(m.client.Verify(m.t.Context(), r.id, nil))(m.t); len(result.Problems)+len(result.Repaired) > 0 {
				m.t.Fatalf("verify found %+v", result)
			}
		}
		if restarted == 0 {
			harness.Kill(m.c.Members...)
			harness.Start(m.c.Members...)
		}
	}
	for _, member := range m.c.Members {
		for _, id := range m.purged {
			harness.WaitFor(m.t, fmt.Sprintf("%s to delete recording %d", member.Name, id), func() bool {
				_, err := os.Stat(recordingFolder(member, id))
				return err != nil
			})
		}
		if left, _ := filepath.Glob(filepath.Join(member.DataDir, "recordings", "*", "incoming", "*")); len(left) > 0 {
			m.t.Errorf("files were left on their way: %q", left)
		}
	}
}
