package sim

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// awaitHealthy returns the leader.
func (w *world) awaitHealthy(c *client.Client) (leader *node) {
	w.t.Helper()
	var status client.Status
	w.eventually("a healthy cluster", lookEvery, func() (err error) {
		status, err = c.Status(w.t.Context())
		if err == nil && (status.Health != client.Healthy || status.Changing) {
			err = fmt.Errorf("it is %s: %q", status.Health, status.Problems)
		}
		return err
	})
	for _, n := range w.nodes {
		if n.name == status.Leader {
			leader = n
		}
	}
	return leader
}

// Until the next election the others forward its request to the leader's address, where it is itself.
func TestWipedLeaderJoinsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 3)
		w.startAll()
		c := w.client(patience)
		leader := w.awaitHealthy(c)
		leader.config.Peers = nil
		for _, n := range w.nodes {
			if n != leader {
				leader.config.Join = append(leader.config.Join, n.address())
			}
		}

		kill(leader)
		leader.disk.Restore(dataDir, &crashfs.Backup{})
		leader.start()
		time.Sleep(time.Second)
		if !leader.running() {
			t.Fatalf("the member gave up: %v", leader.process.err)
		}
		w.awaitHealthy(c)
	})
}
