package epoch

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Find returns the epoch that this member leads, or else nil and the member that does lead. It waits
// a moment for there to be one.
func (l *Leadership) Find(ctx context.Context) (*Epoch, raftstate.Server, error) {
	timeout := time.After(LeaderWait)
	for {
		raftChanged := l.Raft.Changed()
		epochChanged := l.changed.Next()
		state := l.Raft.State()
		if e := l.Current(); e != nil && state.Leading && !e.Ended() {
			return e, raftstate.Server{}, nil
		}
		if state.Leader.ID != "" && state.Leader.ID != l.Self.ID() {
			return nil, state.Leader, nil
		}
		select {
		case <-raftChanged:
			continue
		case <-epochChanged:
			continue
		case <-ctx.Done():
		case <-timeout:
		}
		return nil, raftstate.Server{}, fault.New(fault.Unavailable, "%s knows of no leader", l.Self.Name)
	}
}

// WhileLedBy returns a context that ends when another member than this leader is seen to lead.
func (l *Leadership) WhileLedBy(ctx context.Context, leader catalog.MemberID) (context.Context, context.CancelFunc) {
	return l.while(ctx, func(state raftstate.State) bool {
		return state.Leader.ID == leader || state.Leader.ID == ""
	})
}

// ErrMovedOn refuses a request that only the leader can serve.
func (l *Leadership) ErrMovedOn() error {
	return fault.New(fault.Unavailable, "leadership has moved on from %s; try again", l.Self.Name)
}

// Within does some work in the epoch that this member leads, or fails if it leads none. The work's
// context also ends with the epoch. Only a confirmed leader may say that something does not exist.
func Within[Out any](ctx context.Context, l *Leadership, work func(context.Context, *Epoch) (Out, error)) (Out, error) {
	var none Out
	e, _, err := l.Find(ctx)
	if err != nil {
		return none, err
	}
	if e == nil {
		return none, l.ErrMovedOn()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stopWatching := context.AfterFunc(e.ctx, func() { cancel(ErrEnded) })
	defer stopWatching()

	out, err := work(ctx, e)
	// A deposed leader has not heard of the recordings and members that its successor has added.
	if errors.Is(err, fault.NotFound) {
		if _, unconfirmed := e.Confirm(ctx); unconfirmed != nil {
			return none, unconfirmed
		}
	}
	return out, err
}

// AsLeader makes the answer to a call that only the leader can answer.
func AsLeader[In, Out any](
	l *Leadership, answer func(context.Context, *Epoch, In) (Out, error),
) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		return Within(ctx, l, func(ctx context.Context, e *Epoch) (Out, error) { return answer(ctx, e, in) })
	}
}

// AskLeader makes a call to the leader, which may be this member. Every error has a code.
func AskLeader[In, Out any](ctx context.Context, l *Leadership, call *peer.Call[In, Out], in In) (out Out, err error) {
	e, leader, err := l.Find(ctx)
	if err != nil {
		return out, err
	}
	if e != nil {
		out, err = call.Answer(ctx, in)
	} else {
		ctx, cancel := l.WhileLedBy(ctx, leader.ID)
		defer cancel()
		out, err = call.Send(ctx, l.Self.Target(leader), in)
	}
	if errors.Is(err, fault.WrongTarget) {
		// Another process has the leader's address, as after a wipe. That is no refusal: there will be a new leader.
		return out, fault.New(fault.Unavailable, "%v", err)
	}
	if err != nil {
		return out, fault.From(err, fault.Unavailable)
	}
	return out, nil
}

// AnswerIndex tells a member how far the catalog has got, once a majority has confirmed this leader.
func AnswerIndex(ctx context.Context, e *Epoch, _ api.None) (catalog.Index, error) {
	c, err := e.Confirm(ctx)
	if err != nil {
		return 0, err
	}
	return c.Index, nil
}

// AwaitLeadersCatalog returns once this member has applied every change that was complete at the call.
func (l *Leadership) AwaitLeadersCatalog(ctx context.Context) error {
	if l.Raft.State().Leading {
		return l.Raft.Barrier(ctx)
	}
	index, err := AskLeader(ctx, l, l.Calls.Index, api.None{})
	if err != nil {
		return err
	}
	return l.Applied.Await(ctx, func() bool { return l.Store.Applied().Index >= index })
}
