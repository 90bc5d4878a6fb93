package plane

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

// readerHeartbeat is how often a waiting reader hears that this member is in touch. When it is not,
// the silence sends the reader to another.
const readerHeartbeat = 200 * time.Millisecond

// outlet sends one reader its pieces.
type outlet struct {
	stream *Replica
	conn   *transport.Conn
	reader *store.Reader
	verify bool
	names  int // how many producer names the reader has been told
}

func (o *outlet) read(limit batch.Position) (chunk store.Chunk, err error) {
	if o.verify {
		chunk, err = o.reader.Next(limit)
	} else {
		chunk, err = o.reader.NextUnchecked(limit)
	}
	if errors.Is(err, fault.Damaged) {
		o.stream.plane.repairBell.Ring()
	}
	return chunk, err
}

func (o *outlet) send(chunk store.Chunk, head batch.Position) error {
	return sendChunk(o.conn, wire.Piece, wire.PieceFields(replay.Piece{Span: chunk.Span, Stamped: chunk.Stamped, End: chunk.End, Behind: bytesBehind(chunk, head)}), chunk)
}

// Replay sends a reader the committed messages of a range, and returns nil after the last. History
// and the live stream come from the same files, so there is no seam between them. It keeps
// reached at the position that it has sent up to.
func (s *Replica) Replay(ctx context.Context, conn *transport.Conn, want api.ReplayRange, verify bool, reached *atomic.Uint64) error {
	o := &outlet{stream: s, conn: conn, reader: s.log.NewReader(want.From), verify: verify}
	defer func() { o.reader.Close() }()
	ticker := time.NewTicker(readerHeartbeat)
	defer ticker.Stop()
	for greeted, idle := false, false; ctx.Err() == nil; {
		v := s.View()
		if v.Readable() > v.Recording.Settled() {
			// A producer's first messages can reach a follower before the claim that gives its name.
			if _, err := s.plane.Await(ctx, s.log.NewestClaim()); err != nil {
				return err
			}
		}
		var rebound <-chan struct{}
		if want.Delivery != 0 {
			rebound = s.plane.Changed.Next()
		}
		sent, err := o.sendNext(v, want)
		switch {
		case err != nil:
			return s.orPurged(err)
		case sent:
			reached.Store(uint64(o.reader.Cursor().Position))
			idle = false
			continue
		case complete(v, want, o.reader.Cursor().Position):
			return conn.Send(wire.End)
		case !greeted:
			greeted, idle = true, true
			err = o.heartbeat(v)
		}
		if moved := s.moved.Next(); err == nil && s.View() == v {
			ticked := false
			s.watch()
			select {
			case <-moved:
			case <-rebound:
			case <-ctx.Done():
			case <-ticker.C:
				ticked = true
			}
			if s.unwatch(); ticked && idle {
				err = o.heartbeat(v)
			}
			idle = idle || ticked
		}
		if err != nil {
			return err
		}
	}
	return errRetired
}

func (o *outlet) heartbeat(v *View) error {
	if !o.stream.plane.inTouch(v) {
		return nil
	}
	return o.send(store.Chunk{}, 0)
}

// orPurged explains the failure of a read whose recording has been purged meanwhile.
func (s *Replica) orPurged(err error) error {
	if s.plane.Store.Applied().Deleted(s.id) {
		return fault.New(fault.Purged, "recording %d was purged during the replay", s.id)
	}
	return err
}

func complete(v *View, want api.ReplayRange, reached batch.Position) bool {
	return reached >= want.Until || want.Follow && !want.ThroughStops && v.Recording.Stopped && reached >= v.Recording.Stop
}

func (o *outlet) sendNext(v *View, want api.ReplayRange) (sent bool, err error) {
	if v.Retired {
		return false, errRetired
	}
	from := o.reader.Cursor()
	limit, cut := intactUntil(v.Recording, want)
	if cut != nil && from.Position >= limit {
		return false, cut
	}
	if want.Delivery != 0 {
		d, err := o.stream.plane.Reconciled().Delivery(want.Delivery, want.Taken)
		if err != nil {
			return false, err
		}
		limit = min(limit, d.Bound)
	}
	chunk, err := o.read(min(limit, v.Readable()))
	if err != nil || chunk.End == chunk.From {
		return false, err
	}
	if span, _ := v.Recording.SpanAt(chunk.From); span.ID != chunk.Span {
		// The recording was cut and written again after v, whose commit position says nothing of that.
		o.reader.Close()
		o.reader = o.stream.log.NewReader(from)
		return false, nil
	}
	if claims := o.stream.View().Recording.Claims; len(claims) != o.names {
		names := wire.ProducerNames{}
		for name, claim := range claims {
			names[claim.Producer] = name
		}
		if err := wire.Send(o.conn, wire.Names, names); err != nil {
			return false, err
		}
		o.names = len(claims)
	}
	return true, o.send(chunk, v.Readable())
}

// intactUntil returns how much of a range still holds what it held when it was asked for, and the
// error for a reader that gets there. A following reader takes whatever history comes next.
func intactUntil(r *catalog.Recording, want api.ReplayRange) (limit batch.Position, err error) {
	limit = want.Until
	for _, cut := range r.Cuts {
		if !want.Follow && cut.Index > want.AsOf && cut.Position < limit {
			limit, err = cut.Position, cut.Err(r.ID)
		}
	}
	return limit, err
}

// ReplayToMember sends another member the valid batches of a range, committed or not. It fails
// rather than waits if this member holds less.
func (s *Replica) ReplayToMember(ctx context.Context, conn *transport.Conn, want api.ReplayRange, verify bool) error {
	o := &outlet{stream: s, conn: conn, reader: s.log.NewReader(want.From), verify: verify}
	defer o.reader.Close()
	for ctx.Err() == nil && o.reader.Cursor().Position < want.Until {
		chunk, err := o.read(want.Until)
		if err == nil && chunk.End == chunk.From {
			err = fault.New(fault.Unavailable, "recording %d ends here at position %d", s.id, chunk.End)
		}
		if err == nil {
			err = o.send(chunk, s.log.End())
		}
		if err != nil {
			return err
		}
		s.plane.historySent.Add(sizeOf(chunk))
	}
	if ctx.Err() != nil {
		return errRetired
	}
	return conn.Send(wire.End)
}

// Clock returns the time and the log's end. Whatever a producer adds after that end is stamped no
// earlier.
func (s *Replica) Clock() (now batch.Time, end batch.Position) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.plane.Clock.Now(), s.log.End()
}
