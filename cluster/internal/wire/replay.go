package wire

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

// ReplayOpen begins a reader's stream. The first one asks a question, and later ones resume the
// range that answered it.
type ReplayOpen struct {
	Query  *ReplayQuery `json:"query,omitempty"`
	Resume *ReplayRange `json:"resume,omitempty"`
	// Verify makes the member check what it sends.
	Verify bool `json:"verify,omitempty"`
}

// ReplayQuery is what a reader wants, before it is known what positions that means.
type ReplayQuery struct {
	Recording catalog.RecordingID `json:"recording,omitempty"`
	Channel   string              `json:"channel,omitempty"` // if Recording is 0
	Stream    *catalog.StreamID   `json:"stream,omitempty"`
	From      *catalog.Cursor     `json:"from,omitempty"`
	Length    *uint64             `json:"length,omitempty"`
	Since     *batch.Time         `json:"since,omitempty"`
	Before    *batch.Time         `json:"before,omitempty"`
	Mode
	// Unambiguous refuses Recording if a channel is named like that number.
	Unambiguous bool `json:"unambiguous,omitempty"`
	// Chain says that the reader can go on from one recording to the next, as a channel's time range may need.
	Chain bool `json:"chain,omitempty"`
	// AllowPurged accepts a time range of which a part is gone.
	AllowPurged bool `json:"allow_purged,omitempty"`
	// Stale accepts what a member knows when no leader answers.
	Stale bool `json:"stale,omitempty"`
}

// ByTime reports whether the query names a time.
func (q ReplayQuery) ByTime() bool { return q.Since != nil || q.Before != nil }

// Pending is the part of a query that only messages still to come can turn into positions. The
// reader applies it.
type Pending struct {
	Since  *batch.Time `json:"since,omitempty"`
	Before *batch.Time `json:"before,omitempty"`
	// Length counts from the first message at or after Since.
	Length *uint64 `json:"length,omitempty"`
}

// Mode says what a replay does when it gets to the end of what there is.
type Mode struct {
	Follow       bool `json:"follow,omitempty"`
	ThroughStops bool `json:"through_stops,omitempty"`
}

// ReplayRange is exact, so any member can serve the rest of it.
type ReplayRange struct {
	Recording catalog.RecordingID `json:"recording"`
	From      catalog.Cursor      `json:"from"`
	Until     batch.Position      `json:"until"`
	// Tag tells the recording from a later one with its id.
	Tag batch.Tag `json:"tag,omitempty"`
	// Unconfirmed means that a member with no leader chose the range, from a catalog that may be stale.
	// A reader settles for that only if it was told to, and there is no leader anywhere.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// AsOf is the catalog that the range was worked out in. A member waits until it has applied as much.
	AsOf    catalog.Index `json:"as_of"`
	Pending Pending       `json:"pending,omitzero"`
	// Delivery and Taken name a replay to a subscription, and its receiver's turn at it.
	Delivery catalog.Index `json:"delivery,omitempty"`
	Taken    catalog.Index `json:"taken,omitempty"`
	Mode
}

// ReplayPlan answers a query: a range, and those that the reader is to resume after it, in order.
type ReplayPlan struct {
	ReplayRange
	Then []ReplayRange `json:"then,omitempty"`
}

// ReplayOpened accepts a replay.
type ReplayOpened struct {
	Range ReplayPlan `json:"range"`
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
