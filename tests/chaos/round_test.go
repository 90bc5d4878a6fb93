//go:build linux

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// round is one cluster's life: load, faults, healing and the verdict. All but the clients runs on
// the test's goroutine.
type round struct {
	*workload.Journal
	t      *testing.T
	ctx    context.Context // ends on an interrupt
	seed   uint64
	random *rand.Rand
	total  *tally

	cluster *harness.Cluster
	store   *coldtest.S3
	nodes   []*node // every member that it ever had
	lanes   []*workload.Lane
	// pulseLanes have clients only during the trial.
	pulseLanes []*workload.Lane
	active     []*injection
	// change is the membership change under way, if any. There is one at a time.
	change *injection
	// lying rounds drop syncs. They have no other fault that takes a member's memory of what was
	// committed, since a loss that nobody remembers cannot be reported.
	lying      bool
	wrongClock *node
	status     atomic.Pointer[sighting]

	workers, followers sync.WaitGroup
}

// sighting is a status, and when it was asked for.
type sighting struct {
	client.Status
	call time.Duration
}

func newRound(ctx context.Context, t *testing.T, seed uint64, total *tally) *round {
	journal := workload.NewJournal([]int{5, 3, 3}[seed%3])
	r := &round{Journal: journal, t: t, ctx: ctx, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), total: total}
	r.lying = seed%4 == 0
	r.store = coldtest.NewS3(t)
	r.cluster = harness.New(t, harness.Options{Members: r.History().Members, Proxied: true, Unstarted: true, Flags: []string{
		"--log-level", "debug", "--snapshot-every", "32", "--disk-reserve", fmt.Sprint(harness.DiskReserve),
		"--disk-timeout", harness.Patience.String(), // a busy machine is no fault
		"--cold-store", r.store.URL, "--backup-every", "2s", "--backup-grace", "6s",
	}})
	for i, at := range r.random.Perm(r.History().Members) {
		r.adopt(r.cluster.Members[at]).expendable = i < r.History().Members/2
	}
	return r
}

func (r *round) run(length time.Duration) {
	calls, hangUp := context.WithCancel(r.ctx)
	load, quit := context.WithCancel(calls)
	defer r.keepEvidence()
	defer func() {
		quit()
		hangUp()
		r.workers.Wait()
		r.followers.Wait()
		r.judge()
	}()
	harness.Start(r.cluster.Members...)
	r.status.Store(&sighting{Status: r.cluster.WaitHealthy()})
	r.startLoad(load, calls)
	r.try(calls)
	r.injectFor(length)
	r.heal()
	quit()
	r.await("the clients' calls to end", r.workers.Wait)
	r.audit()
}

// client outwaits every fault, so that few outcomes stay unknown.
func (r *round) client() *client.Client { return r.cluster.ClientWithTimeout(3 * harness.Patience) }

func (r *round) startLoad(load, calls context.Context) {
	fork := func() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), 0)) }
	spawn := func(group *sync.WaitGroup, c *client.Client, work func(*rand.Rand, *client.Client)) {
		random := fork()
		group.Go(func() { work(random, c) })
	}
	limits := r.random.Perm(3)
	open := func(channel string, level int, rest time.Duration, names ...string) *workload.Lane {
		l := &workload.Lane{Journal: r.Journal, Channel: channel, Level: client.SyncLevel(level), Gap: 80 * time.Millisecond, Calls: calls}
		l.Local = workload.LocalLimits[limits[level]]
		r.lanes = append(r.lanes, l)
		writer, reader := r.client(), r.client()
		r.must(l.Open(writer))
		for _, name := range names {
			spawn(&r.workers, writer, func(random *rand.Rand, c *client.Client) { l.Produce(load, random, c, name) })
		}
		spawn(&r.workers, reader, func(random *rand.Rand, c *client.Client) { l.Operate(load, random, c, rest) })
		spawn(&r.workers, reader, func(random *rand.Rand, c *client.Client) { l.Roll(load, random, c, 6*time.Second) })
		for range 2 {
			spawn(&r.workers, reader, func(random *rand.Rand, c *client.Client) { l.Consume(load, random, c) })
		}
		spawn(&r.workers, reader, func(random *rand.Rand, c *client.Client) { l.Replay(load, random, c, false) })
		spawn(&r.followers, reader, func(random *rand.Rand, c *client.Client) { l.Replay(load, random, c, true) })
		return l
	}
	for level := range 3 {
		open(fmt.Sprint("level", level), level, 5*time.Second, "", workload.Gateway, workload.Gateway)
	}
	// Here two operators race, and one of them and a producer give up early.
	const rest = 400 * time.Millisecond
	contended, impatient := open("contended", r.random.IntN(3), rest, workload.Gateway), r.cluster.ClientWithTimeout(time.Second)
	spawn(&r.workers, impatient, func(random *rand.Rand, c *client.Client) { contended.Operate(load, random, c, rest) })
	spawn(&r.workers, impatient, func(random *rand.Rand, c *client.Client) { contended.Produce(load, random, c, "") })
	spawn(&r.workers, r.client(), func(random *rand.Rand, c *client.Client) { r.watch(load, random, c) })
}

