package tests

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestACutOffLeaderConvergesAfterTheOthersHaveCompacted(t *testing.T) {
	t.Parallel()
	const every = 8
	c := harness.New(t, harness.Options{Proxied: true, Flags: []string{"--snapshot-every", fmt.Sprint(every), "--log-level", "debug"}})
	p := recordHistory(c, "orders", 128<<10)
	old := c.Leader()

	// With only Raft cut at first, the leader still takes changes into its log, and cannot commit them.
	operator := c.ClientWithTimeout(time.Second)
	_, err := operator.List(t.Context(), client.Filter{})
	harness.Must(t, err)
	c.Hold(func(f harness.Flow) bool {
		return f.Path == "/v1/peer/raft" && (f.From == old.Name || f.To == old.Name)
	})
	var pending sync.WaitGroup
	for stream := range client.StreamID(3 * every) {
		pending.Go(func() { _, _ = operator.Start(t.Context(), "pending", stream, client.StartOptions{}) })
	}
	c.Leader(old)
	c.Isolate(old)
	c.CutClients(old)
	pending.Wait()

	snapshotIndex := func(m *harness.Member) uint64 {
		if file, _ := os.ReadFile(filepath.Join(m.DataDir, raftSnapshotFile)); len(file) > 17 {
			return binary.LittleEndian.Uint64(file[9:])
		}
		return 0
	}
	// An epoch's number is a Raft index, so this bounds the old leader's log, and what trails a snapshot.
	compacted := uint64(c.WaitStatus("a new epoch", func(s client.Status) bool { return s.Leader != "" && s.Leader != old.Name }).Epoch) + 5*every
	harness.WaitFor(t, "the others to compact their logs", func() bool {
		changeCatalog(t, c, 2)
		return !slices.ContainsFunc(c.Others(old), func(m *harness.Member) bool { return snapshotIndex(m) < compacted })
	})
	p.Send(10)
	c.Heal()

	converged := func() {
		want, err := c.Client().List(t.Context(), client.Filter{})
		harness.Must(t, err)
		harness.WaitFor(t, "the old leader's catalog to match", func() bool {
			status, err := old.Status()
			return err == nil && status.Health == client.Healthy && slices.EqualFunc(status.Recordings, want, func(a, b client.Recording) bool {
				return a.ID == b.ID && a.Channel == b.Channel && a.Stream == b.Stream && a.State == b.State
			})
		})
	}
	installs := func() int { return strings.Count(old.Log(), "Installed remote snapshot") }
	converged()
	harness.WaitFor(t, "a snapshot to have been installed", func() bool { return installs() > 0 })
	c.MakeLeader(old) // which shows that its log, too, has caught up
	c.MakeLeader(c.Others(old)[0])
	installed := installs()
	for range 3 {
		changeCatalog(t, c, 1)
		converged()
	}
	if installs() != installed {
		t.Errorf("it went on installing snapshots: %d, and then %d", installed, installs())
	}
	c.Intact(p)
}
