//go:build aeron

package aeron

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// fault is something that happens to the leader, and its end.
type fault struct {
	name         string
	strike, heal func(*harness.Member)
}

var faults = []fault{
	{"kill", (*harness.Member).Kill, (*harness.Member).Start},
	{"freeze", (*harness.Member).Freeze, (*harness.Member).Thaw},
}

func TestAPublisherLosesNothingThroughFailovers(t *testing.T) {
	const failovers = 50
	c := startCluster(t, 3)
	publisher := newJVM(t).start("Failover", c.Leader().Aeron, "publisher")
	id, err := strconv.ParseUint(publisher.await("ready"), 10, 64)
	harness.Must(t, err)
	reader := watch(t, c, client.RecordingID(id))

	pauses := map[string][]time.Duration{}
	for i := range failovers {
		f := faults[i%len(faults)]
		leader := c.Leader()
		reader.awaitFresh()
		f.strike(leader)
		c.Leader(leader)
		pauses[f.name] = append(pauses[f.name], reader.awaitFresh())
		f.heal(leader)
		c.WaitHealthy()
	}

	old := c.Leader()
	reader.awaitFresh()
	c.Forget(old)
	newcomer := c.Join("n4", "--replace", old.Name)
	c.WaitHealthy()
	c.MakeLeader(newcomer)
	pauses["replacement"] = append(pauses["replacement"], reader.awaitFresh())

	publisher.tell(newcomer.Aeron)
	t.Logf("the replay equals all %s frames that were sent", publisher.await("frames"))
	publisher.passes()
	for name, each := range pauses {
		slices.Sort(each)
		t.Logf("pause for a %s: median %v, longest %v, of %d", name, each[len(each)/2], slices.Max(each), len(each))
	}
}

func TestReplayMergeGoesThroughAFailover(t *testing.T) {
	java := newJVM(t)
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			c := startCluster(t, 3)
			leader := c.Leader()
			follower := c.Others(leader)[0]
			merge := java.in(t).start("Failover", follower.Aeron, "merge")
			merge.await("ready")
			f.strike(leader)
			merge.tell(follower.Aeron)
			merge.passes()
		})
	}
}

// watcher follows a recording with the Go client, and times the pauses between its messages.
type watcher struct {
	t *testing.T

	mu      sync.Mutex
	read    int
	longest time.Duration
	err     error
}

func watch(t *testing.T, c *harness.Cluster, id client.RecordingID) *watcher {
	t.Helper()
	reader, err := c.Client().Replay(c.Context(), id, client.ReplayOptions{Follow: true})
	harness.Must(t, err)
	w := &watcher{t: t}
	var reading sync.WaitGroup
	t.Cleanup(reading.Wait)
	reading.Go(func() {
		defer reader.Close()
		last := time.Now()
		for _, err := range reader.Messages(t.Context()) {
			now := time.Now()
			w.mu.Lock()
			w.read++
			w.longest = max(w.longest, now.Sub(last))
			w.err = err
			w.mu.Unlock()
			last = now
		}
	})
	return w
}

// awaitFresh waits for more messages than can be on their way, and returns the longest pause since its last call.
func (w *watcher) awaitFresh() time.Duration {
	w.t.Helper()
	const fresh = 1000
	read := func() int {
		w.mu.Lock()
		defer w.mu.Unlock()
		harness.Must(w.t, w.err)
		return w.read
	}
	wanted := read() + fresh
	harness.WaitFor(w.t, "the recording to grow", func() bool { return read() >= wanted })

	w.mu.Lock()
	defer w.mu.Unlock()
	longest := w.longest
	w.longest = 0
	return longest.Round(time.Millisecond)
}
