package replay

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Waiting is the Behind of an empty piece from a source that is waiting for the cold store.
const Waiting = math.MaxInt64

// Piece is what a source sends: whole batches of one span that take the reader up to End. The first
// and last batch may hold other messages too. A piece without data says that the source is in touch
// with the live stream and has nothing new or, if Behind is Waiting, only that it is alive.
type Piece struct {
	Span batch.SpanID
	// Stamped is the span that the batches name, if they were migrated from another recording.
	Stamped batch.SpanID
	End     batch.Position
	// Behind is about how many bytes the source has beyond End.
	Behind int64
	Data   []byte
}

// isWaiting reports whether the piece only shows that its source is alive. That is no progress, or a cold store that
// never answers would keep a reader for ever.
func (p Piece) isWaiting() bool { return len(p.Data) == 0 && p.Behind == Waiting }

// CutShort is the error of a feed that has failed in the middle of a piece. The bytes that came count as progress.
type CutShort struct {
	Arrived int       // bytes of the piece
	At      time.Time // when the last of them came
	Err     error
}

func (c *CutShort) Error() string { return c.Err.Error() }

func (c *CutShort) Unwrap() error { return c.Err }

// check insists that a piece is intact and runs without a gap from a position to its end. A source
// that sends a range of a file has not looked at it, and it may even have been cut meanwhile.
func check(piece Piece, from batch.Position) error {
	span := cmp.Or(piece.Stamped, piece.Span)
	next := from
	for data := piece.Data; len(data) > 0; {
		b, rest, err := batch.Next(data)
		if errors.Is(err, batch.ErrNewer) {
			return fault.New(fault.NewerFormat, "position %d: %v; upgrade this program", next, err)
		}
		if err != nil {
			return fault.New(fault.Unavailable, "position %d: %v", next, err)
		}
		h := b.Header()
		holdsNext := h.First <= next && next < h.End()
		repeats := h.First < next && next != from // only the first batch may begin before the cursor
		surplus := next >= piece.End
		if h.Span != span || !holdsNext || repeats || surplus {
			return fault.New(fault.Unavailable, "position %d: the source sent position %d of span %d",
				next, h.First, h.Span)
		}
		next = h.End()
		data = rest
	}
	if next < piece.End {
		return fault.New(fault.Unavailable, "position %d: the source left out the messages up to %d", next, piece.End)
	}
	return nil
}
