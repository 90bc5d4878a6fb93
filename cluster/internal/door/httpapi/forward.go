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
	answer, err := d.passOn(r.Clone(ctx), leader)
	if err != nil {
		return err
	}
	copyAnswer(w, answer)
	return nil
}

// passOn sends a request to another member. It modifies the request's header.
func (d *Door) passOn(r *http.Request, to raftstate.Server) (*http.Response, error) {
	r.Header.Set(forwardedHeader, d.Self.Name)
	answer, err := d.Self.Dialer.Do(d.Self.Target(to), r)
	switch {
	case err == nil:
		return answer, nil
	case r.Method == http.MethodGet || errors.Is(err, syscall.ECONNREFUSED):
		return nil, d.unanswered(fault.Unavailable, to, err) // nothing has changed
	}
	return nil, d.unanswered(fault.OutcomeUnknown, to, err)
}

func (d *Door) unanswered(code fault.Code, to raftstate.Server, cause error) error {
	return fault.New(code, "%s passed the request on to %s, which does not answer: %v",
		d.Self.Name, to.ID.Name(), cause)
}

// copyAnswer closes the answer.
func copyAnswer(w http.ResponseWriter, answer *http.Response) {
	defer answer.Body.Close()
	maps.Copy(w.Header(), answer.Header)
	w.WriteHeader(answer.StatusCode)
	if _, err := io.Copy(w, answer.Body); err != nil {
		panic(http.ErrAbortHandler) // or the client would take half an answer for the whole
	}
}
