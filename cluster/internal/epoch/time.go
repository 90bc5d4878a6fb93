package epoch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// NoAgreedTime is what is wrong with a leader whose clock has no majority behind it.
const NoAgreedTime = "cannot lead until a majority agrees on the time; set the clocks, or start the other members"

// KeepTime has this member follow the voters' clocks until it stops, so that it has the time at once
// if it comes to lead.
func (l *Leadership) KeepTime() {
	ctx := l.Self.Life.Context()
	for ctx.Err() == nil {
		changed := l.Raft.Changed()
		l.readClocks(ctx, func() bool { return false })
		if l.Clock.Known() {
			changed = nil // only a member without the time needs to ask as soon as it hears of others
		}
		select {
		case <-changed:
		case <-time.After(grid.Until(time.Second)):
		case <-ctx.Done():
		}
	}
}

// awaitTime reports whether there is an agreed time before ctx ends. Nothing may be stamped without one.
func (l *Leadership) awaitTime(ctx context.Context) bool {
	warning := time.AfterFunc(LeaderWait, func() { l.Log.Warn().Msg(NoAgreedTime) })
	defer warning.Stop()
	for !l.Clock.Known() {
		l.readClocks(ctx, l.Clock.Known)
		if !l.Clock.Known() && !wait.Sleep(ctx, 20*time.Millisecond) {
			return false
		}
	}
	return true
}

// readClocks asks the other voters for the time, until all have answered or it is enough.
func (l *Leadership) readClocks(ctx context.Context, enough func() bool) {
	voters := l.Raft.Servers().Voters()
	if len(voters) == 0 {
		return // a newcomer that has yet to hear who they are
	}
	others := voters.Without(l.Self.ID())
	othersIDs := others.IDs()
	l.Clock.Update(othersIDs)

	// A move is recorded only in an epoch, and opening one may need the time of the member that moved.
	asked := slices.Clone(others)
	for _, other := range others {
		heard := l.Raft.HeardAddress(other.ID)
		if heard != "" && heard != other.Address {
			asked = append(asked, raftstate.Server{ID: other.ID, Address: heard})
		}
	}
	l.reach.noteQuestion(othersIDs)
	for reply := range l.Calls.Ping.Poll(ctx, asked, peer.Timeout, api.Ping{From: l.Self.ID()}) {
		if reply.Err == nil || errors.Is(reply.Err, fault.Unavailable) {
			l.callers.noteAnswer(reply.From.ID)
			l.reach.noteAnswer(reply.From.ID)
		}
		// Raft cannot tell a leader that it was deposed while a hung write holds up its main loop.
		if e := l.Current(); e != nil && reply.Out.Term > e.Term {
			e.challenged.Store(true)
			e.End("another member is in a later term")
		}
		// A slow answer, as across a pause of this process, says little about when the clock was read.
		if reply.Err == nil && reply.Took < peer.Timeout {
			l.Clock.Hear(reply.From.ID, reply.Out.Clock, reply.Asked, reply.Asked.Add(reply.Took))
			l.Clock.Update(othersIDs)
		}
		if enough() {
			return
		}
	}
}
