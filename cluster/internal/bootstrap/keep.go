package bootstrap

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// Keep asks after the member's seat whenever it hears from no leader or has moved, until the member
// stops. That is how a removed member finds out, and how the others learn a new address.
func (s *Seat) Keep() {
	raft := s.raft.Load()
	for wait.Tick(s.Self.Life.Context(), 500*time.Millisecond) {
		seats := raft.Servers()
		own, _ := seats.Find(s.Self.ID())
		state := raft.State()
		led := state.Leader.ID != ""
		moved := own.Address != s.Self.Address
		if led && !moved {
			continue
		}
		request := api.Join{Member: s.Self.ID(), Address: s.Self.Address, Seated: true, Reads: catalog.NewestFormat}
		others := slices.Concat(s.Self.Targets(seats.Without(s.Self.ID())), s.contactTargets())
		switch {
		case state.Leading:
			s.askOwnEpoch(request)
		case led:
			s.askAfterSeat(slices.Insert(others, 0, s.Self.Target(state.Leader)), request)
		case moved:
			s.announceMove(others, request)
			s.askAfterSeat(others, request)
		default:
			s.askAfterSeat(others, request)
		}
	}
}

// askOwnEpoch is for a member that has moved and leads, and so is the one to record the move.
func (s *Seat) askOwnEpoch(request api.Join) {
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), joinTimeout)
	defer cancel()
	_, err := s.Calls.Join.Answer(ctx, request)
	s.heed(err)
}

// askAfterSeat tries the targets until one answers.
func (s *Seat) askAfterSeat(targets []transport.Target, request api.Join) {
	for _, via := range targets {
		err := s.askToJoin(via, request)
		s.heed(err)
		if err == nil || s.Self.Life.Ended() {
			return
		}
	}
}

// heed ends a member that has been told that its seat is gone or taken.
func (s *Seat) heed(answer error) {
	switch {
	case errors.Is(answer, fault.NotFound):
		s.Self.Life.End(errRemoved(answer))
	case errors.Is(answer, fault.Fenced):
		s.Self.Life.End(errCopy(answer))
	}
}

// announceMove needs no leader. A member that missed a membership change may not stand, or not know
// the candidate, so Raft's own messages would never give its address.
func (s *Seat) announceMove(targets []transport.Target, request api.Join) {
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), peer.Timeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, to := range targets {
		calls.Go(func() { _, _ = s.Calls.Moved.Send(ctx, to, request) }) // the next round tries again
	}
	calls.Wait()
}

// AnswerMoved has Raft try another member at its new address.
func (s *Seat) AnswerMoved(_ context.Context, request api.Join) (api.None, error) {
	if err := peer.CheckAddress("advertise", request.Address); err != nil {
		return api.None{}, err
	}
	s.raft.Load().NoteAddress(raftstate.Server{ID: request.Member, Address: request.Address})
	return api.None{}, nil
}