func (r *round) watch(ctx context.Context, random *rand.Rand, c *client.Client) {
	for workload.Pause(ctx, random, 300*time.Millisecond) {
		call := r.Now()
		status, err := c.Status(ctx)
		if err != nil {
			continue
		}
		r.status.Store(&sighting{status, call})
		if status.Health == client.Healthy {
			r.With(func(h *check.History) { h.Healthy = append(h.Healthy, r.Since(call)) })
		}
	}
}

// must ends the round on an error or an interrupt.
func (r *round) must(err error) {
	r.t.Helper()
	if r.ctx.Err() != nil {
		r.t.Skip("interrupted")
	}
	harness.Must(r.t, err)
}

// eventually is the bound on progress.
func (r *round) eventually(what string, attempt func() error) {
	r.t.Helper()
	harness.Eventually(r.t, what, func() error {
		r.must(nil)
		r.supervise()
		return attempt()
	})
}

func (r *round) judge() {
	if r.ctx.Err() != nil {
		return
	}
	h := r.History()
	for _, violation := range h.Check() {
		r.t.Error(violation)
	}
	for _, n := range r.nodes {
		if crash := crashed.FindString(n.Log()); crash != "" {
			r.t.Errorf("%s crashed: %s", n.Name, crash)
		}
	}
	acked := len(slices.DeleteFunc(slices.Clone(h.Sends), func(s check.Send) bool { return s.Outcome != check.OK }))
	y := r.total
	y.rounds, y.acked, y.operations, y.losses = y.rounds+1, y.acked+acked, y.operations+len(h.Operations), y.losses+len(h.Losses)
	y.coverage.Add(h.Coverage())
	for _, loss := range h.Losses {
		if loss.Found {
			y.found++
		}
	}
	for _, read := range h.Reads {
		y.read += len(read.Seen)
	}
	r.t.Logf("%d members, %d faults, %d messages acknowledged", h.Members, len(h.Faults), acked)
}

func (r *round) keepEvidence() {
	if !r.t.Failed() {
		return
	}
	dir, err := os.MkdirTemp(os.Getenv(keepVariable), fmt.Sprintf("tapedeck-chaos-seed-%d-", r.seed))
	harness.Must(r.t, err)
	keep := func(name string, data []byte) { harness.Must(r.t, os.WriteFile(filepath.Join(dir, name), data, 0o600)) }
	history, _ := json.Marshal(r.History())
	keep("history.json", history)
	status, _ := json.MarshalIndent(r.status.Load(), "", "  ")
	keep("status.json", status)
	timeline := fmt.Appendf(nil, "times count from %s\n", time.Unix(0, r.History().Began).Format(time.RFC3339Nano))
	for _, f := range r.History().Faults {
		timeline = fmt.Appendf(timeline, "%8.3f %8.3f %s %v\n", f.Call.Seconds(), min(f.Return, r.Now()).Seconds(), f.Kind, f.Members)
	}
	keep("faults.txt", timeline)
	for _, n := range r.nodes {
		keep(n.Name+".stacks", n.goroutines())
		n.freeDisk()
	}
	harness.Kill(r.cluster.Members...)
	for _, n := range r.nodes {
		keep(n.Name+".log", []byte(n.Log()))
		_ = os.CopyFS(filepath.Join(dir, n.Name), os.DirFS(n.DataDir)) // a failed disk gives nothing
	}
	r.t.Logf("the history, logs and data are in %s; repeat the round with: make chaos CHAOS='-seed %d -duration 1s'", dir, r.seed)
}
