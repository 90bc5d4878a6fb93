package plane

import (
	"context"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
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
	// feedTurn is how much one recording sends before the next gets the link.
	feedTurn = 2 << 20
)

// follower is one follower of one span, as the leader sees it. The stream's lock guards it.
type follower struct {
	link   *link
	stream *Replica
	lead   *lead
	voter  int // index in the span's voters, or -1

	attached bool
	feeding  bool // the feeder owns sent
	watched  bool
	sent     batch.Position
	told     batch.Position // the commit position
	parts    [][]byte
	fields   wire.Fields
}

func (r *follower) frame(position batch.Position) wire.Link {
	return wire.Link{Recording: r.stream.id, Span: r.lead.span.ID, Position: position}
}

// offer sends small batches straight from the producer's buffer if the follower is keeping up.
func (r *follower) offer(group []batch.Batch, size int, first, end batch.Position) {
	if r.feeding {
		return
	}
	if backlog := r.link.conn.Backlog(); r.sent != first || size >= sendfileBytes || backlog > 0 && backlog+size > queueBytes {
		r.fallBehind()
		return
	}
	r.fields = r.frame(r.stream.commit).Fields()
	r.parts = append(r.parts[:0], r.fields[:])
	for _, b := range group {
		r.parts = append(r.parts, b)
	}
	_ = r.link.conn.Post(wire.Data, r.parts...) // a failure shows on the link's next read
	clear(r.parts)
	r.sent, r.told = end, r.stream.commit
}

func (r *follower) tellCommit() {
	if r.attached && r.told < r.stream.commit && r.link.conn.Backlog() < queueBytes {
		r.told = r.stream.commit
		r.frame(r.told).Post(r.link.conn, wire.Data)
	}
}

func (r *follower) fallBehind() {
	r.feeding = true
	r.link.mu.Lock()
	r.link.behind = append(r.link.behind, r)
	r.link.mu.Unlock()
	r.link.feedBell.Ring()
}

func (r *follower) detach() {
	r.attached = false
	r.lead.followers = slices.DeleteFunc(r.lead.followers, func(other *follower) bool { return other == r })
}

// hear takes the lock and handles what the follower says.
func (r *follower) hear(t transport.FrameType, frame wire.Link) {
	s := r.stream
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !r.attached || frame.Span != r.lead.span.ID:
		return
	case t == wire.Detached:
		r.detach()
		return
	case r.voter >= 0:
		r.lead.matched[r.voter] = max(r.lead.matched[r.voter], frame.Position)
	}
	r.watched = frame.Flags&wire.Watched != 0
	s.advanceCommit()
	s.show()
}

// feed serves the replicas that are behind, from the files.
func (l *link) feed(ctx context.Context) {
	for l.feedBell.Wait(ctx, 0) {
		for r := l.nextBehind(nil); r != nil && ctx.Err() == nil; {
			if !r.feedFromFiles() {
				r = nil
			}
			r = l.nextBehind(r)
		}
	}
}

// nextBehind puts back a replica that has had its turn, and takes the next.
func (l *link) nextBehind(unfinished *follower) *follower {
	l.mu.Lock()
	defer l.mu.Unlock()
	if unfinished != nil {
		l.behind = append(l.behind, unfinished)
	}
	if len(l.behind) == 0 {
		return nil
	}
	next := l.behind[0]
	l.behind = slices.Delete(l.behind, 0, 1)
	return next
}

// feedFromFiles sends one turn's worth, and reports whether the replica is still behind.
func (r *follower) feedFromFiles() bool {
	s := r.stream
	reader := s.log.NewReader(catalog.Cursor{Position: r.sent})
	defer reader.Close()
	var chunk store.Chunk
	var err error
	for budget := int64(feedTurn); ; budget -= sizeOf(chunk) {
		s.mu.Lock()
		r.sent = reader.Cursor().Position
		if r.attached && (err != nil || bytesBehind(chunk, s.commit) > detachBytes) {
			r.frame(max(s.commit, r.sent+1)).Post(r.link.conn, wire.Detached)
			r.detach()
		}
		r.feeding = r.attached && r.sent < s.log.End()
		fields, behind := r.frame(s.commit).Fields(), r.feeding
		s.mu.Unlock()
		if !behind || budget <= 0 {
			return behind
		}
		if chunk, err = reader.NextUnchecked(catalog.Unbounded); errors.Is(err, fault.Damaged) {
			s.plane.repairBell.Ring()
		} else if err == nil {
			err = sendChunk(r.link.conn, wire.Data, fields, chunk)
		}
		if chunk.From < r.lead.span.First || bytesBehind(chunk, s.View().Commit) > 0 {
			s.plane.historySent.Add(sizeOf(chunk))
		}
	}
}

func sizeOf(chunk store.Chunk) int64 { return int64(len(chunk.Data)) + chunk.Length }

// bytesBehind estimates what lies between a chunk and head, from the size of the chunk's messages.
func bytesBehind(chunk store.Chunk, head batch.Position) int64 {
	if chunk.End >= head || chunk.End == chunk.From {
		return 0
	}
	return int64(min(float64(head-chunk.End)*float64(sizeOf(chunk))/float64(chunk.End-chunk.From), 1<<62)) + 1
}

func sendChunk(conn *transport.Conn, t transport.FrameType, fields wire.Fields, chunk store.Chunk) error {
	if chunk.File != nil {
		return conn.SendFile(t, fields[:], chunk.File, chunk.Offset, chunk.Length)
	}
	return conn.Send(t, fields[:], chunk.Data)
}
