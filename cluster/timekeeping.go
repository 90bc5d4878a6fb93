package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// maxSkew is how far a member's clock may be from the agreed time before status says so.
const maxSkew = time.Second

// keepTime has every member follow the voters' clocks, so that a new leader has the time at once.
func (m *member) keepTime() {
	for m.ctx.Err() == nil {
		changed := m.raft.Changed()
		m.readClocks(m.ctx, func() bool { return false })
		if m.clock.Known() {
			changed = nil // only a member without the time needs to ask as soon as it hears of others
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-m.ctx.Done():
		}
	}
}

// awaitTime reports whether there is an agreed time before ctx ends. Nothing may be stamped without one.
func (m *member) awaitTime(ctx context.Context) bool {
	warning := time.AfterFunc(leaderWait, func() {
		m.log.Warn().Msg("cannot lead until a majority agrees on the time; set the clocks, or start the other members")
	})
	defer warning.Stop()
	for !m.clock.Known() {
		m.readClocks(ctx, m.clock.Known)
		if !m.clock.Known() && !wait.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
	return true
}

// readClocks asks the other voters for the time, until all have answered or it is enough.
func (m *member) readClocks(ctx context.Context, enough func() bool) {
	voters := m.voters()
	if len(voters) == 0 {
		return // a newcomer that has yet to hear who they are
	}
	others := slices.DeleteFunc(voters, func(s raftstate.Server) bool { return s.ID == m.id() })
	ids := idsOf(others)
	m.clock.Update(ids)
	// A move is recorded only in an epoch, and opening one may need the time of the member that moved.
	for _, s := range others {
		if heard := m.raft.HeardAddress(s.ID); heard != "" && heard != s.Address {
			others = append(others, raftstate.Server{ID: s.ID, Address: heard})
		}
	}
	for a := range poll(ctx, m, others, peerTimeout, api.PingPath, m.ping, pingRequest{}) {
		// A slow answer, as across a pause of this process, says little about when the clock was read.
		if a.err == nil && a.took < peerTimeout {
			m.clock.Hear(a.from.ID, a.out.Clock, a.asked, a.asked.Add(a.took))
			m.clock.Update(ids)
		}
		if enough() {
			return
		}
	}
}
