package wire

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

// ReplayOpen begins a reader's stream. The first one asks a question, and later ones resume the
// range that answered it.
type ReplayOpen struct {
	Query  *api.ReplayQuery `json:"query,omitempty"`
	Resume *api.ReplayRange `json:"resume,omitempty"`
	// Verify makes the member check what it sends.
	Verify bool `json:"verify,omitempty"`
}

// ReplayOpened accepts a replay.
type ReplayOpened struct {
	Range api.ReplayPlan `json:"range"`
}

// ProducerNames gives the names of a recording's named producers.
type ProducerNames map[batch.ProducerID]string

// PieceFields encodes the front of a Piece frame.
func PieceFields(p replay.Piece) Fields {
	return fields(uint64(p.Span), uint64(p.End), uint64(p.Behind), uint64(p.Stamped))
}

// Feed is the reading end of a replay stream.
type Feed struct {
	Conn    *transport.Conn
	OnNames func(ProducerNames)
}

// NewFeed takes over a connection on which a replay was opened.
func NewFeed(conn *transport.Conn, onNames func(ProducerNames)) *Feed {
	conn.SetLimit(MaxData)
	return &Feed{conn, onNames}
}

// Next implements replay.Feed.
func (f *Feed) Next(deadline time.Time) (replay.Piece, error) {
	_ = f.Conn.SetReadDeadline(deadline) // a closed connection fails the read anyway
	for patience := time.Until(deadline); ; {
		received := f.Conn.Received()
		t, payload, err := Read(f.Conn)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && f.Conn.Received() > received:
			// A large batch is still arriving over a slow link.
			_ = f.Conn.SetReadDeadline(time.Now().Add(patience))
			continue
		case err != nil:
			return replay.Piece{}, err
		case t == End:
			return replay.Piece{}, io.EOF
		case t == Piece:
			fields, data, err := parse(payload)
			return replay.Piece{
				Span: batch.SpanID(fields[0]), End: batch.Position(fields[1]), Behind: int64(fields[2]), Stamped: batch.SpanID(fields[3]), Data: data,
			}, err
		case t != Names:
			return replay.Piece{}, Unexpected(t)
		}
		names, err := Decode[ProducerNames](payload)
		if err != nil {
			return replay.Piece{}, err
		}
		if f.OnNames != nil {
			f.OnNames(names)
		}
	}
}

// Close implements replay.Feed.
func (f *Feed) Close() { _ = f.Conn.Close() }

var errHungUp = errors.New("the connection was closed")

func broken(err error) error {
	if errors.Is(err, io.EOF) {
		return errHungUp
	}
	return err
}

// TimeOf converts a time, taking one that a batch cannot carry for the nearest that it can.
func TimeOf(t time.Time) batch.Time { return batch.Time(t.Sub(time.Unix(0, 0))) }
