package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

func errRemoved(cause error) error {
	return fmt.Errorf("%w: %w; to add this host again, start it with an empty data directory and --join", ErrRemoved, cause)
}

// keepStanding asks after the member's seat whenever it hears from no leader or has moved. That is
// how a removed member finds out, and how the others learn a new address.
func (m *member) keepStanding() {
	for wait.Sleep(m.ctx, 500*time.Millisecond) {
		seat, _ := m.server(m.id())
		led, moved := m.raft.State().Leader.ID != "", seat.Address != m.address
		if led && !moved {
			continue
		}
		var targets []transport.Target
		for _, s := range m.raft.Servers() {
			if s.ID == m.id() {
				s.Address = m.address
			}
			targets = append(targets, m.target(s))
		}
		targets = append(targets, m.contactTargets()...)
		request := joinRequest{Member: m.id(), Address: m.address, Seated: true}
		if !led && moved {
			m.announceMove(targets, request)
		}
		m.askAfterSeat(targets, request)
	}
}

// askAfterSeat tries the targets until one answers, and ends a member whose seat is gone or taken.
func (m *member) askAfterSeat(targets []transport.Target, request joinRequest) {
	for _, via := range targets {
		err := m.askToJoin(via, request)
		if errors.Is(err, fault.NotFound) {
			m.fail(errRemoved(err))
		} else if errors.Is(err, fault.Fenced) {
			m.fail(errCopy(err))
		}
		if err == nil || m.ctx.Err() != nil {
			return
		}
	}
}

// announceMove needs no leader. A member that missed a membership change may not stand, or not know
// the candidate, so Raft's own messages would never give its address.
func (m *member) announceMove(targets []transport.Target, request joinRequest) {
	ctx, cancel := context.WithTimeout(m.ctx, peerTimeout)
	defer cancel()
	var calls sync.WaitGroup
	for _, to := range targets {
		calls.Go(func() { _, _ = transport.Call[api.None](ctx, m.dialer, to, http.MethodPost, api.MovedPath, request) })
	}
	calls.Wait()
}

func (m *member) noteMove(_ context.Context, request joinRequest) (api.None, error) {
	err := checkAddress("advertise", request.Address)
	if err == nil {
		m.raft.NoteAddress(raftstate.Server{ID: request.Member, Address: request.Address})
	}
	return api.None{}, err
}
