package cluster

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// keepFollowing keeps a follow stream open to the leader of the newest epoch.
func (m *member) keepFollowing() {
	for index := catalog.Index(0); ; {
		c, err := m.plane.Await(m.ctx, index)
		if err != nil || m.ctx.Err() != nil {
			return
		}
		ctx, cancel := context.WithCancel(m.ctx)
		m.workers.Go(func() {
			defer cancel()
			_ = m.plane.Changed.Await(ctx, func() bool { return m.plane.Reconciled().Epoch.Number != c.Epoch.Number })
		})
		if c.Epoch.Number != 0 && c.Epoch.Leader != m.id() {
			m.followEpoch(ctx, c.Epoch)
		}
		<-ctx.Done()
		index = c.Index + 1
	}
}

func (m *member) followEpoch(ctx context.Context, e catalog.Epoch) {
	const firstPause, longestPause = time.Millisecond, 100 * time.Millisecond
	log := m.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 30 * time.Second})
	for pause, term := firstPause, raftstate.Term(0); ctx.Err() == nil; pause = min(2*pause, longestPause) {
		leader, known := m.server(e.Leader)
		if known {
			dialing, cancel := context.WithTimeout(ctx, peerTimeout)
			conn, _, err := wire.Dial[wire.FollowOpened](dialing, m.dialer, m.target(leader), api.FollowPath, wire.FollowOpen{Member: m.id(), Epoch: e.Number})
			cancel()
			switch {
			case err == nil:
				log.Info().Str("leader", e.Leader.Name()).Uint64("epoch", uint64(e.Number)).Msg("following")
				term = m.raft.State().Term
				_ = m.plane.Follow(ctx, conn, e.Number) // whatever went wrong, the next dial tells more
				pause = firstPause / 2
				continue
			case gone(err) && term != 0:
				m.electAtOnce(ctx, leader, term)
			}
		}
		wait.Sleep(ctx, pause)
	}
}

// gone reports whether a dial proves that the process is dead, as silence never can.
func gone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fault.WrongTarget)
}

type pingRequest struct {
	// Probe asks the member to try this one's port too.
	Probe *raftstate.Server `json:"probe,omitempty"`
}

type pong struct {
	raftstate.State
	Gone     bool             `json:"gone,omitempty"`
	Stopping bool             `json:"stopping,omitempty"`
	Clock    api.ClockReading `json:"clock"`
}

func (m *member) ping(ctx context.Context, request pingRequest) (pong, error) {
	answer := pong{Stopping: m.stopping.Load()}
	if request.Probe != nil {
		// Only an address from the configuration is ever dialled.
		if s, known := m.server(request.Probe.ID); known {
			_, err := m.greet(ctx, m.target(s))
			answer.Gone = gone(err)
		}
	}
	answer.State, answer.Clock = m.raft.State(), m.clock.Read()
	return answer, nil
}

// electAtOnce skips the election timeout when a majority finds the leader's port closed. Each of
// them works out the same winner, the one with the best log, and only that one stands.
func (m *member) electAtOnce(ctx context.Context, leader raftstate.Server, term raftstate.Term) {
	const limit = 100 * time.Millisecond
	voters := m.voters()
	var best answer[pong]
	witnesses := 0
	survivors := make([]raftstate.Server, 0, len(voters))
	for _, s := range voters {
		if s.ID != leader.ID {
			survivors = append(survivors, s)
		}
	}
	if m.raft.State().Term != term {
		return
	}
	for a := range poll(ctx, m, survivors, limit, api.PingPath, m.ping, pingRequest{Probe: &leader}) {
		switch {
		case a.err == nil && a.out.Term != term:
			return // an election is under way
		case a.err != nil || !a.out.Gone:
			continue
		}
		order := cmp.Or(cmp.Compare(a.out.LastTerm, best.out.LastTerm), cmp.Compare(a.out.LastIndex, best.out.LastIndex),
			strings.Compare(string(best.from.ID), string(a.from.ID)))
		if witnesses++; order > 0 {
			best = a
		}
	}
	if witnesses >= rules.Majority(len(voters)) && best.from.ID == m.id() && m.raft.State().Term == term && m.raft.Campaign() == nil {
		m.log.Info().Str("leader", leader.ID.Name()).Msg("the leader's port is closed; standing for election")
	}
}
