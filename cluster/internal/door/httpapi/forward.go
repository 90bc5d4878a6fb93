package httpapi

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// forwardedHeader names the member that has passed a request on. No request is passed on twice.
const forwardedHeader = "Tapedeck-Forwarded"

// onLeader handles a request here if this member leads, and otherwise passes it on to the leader.
func (d *Door) onLeader(handle handler, w http.ResponseWriter, r *http.Request) error {
	leadership := d.parts.Load().Leadership
	own, leader, err := leadership.Find(r.Context())
	switch {
	case err != nil:
		return err
	case own != nil:
		return handle(d, w, r)
	case r.Header.Get(forwardedHeader) != "":
		return leadership.ErrMovedOn()
	}

	var ctx context.Context
	var cancel context.CancelFunc
	if r.URL.Path == api.TransferPath {
		// Its answer comes only after another member leads, so a change of leader is no reason to give up.
		ctx, cancel = context.WithTimeout(r.Context(), 2*(peer.Timeout+epoch.HandoverLimit))
	} else {
		ctx, cancel = leadership.WhileLedBy(r.Context(), leader.ID)
	}
	defer cancel()
	return d.forward(w, r.Clone(ctx), leader)
}

func (d *Door) forward(w http.ResponseWriter, r *http.Request, leader raftstate.Server) error {
	r.Header.Set(forwardedHeader, d.Self.Name)
	answer, err := d.Self.Dialer.Do(d.Self.Target(leader), r)
	if err != nil {
		nothingChanged := r.Method == http.MethodGet || errors.Is(err, syscall.ECONNREFUSED)
		if nothingChanged {
			return fault.New(fault.Unavailable, "the leader, %s, does not answer: %v", leader.ID.Name(), err)
		}
		return fault.New(fault.OutcomeUnknown, "the leader, %s, did not answer: %v", leader.ID.Name(), err)
	}
	defer answer.Body.Close()
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.StatusCode)
	if _, err := io.Copy(w, answer.Body); err != nil {
		panic(http.ErrAbortHandler) // or the client would take half an answer for the whole
	}
	return nil
}
