package sim

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// The change that the follower lacks might as well be the one that has made its site a standby.
func TestAFollowerPassesOnARefusalOnlyOnceItHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		behind := d.followers[0]
		release := d.holdStreams(behind, "raft")
		_, err := d.client.Start(t.Context(), "unheard", 1, client.StartOptions{})
		d.world.must(err)

		refused := make(chan error, 1)
		go func() {
			const unknown client.RecordingID = 99
			_, err := d.client.Replay(t.Context(), unknown, client.ReplayOptions{Member: behind.name})
			refused <- err
		}()
		select {
		case err := <-refused:
			release()
			t.Fatalf("it has answered while it was behind: %v", err)
		case <-time.After(100 * ms):
			release()
		}
		if err := <-refused; !errors.Is(err, client.ErrNotFound) {
			t.Errorf("once it has caught up, it says %v", err)
		}
	})
}
