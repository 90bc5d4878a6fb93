package plane

import (
	"fmt"
	"slices"
	"time"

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
	late     bool           // no commit needed its last acknowledgement
	sent     batch.Position // the end of the data sent, or kept back
	told     batch.Position // the last commit position sent

	acknowledged batch.Position           // what the member has said that it holds
	lag          lagTimer[batch.Position] // of that behind the commit position

	kept keptBack

	// Reused by post, so that it allocates nothing.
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
	start := r.recording.LocalStart()
	// Many short histories add up, so a newcomer replays even those from a peer.
	newcomer := f.voter == notAVoter && f.sent == start && f.sent < r.commit
	if newcomer || f.sent < start {
		return true
	}
	return r.log.BytesFrom(f.sent)-r.log.BytesFrom(r.commit) > attachBytes
}

// offer sends fresh batches straight from the producer's buffer if they are small and the follower is keeping up.
// Otherwise the feeder will. It needs the replica's lock.
func (f *follower) offer(group []batch.Batch, fresh arrival, vouched bool) {
	if f.feeding {
		return
	}
	backlog := f.link.conn.Backlog()
	queueFull := backlog > 0 && backlog+fresh.bytes > queueBytes
	if f.sent != group[0].Header().First || fresh.bytes >= sendfileBytes || queueFull {
		f.fallBehind()
		return
	}
	last := group[len(group)-1].Header()
	f.sent = last.End()
	if recording := f.replica.recording; recording.Relay != nil {
		f.sent, _ = recording.Owns(last) // a truncation in the source may have clipped it
	}
	switch {
	case vouched && f.wantsVouching():
		f.post(group, wire.Vouched, fresh.at)
	case f.canWait(fresh.bytes, fresh.at):
		f.keepBack(group, fresh.at)
	default:
		f.post(group, 0, fresh.at)
	}
}

// turn is low for a follower that should be sent fresh batches early. It needs the replica's lock.
func (f *follower) turn() int {
	switch {
	case f.watched:
		return 0
	case !f.late:
		return 1
	}
	return 2
}

// post sends one frame, with what was kept back and then group. It needs the replica's lock.
func (f *follower) post(group []batch.Batch, flags wire.LinkFlags, now time.Time) {
	frame := f.frame(f.replica.commit)
	frame.Flags = flags
	f.fields = frame.Fields()
	f.parts = append(f.parts[:0], f.fields[:], f.kept.data)
	for _, b := range group {
		f.parts = append(f.parts, b)
	}
	_ = f.link.conn.Post(wire.Data, f.parts...) // a failure shows on the link's next read
	clear(f.parts)
	f.kept.data = f.kept.data[:0]
	f.kept.sentAt = now
	f.told = max(f.told, frame.Position)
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
	f.sendKept()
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
		if f.voter != notAVoter {
			// It has acknowledged all that it took, so its readers have seen no more than that.
			f.lead.vouched[f.voter] = min(f.lead.vouched[f.voter], f.lead.matched[f.voter])
			r.show()
		}
		return
	}
	if frame.Position > f.acknowledged {
		f.late = f.voter == notAVoter || frame.Position <= r.commit
	}
	f.acknowledged = frame.Position
	if f.voter != notAVoter {
		f.lead.matched[f.voter] = max(f.lead.matched[f.voter], frame.Position)
	}
	if frame.Flags&wire.Committed != 0 {
		f.told = max(f.told, frame.Position)
	}
	f.watched = frame.Flags&wire.Watched != 0
	if f.watched {
		f.sendKept()
	}
	r.advanceCommit()
}
