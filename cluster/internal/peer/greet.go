package peer

import (
	"context"
	"errors"
	"net/http"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// Greet asks whoever is at a target who it is. It is answered even by a member that is still starting.
func (s *Self) Greet(ctx context.Context, to transport.Target) (api.Hello, error) {
	return transport.Call[api.Hello](ctx, s.Dialer, to, http.MethodGet, api.HelloPath, api.None{})
}

// AskStatus has another member say how the cluster is.
func (s *Self) AskStatus(ctx context.Context, member raftstate.Server) (model.Status, error) {
	return transport.Call[model.Status](ctx, s.Dialer, s.Target(member), http.MethodGet, api.StatusPath, api.None{})
}

// Gone reports whether a failed dial proves that the member's process is dead, as silence never can.
func Gone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fault.WrongTarget)
}

// AnswersElsewhere reports whether a member answers at its seat's address, and is not the process at
// the other address. Two addresses may well lead to one process.
func (s *Self) AnswersElsewhere(ctx context.Context, seat raftstate.Server, other string) bool {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	atSeat, err := s.Greet(ctx, s.Target(seat))
	if err != nil {
		return false
	}
	if seat.ID == s.ID() && other == s.Address {
		return atSeat.Process != s.Process
	}
	atOther, err := s.Greet(ctx, s.Target(raftstate.Server{ID: seat.ID, Address: other}))
	return err != nil || atOther.Process != atSeat.Process
}

// ErrStillAnswers refuses a seat to a copy of the member that has it.
func ErrStillAnswers(seat raftstate.Server) error {
	return fault.New(fault.Fenced, "%s still answers at %s", seat.ID.Name(), seat.Address)
}
