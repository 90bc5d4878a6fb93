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
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// round is the life of a cluster and its standby: load, faults, healing and the verdict. All but the clients runs on
// the test's goroutine.
type round struct {
	*workload.Journal
	// site was the primary at the last healing.
	*site
	t      *testing.T
	ctx    context.Context // ends on an interrupt
	seed   uint64
	random *rand.Rand
	total  *tally

	keys  workload.Keys
	feed  *workload.Feed
	lanes []*workload.Lane
	// pulseLanes have clients only during the trial.
	pulseLanes []*workload.Lane
	active     []*injection
	// lying rounds drop syncs. They have no other fault that takes a member's memory of what was
	// committed, since a loss that nobody remembers cannot be reported.
	lying bool

	workers, followers, watchers sync.WaitGroup
}

func newRound(ctx context.Context, t *testing.T, seed uint64, total *tally) *round {
	size := []int{5, 3, 3}[seed%3]
	r := &round{Journal: workload.NewJournal(size), t: t, ctx: ctx, seed: seed, total: total, lying: seed%4 == 0}
	r.random = rand.New(rand.NewPCG(seed, 0))
	// Without TLS, members send from their files and write to their sockets in other ways.
	if plain := seed%5 == 0; !plain {
		r.keys = workload.NewKeys(t, t.TempDir())
	}
	a, b := r.newSite("A", size), r.newSite("B", []int{3, 1}[seed%2])
	r.site, a.other, b.other = a, b, a
	for _, s := range r.sites() {
		for i, at := range r.random.Perm(s.size) {
			r.adopt(s, s.cluster.Members[at]).expendable = i < s.size/2
		}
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
		r.watchers.Wait()
		r.judge()
	}()
	r.startSites()
	for _, s := range r.sites() {
		r.spawn(&r.watchers, func(random *rand.Rand) { r.watch(calls, random, s) })
	}
	r.startLoad(load, calls)
	r.try(calls)
	r.injectFor(length)
	r.heal()
	quit()
	r.await("the clients' calls to end", r.workers.Wait)
	r.audit(slices.Concat(r.lanes, r.pulseLanes), r.feed, r.restoreBackup)
	r.audit(r.loseSite(calls), nil, nil)
}

// watch keeps a site's status fresh, and notes when both have been seen healthy.
func (r *round) watch(ctx context.Context, random *rand.Rand, s *site) {
	for workload.Pause(ctx, random, 300*time.Millisecond) {
		call := r.Now()
		status, err := s.operator.Status(ctx)
		if err != nil {
			continue
		}
		s.status.Store(&sighting{status, call})
		if other := s.other.status.Load(); status.Health == client.Healthy && other.Health == client.Healthy {
			r.With(func(h *check.History) { h.Healthy = append(h.Healthy, r.Since(min(call, other.call))) })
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
	for _, n := range r.allNodes() {
		if crash := crashed.FindString(n.Log()); crash != "" {
			r.t.Errorf("%s crashed: %s", n, crash)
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
	status, _ := json.MarshalIndent(map[string]*sighting{r.name: r.status.Load(), r.other.name: r.other.status.Load()}, "", "  ")
	keep("status.json", status)
	timeline := fmt.Appendf(nil, "times count from %s\n", time.Unix(0, r.History().Began).Format(time.RFC3339Nano))
	for _, f := range r.History().Faults {
		timeline = fmt.Appendf(timeline, "%8.3f %8.3f %s %s %v\n", f.Call.Seconds(), min(f.Return, r.Now()).Seconds(), f.Kind, f.Site, f.Members)
	}
	keep("faults.txt", timeline)
	for _, n := range r.allNodes() {
		keep(n.String()+".stacks", n.goroutines(r.keys.Root))
		n.freeDisk()
	}
	harness.Kill(slices.Concat(r.cluster.Members, r.other.cluster.Members)...)
	for _, n := range r.allNodes() {
		keep(n.String()+".log", []byte(n.Log()))
		_ = os.CopyFS(filepath.Join(dir, n.String()), os.DirFS(n.DataDir)) // a failed disk gives nothing
	}
	r.t.Logf("the history, logs and data are in %s; repeat the round with: make chaos CHAOS='-seed %d -duration 1s'", dir, r.seed)
}
