package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// interestFrames is how many acknowledgements still say that a reader waits, once none does.
const interestFrames = 64

// following is a replica's state as a follower of one span. The fence resets it, and the replica's lock
// guards it.
type following struct {
	upstream     *upstream      // on which the replica has asked to attach, or nil
	attached     bool           // the leader has agreed
	liveAt       batch.Position // the leader's end at that moment
	acknowledged batch.Position // what the leader was last told is held
	// vouched is committed as far as it is held here. It lasts only while the replica is attached, so whatever it
	// commits is acknowledged too.
	vouched batch.Position
	// replayTo, if not 0, is what must come from a peer before the replica asks again.
	replayTo batch.Position
}

// live reports whether a replica that holds so much has caught up with the leader.
func (f *following) live(held batch.Position) bool { return f.attached && held >= f.liveAt }

// attach asks the leader for live data from exactly where the log ends, if the time has come. It needs r.mu.
func (r *Replica) attach() {
	u := r.plane.upstream.Load()
	if u == nil || !r.running || r.recording.LastSpan().Epoch != u.epoch {
		return // no connection leads to the span's leader
	}
	alreadyAsked := r.following.upstream == u
	mustReplay := r.following.replayTo != 0
	if alreadyAsked || mustReplay {
		return
	}
	r.following = following{upstream: u}
	r.frame(r.log.End()).Post(u.conn, wire.Attach)
}

// goLive handles the leader's consent, which names all that it has appended or sent. It needs r.mu.
func (r *Replica) goLive(leaderEnd batch.Position) {
	r.following.attached = true
	r.following.liveAt = leaderEnd
	r.leaderEnd = min(r.leaderEnd, leaderEnd) // the first end named in a span is enough for trust
	r.acknowledge()
	r.advance()
}

// takeLive stores batches of so many bytes from the leader, with its commit position and the end of what it vouches
// for. It needs r.mu.
func (r *Replica) takeLive(batches []batch.Batch, size int, commit, vouched batch.Position) {
	r.commit = max(r.commit, commit)
	if r.following.attached {
		r.following.vouched = max(r.following.vouched, vouched)
	}
	if !r.plane.disk.TakeInFlight(size) {
		r.refuseLive(errNoRoom)
		return
	}
	if err := r.absorb(batches); err != nil {
		r.refuseLive(err)
	}
}

// acknowledge tells the leader what is held, if the span is still the newest epoch's. It needs r.mu.
func (r *Replica) acknowledge() {
	if !r.running || !r.following.attached {
		return
	}
	r.following.acknowledged = r.held
	frame := r.frame(r.held)
	if r.commit >= r.held {
		frame.Flags |= wire.Committed
	}
	frame.Post(r.following.upstream.conn, wire.Held)
}

// refuseLive detaches from the leader over data that could not be stored. A replay gets past that point
// later, checked at its source. It needs r.mu.
func (r *Replica) refuseLive(cause error) {
	r.plane.log.Warn().Err(cause).Uint64("recording", uint64(r.id)).Msg("left the live stream")
	r.frame(0).Post(r.following.upstream.conn, wire.Detached)
	r.fallBack(r.log.End() + 1)
}

// fallBack has the replica replay from peers up to a position before it attaches again. It needs r.mu.
func (r *Replica) fallBack(replayTo batch.Position) {
	r.following = following{replayTo: max(replayTo, 1)}
	r.plane.catchUpBell.Ring()
	r.show()
}

// loseUpstream is for when the connection to the leader has ended. A replay goes on. It needs r.mu.
func (r *Replica) loseUpstream() {
	r.following = following{replayTo: r.following.replayTo}
	r.show()
}

// frame returns the fields of a frame for the leader, and counts that frame against the readers'
// interest. It needs r.mu.
func (r *Replica) frame(position batch.Position) wire.Link {
	frame := wire.Link{Recording: r.id, Span: r.recording.LastSpan().ID, Position: position}
	if r.watchers.Load() > 0 {
		r.interest.Store(interestFrames)
	}
	if r.interest.Load() > 0 {
		r.interest.Add(-1)
		frame.Flags = wire.Watched
	}
	return frame
}

// watch has the leader send each commit position at once, while a reader waits and a little longer.
// A reader that has stalled no longer waits, and so soon costs the leader nothing. It takes r.mu, but
// only if the leader has to be told.
func (r *Replica) watch() {
	r.watchers.Add(1)
	leaderKnows := r.interest.Swap(interestFrames) != 0
	if leaderKnows || r.View().Leading {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.acknowledge()
}

// unwatch ends the wait that watch began.
func (r *Replica) unwatch() { r.watchers.Add(-1) }
