package epoch

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// drainLimit is how long a leader that is leaving waits for its last appends to commit.
	drainLimit = 200 * time.Millisecond
	// HandoverLimit is how long Raft may take to move leadership, and the new leader to take over.
	HandoverLimit = 3 * time.Second
)

// AnswerExpectLeadership lets a leader that is about to hand over know that this member is willing.
func (l *Leadership) AnswerExpectLeadership(context.Context, api.None) (api.None, error) {
	if l.Self.Stopping() {
		return api.None{}, peer.ErrStopping
	}
	if why := l.SlowDisk(); why != "" {
		return api.None{}, fault.New(fault.Unavailable, "it has a slow disk: %s", why)
	}
	l.handedAt.Store(new(time.Now()))
	return api.None{}, nil
}

func (l *Leadership) wasHandedOver() bool {
	handedAt := l.handedAt.Load()
	return handedAt != nil && time.Since(*handedAt) < handedOverFor
}

// HandOver gives leadership to another voter. Once that one has agreed, appends cease, and the epoch
// ends whether Raft then moves or not.
func (e *Epoch) HandOver(ctx context.Context, to raftstate.Server) error {
	asking, cancel := context.WithTimeout(ctx, peer.Timeout)
	defer cancel()
	if _, err := e.calls.ExpectLeadership.Ask(asking, to, api.None{}); err != nil {
		return fault.New(fault.Conflict, "%s cannot take over (%v); name another member, or none", to.ID.Name(), err)
	}
	e.log.Info().Str("to", to.ID.Name()).Msg("handing leadership over")
	defer e.End("leadership was handed over")
	e.drain(ctx)

	// The caller's context ends as soon as this member stops leading, which is before the other one leads.
	transferring, cancel := context.WithTimeout(e.self.Life.Context(), HandoverLimit)
	defer cancel()
	return e.raft.Transfer(transferring, to)
}

func (e *Epoch) drain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	e.plane.Drain(ctx)
}

// Successor asks the other voters how they are. It returns the preferred one if that is well, and otherwise the
// one that rules.Successor picks.
func (e *Epoch) Successor(ctx context.Context) (raftstate.Server, error) {
	c := e.plane.Reconciled()
	heirs := rules.Heirs(e.Voters, e.self.ID(), c.Change)
	if favourite, found := rules.Favourite(c.Preferred, heirs); found && e.isWell(ctx, favourite, favouriteGrace) {
		return favourite, nil
	}
	reports := rules.Reports{}
	var best catalog.MemberID
	for reply := range e.calls.Report.Poll(ctx, heirs, peer.Timeout, api.AskReport{}) {
		if reply.Err != nil {
			continue
		}
		reports[reply.From.ID] = reply.Out
		var current bool
		best, current = rules.Successor(reports)
		if current {
			break // no later answer could be better
		}
	}
	if successor, found := heirs.Find(best); found {
		return successor, nil
	}
	if err := e.self.CutShort(ctx); err != nil {
		return raftstate.Server{}, err
	}
	return raftstate.Server{}, fault.New(fault.Conflict,
		"no other voter is up with a sound disk that has room, so %s goes on leading", e.self.Name)
}

// HandOverToBest is HandOver to the Successor.
func (e *Epoch) HandOverToBest(ctx context.Context) error {
	successor, err := e.Successor(ctx)
	if err != nil {
		return err
	}
	return e.HandOver(ctx, successor)
}

// StepDown hands leadership over before an orderly stop. It stays until the new leader has started
// its spans, since this member's tail may be the one that it needs.
func (l *Leadership) StepDown() {
	if !l.Raft.State().Leading {
		return
	}
	ctx, cancel := context.WithTimeout(l.Self.Life.Context(), HandoverLimit)
	defer cancel()
	e, _, _ := l.Find(ctx)
	if e == nil {
		return
	}
	if err := e.HandOverToBest(ctx); err != nil {
		l.Log.Debug().Err(err).Msg("stopping without a successor")
		e.drain(ctx)
		return
	}
	ctx, cancel = context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = l.Plane.Changed.Await(ctx, func() bool {
		c := l.Plane.Reconciled()
		return c.Epoch.Number > e.Number && len(rules.Fenced(c)) == 0
	})
}
