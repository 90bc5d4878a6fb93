package plane

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func TestAFollowerAsksForCommitsOnlyWhileItsReadersKeepUp(t *testing.T) {
	r, leader := followerAt(t, 1)
	s := r.replica()
	watched := func() bool { return s.frame(0).Flags&wire.Watched != 0 }
	for range 2 {
		if s.watch(); leader.count(wire.Held) != 1 {
			t.Fatal("the leader was not told of a waiting reader")
		}
		for range 2 * interestFrames {
			if !watched() {
				t.Fatal("a waiting reader was forgotten")
			}
		}
		s.unwatch()
		if s.watch(); leader.count(wire.Held) != 0 {
			t.Error("each wait costs a frame")
		}
		s.unwatch()
		for range interestFrames {
			watched()
		}
		if watched() {
			t.Fatal("a stalled reader still makes the leader send each commit position")
		}
	}
}
