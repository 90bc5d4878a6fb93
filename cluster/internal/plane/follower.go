package plane

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

const (
	// queueBytes is how much may be queued for a follower. Past it the follower is fed from the
	// page cache, so a slow one costs the leader neither memory nor time.
	queueBytes = 256 << 10
	// sendfileBytes is the size from which even a follower that keeps up is fed from the page cache,
	// since sendfile then saves more than the hand-over to the feeder costs.
	sendfileBytes = 96 << 10
)

// follower is one member that follows one span, as the leader sees it.
type follower struct {
	link    *link
	replica *Replica
	lead    *lead
	voter   int // index in the span's voters, or notAVoter

	// The replica's lock guards the rest.
	attached bool           // only while lead is the replica's present one, which hear asserts
	feeding  bool           // the link's feeder sends from the files, and it alone moves sent
	watched  bool           // a reader on that member waits for each commit position
	sent     batch.Position // the end of the data sent
	told     batch.Position // the last commit position sent

	acknowledged batch.Position           // what the member has said that it holds
	lag          lagTimer[batch.Position] // of that behind the commit position

	// Reused by offer, so that it allocates nothing.
	fields wire.Fields
	parts  [][]byte
}

// frame returns the fields of a frame for this follower. It may be called with or without any lock.
func (f *follower) frame(position batch.Position) wire.Link {
	return wire.Link{Recording: f.replica.id, Span: f.lead.span.ID, Position: position}
}

// mustReplayFirst reports whether a member that asks to attach lacks history that a peer should send, so
// that the leader is spared. It needs the replica's lock.
func (f *follower) mustReplayFirst() bool {
	r := f.replica
	start := r.recording.Start
	// Many short histories add up, so a newcomer replays even those from a peer.
	newcomer := f.voter == notAVoter && f.sent == start && f.sent < r.commit
	if newcomer || f.sent < start {
		return true
	}
	return r.log.BytesFrom(f.sent)-r.log.BytesFrom(r.commit) > attachBytes
}

// offer sends the batches from first up to end, of so many bytes, straight from the producer's buffer if
// they are small and the follower is keeping up. Otherwise the feeder will. It needs the replica's lock.
func (f *follower) offer(group []batch.Batch, size int, first, end batch.Position) {
	if f.feeding {
		return
	}
	backlog := f.link.conn.Backlog()
	queueFull := backlog > 0 && backlog+size > queueBytes
	if f.sent != first || size >= sendfileBytes || queueFull {
		f.fallBehind()
		return
	}
	commit := f.replica.commit
	f.fields = f.frame(commit).Fields()
	f.parts = append(f.parts[:0], f.fields[:])
	for _, b := range group {
		f.parts = append(f.parts, b)
	}
	_ = f.link.conn.Post(wire.Data, f.parts...) // a failure shows on the link's next read
	clear(f.parts)
	f.sent = end
	f.told = commit
}

// tellCommit sends the commit position, if it is news. It needs the replica's lock.
func (f *follower) tellCommit() {
	commit := f.replica.commit
	if !f.attached || f.told >= commit || f.link.conn.Backlog() >= queueBytes {
		return
	}
	f.told = commit
	f.frame(commit).Post(f.link.conn, wire.Data)
}

// fallBehind hands the follower to the link's feeder. It needs the replica's lock, and takes the link's.
func (f *follower) fallBehind() {
	f.feeding = true
	f.link.mu.Lock()
	f.link.behind = append(f.link.behind, f)
	f.link.mu.Unlock()
	f.link.feedBell.Ring()
}

// detach ends the live data. What the follower has acknowledged still counts. It needs the replica's lock.
func (f *follower) detach() {
	f.attached = false
	f.lead.followers = slices.DeleteFunc(f.lead.followers, func(other *follower) bool { return other == f })
}

// hear handles a Held or Detached frame. It takes the replica's lock.
func (f *follower) hear(t transport.FrameType, frame wire.Link) {
	r := f.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	if !f.attached || frame.Span != f.lead.span.ID {
		return
	}
	if f.lead != r.lead {
		panic(fmt.Sprintf("plane: a follower of recording %d is attached to span %d, which has ended",
			r.id, frame.Span))
	}
	if t == wire.Detached {
		f.detach()
		return
	}
	f.acknowledged = frame.Position
	if f.voter != notAVoter {
		f.lead.matched[f.voter] = max(f.lead.matched[f.voter], frame.Position)
	}
	f.watched = frame.Flags&wire.Watched != 0
	r.advanceCommit()
}
