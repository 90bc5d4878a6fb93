package plane

import (
	"cmp"
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

// outlet sends pieces of a replica's files on a replay stream, to a reader or to another member. It is
// for one goroutine.
type outlet struct {
	replica *Replica
	conn    *transport.Conn
	reader  *store.Reader
	verify  bool // check the batches here, rather than leave that to the receiver

	plain    bool   // the receiver cannot read trailers
	stripped []byte // the last chunk, without its trailers
}

func (r *Replica) newOutlet(conn *transport.Conn, from catalog.Cursor, verify bool) *outlet {
	return &outlet{replica: r, conn: conn, reader: r.newReader(from), verify: verify}
}

// newReader reads the whole history. While the cold store is slow it gives store.ErrColdIsSlow at each heartbeat.
func (r *Replica) newReader(from catalog.Cursor) *store.Reader {
	return r.log.NewReader(from).WithPatience(readerHeartbeat)
}

func (o *outlet) close() { o.reader.Close() }

// position is the end of what has been read.
func (o *outlet) position() batch.Position { return o.reader.Cursor().Position }

// rewind forgets what has been read since a cursor.
func (o *outlet) rewind(to catalog.Cursor) {
	o.reader.Close()
	o.reader = o.replica.newReader(to)
}

// read returns the next chunk below limit, which is empty if there is none. If the cold store is slow, it is
// store.ErrColdIsSlow, and the receiver has been told to wait.
func (o *outlet) read(limit batch.Position) (chunk store.Chunk, err error) {
	// A stripped batch gets new checksums, so the receiver could not see damage in it.
	strip := o.plain && o.replica.View().Recording.HasFrames()
	if o.verify || strip {
		chunk, err = o.reader.Next(limit)
	} else {
		chunk, err = o.reader.NextUnchecked(limit)
	}
	if errors.Is(err, store.ErrColdIsSlow) {
		waiting := wire.PieceFields(replay.Piece{Behind: replay.Waiting})
		return chunk, cmp.Or(o.conn.Send(wire.Piece, waiting[:]), err)
	}
	o.replica.NoteIfDamaged(err)
	if strip {
		o.stripped = batch.AppendPlain(o.stripped[:0], chunk.Data)
		chunk.Data = o.stripped
	}
	return chunk, err
}

// NoteIfDamaged has the files repaired if a read's error says that they need it.
func (r *Replica) NoteIfDamaged(err error) {
	if errors.Is(err, fault.Damaged) {
		r.plane.repairBell.Ring()
	}
}

// send sends a chunk, and says about how much more there is up to head.
func (o *outlet) send(chunk store.Chunk, head batch.Position) error {
	piece := replay.Piece{Span: chunk.Span, Stamped: chunk.Stamped, End: chunk.End, Behind: bytesBehind(chunk, head)}
	return sendChunk(o.conn, wire.Piece, wire.PieceFields(piece), chunk)
}

// ReplayToMember sends another member the valid batches of a range, committed or not. It fails
// rather than waits if this member holds less. It sends only what is in files, as no member is to hold more.
func (r *Replica) ReplayToMember(ctx context.Context, conn *transport.Conn, want api.ReplayRange, verify bool) error {
	out := &outlet{replica: r, conn: conn, reader: r.log.NewLocalReader(want.From), verify: verify}
	defer out.close()
	for ctx.Err() == nil && out.position() < want.Until {
		chunk, err := out.read(want.Until)
		if err != nil {
			return err
		}
		if isEmpty(chunk) {
			return fault.New(fault.Unavailable, "recording %d ends here at position %d", r.id, chunk.End)
		}
		if err := out.send(chunk, r.log.End()); err != nil {
			return err
		}
		r.plane.historySent.Add(sizeOf(chunk))
	}
	if ctx.Err() != nil {
		return errRetired
	}
	return conn.Send(wire.End)
}
