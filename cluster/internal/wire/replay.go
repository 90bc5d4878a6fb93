package wire

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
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
	// Trailers says that the reader takes batches of version 2. Any other gets their messages in version 1.
	Trailers bool `json:"trailers,omitempty"`
	// Days says that the reader knows of days. To any other, a roll is no reason for a following replay to end.
	Days bool `json:"days,omitempty"`
}

// DayEntered tells a reader that the messages which follow are of a later day.
type DayEntered struct {
	Recording catalog.RecordingID `json:"recording"`
	// Created is the catalog entry that a member must have applied to know of that day.
	Created catalog.Index `json:"created"`
}

// Advance moves the rest of a range into the day.
func (d DayEntered) Advance(rest *api.ReplayRange) {
	rest.Recording = d.Recording
	rest.AsOf = max(rest.AsOf, d.Created)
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

func parsePiece(payload []byte) (replay.Piece, error) {
	f, data, err := parse(payload)
	piece := replay.Piece{
		Span:    batch.SpanID(f[0]),
		End:     batch.Position(f[1]),
		Behind:  int64(f[2]),
		Stamped: batch.SpanID(f[3]),
		Data:    data,
	}
	return piece, err
}

// Feed is the reading end of a replay stream.
type Feed struct {
	Conn    *transport.Conn
	OnNames func(ProducerNames)
	OnDay   func(DayEntered)

	heard time.Time // when bytes last arrived
}

// NewFeed takes over a connection on which a replay was opened.
func NewFeed(conn *transport.Conn, onNames func(ProducerNames)) *Feed {
	conn.SetLimit(MaxData)
	f := &Feed{Conn: conn, OnNames: onNames}
	conn.OnArrival(func() { f.heard = time.Now() })
	return f
}

// Next implements replay.Feed. The deadline moves while a piece is arriving, as a large one does on a slow link.
func (f *Feed) Next(deadline time.Time) (replay.Piece, error) {
	_ = f.Conn.SetReadDeadline(deadline) // a closed connection fails the read anyway
	began := time.Now()
	for {
		t, payload, err := Read(f.Conn)
		if errors.Is(err, os.ErrDeadlineExceeded) && f.heard.After(began) {
			later := f.heard.Add(Patience(deadline.Sub(began), f.heard.Sub(began)))
			if time.Now().Before(later) {
				_ = f.Conn.SetReadDeadline(later)
				continue
			}
		}
		if err != nil && f.Conn.Unread() > 0 {
			return replay.Piece{}, &replay.CutShort{Arrived: f.Conn.Unread(), At: f.heard, Err: err}
		}
		if err != nil {
			return replay.Piece{}, err
		}
		switch t {
		case Piece:
			return parsePiece(payload)
		case End:
			return replay.Piece{}, io.EOF
		case Names:
			if err := f.takeNames(payload); err != nil {
				return replay.Piece{}, err
			}
		case Day:
			if err := f.takeDay(payload); err != nil {
				return replay.Piece{}, err
			}
		default:
			return replay.Piece{}, Unexpected(t)
		}
	}
}

func (f *Feed) takeNames(payload []byte) error {
	names, err := Decode[ProducerNames](payload)
	if err == nil && f.OnNames != nil {
		f.OnNames(names)
	}
	return err
}

func (f *Feed) takeDay(payload []byte) error {
	day, err := Decode[DayEntered](payload)
	if err == nil && f.OnDay != nil {
		f.OnDay(day)
	}
	return err
}

// Close implements replay.Feed.
func (f *Feed) Close() { _ = f.Conn.Close() }

// TimeOf converts a time, taking one that a batch cannot carry for the nearest that it can.
func TimeOf(t time.Time) batch.Time { return batch.Time(t.Sub(time.Unix(0, 0))) }
