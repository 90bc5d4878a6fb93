package httpapi

import (
	"cmp"
	"context"
	"io"
	"math"
	"net"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// stream upgrades a request to frames, and gives a service's method the connection and its first frame.
// If the method fails, its error is the last frame.
func stream[Open wire.Document](
	method func(*service.Service, context.Context, service.Caller, *transport.Conn, Open) error,
) handler {
	return func(d *Door, w http.ResponseWriter, r *http.Request) error {
		conn, err := transport.Upgrade(w, r)
		if err != nil {
			return nil // Upgrade has answered
		}
		stopWatching := context.AfterFunc(r.Context(), func() { _ = conn.Close() })
		defer stopWatching()
		admission.MeterFrames(conn, r)

		open, err := wire.Accept[Open](conn)
		if err == nil {
			err = method(d.parts.Load().Service, r.Context(), callerOf(r), conn, open)
		}
		if err != nil {
			wire.Refuse(conn, err)
		} else {
			conn.Finish()
		}
		return nil
	}
}

// serveRaft hands the connection to Raft. The request lasts as long as Raft keeps it, so that the
// connection is closed if the caller loses its right.
func (d *Door) serveRaft(w http.ResponseWriter, r *http.Request) error {
	if err := d.Seat.CheckIntroduction(r.URL.Query().Get(bootstrap.IntroductionParameter)); err != nil {
		return err
	}
	conn, err := transport.Upgrade(w, r)
	if err != nil {
		return nil // Upgrade has answered
	}
	raw := conn.Raw()
	defer raw.Close()
	lent, returned := context.WithCancel(r.Context())
	defer returned()
	d.parts.Load().Raft.Accept(lentConn{Conn: raw, returned: returned})
	<-lent.Done()
	return nil
}

// lentConn tells its lender when it is closed.
type lentConn struct {
	net.Conn
	returned context.CancelFunc
}

func (c lentConn) Close() error {
	defer c.returned()
	return c.Conn.Close()
}

// serveStaged sends another member a segment that this one has staged for an attach.
func (d *Door) serveStaged(w http.ResponseWriter, r *http.Request) error {
	query := parametersOf(r)
	first := batch.Position(query.numberUpTo(peer.StagedParameter, math.MaxUint64))
	id, err := recordingID(r)
	if err := cmp.Or(err, query.err); err != nil {
		return err
	}
	file, err := d.parts.Load().Files.OpenStaged(r.Context(), id, first)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = io.Copy(w, io.NewSectionReader(file, 0, math.MaxInt64)) // the receiver checks what it gets
	return nil
}
