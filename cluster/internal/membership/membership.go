// Package membership carries out joins, removals and replacements, raises the cluster's format once
// every member can read it, and keeps each member's entry in the catalog up to date.
package membership

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Membership is this member's part in changes of membership. Its exported fields are set before any
// method is called, and not changed afterwards.
type Membership struct {
	Self        *peer.Self
	Calls       *peer.Calls
	Seat        *bootstrap.Seat
	Leadership  *epoch.Leadership
	Raft        *consensus.Node
	Store       *store.Store
	Plane       *plane.Plane
	Credentials *access.Credentials
	IDs         ids.Source
	Log         zerolog.Logger

	// Work rings when Drive may have something new to do.
	Work wait.Bell

	// deciding is taken from when a decision about the members is made until it is committed.
	deciding wait.Turn
	waiting  atomic.Pointer[string] // what the change waits for, while this member leads
	pacer    pacer
}

// WaitingFor says what the change that this member is carrying out waits for, if anything.
func (m *Membership) WaitingFor() string {
	if waiting := m.waiting.Load(); waiting != nil {
		return *waiting
	}
	return ""
}

// begin lets judge see the members as they are, and commits the change that it returns, if any.
func (m *Membership) begin(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, judge func(rules.Members) (*catalog.Change, error),
) error {
	detached := m.Calls.GatherDetached(ctx, m.Raft.Servers(), m.Store.Applied())
	found, err := m.Calls.GatherReports(ctx, m.Raft.Servers(), m.Store.Applied().Index)
	if err != nil {
		return err
	}
	if !m.deciding.Take(ctx) {
		return m.Self.CutShort(ctx)
	}
	defer m.deciding.Release()

	c, err := e.Confirm(ctx)
	if err != nil {
		return err
	}
	if _, done, err := c.Repeated(mutation); done || err != nil {
		return err
	}
	change, err := judge(rules.Members{
		Catalog:  c,
		Seats:    m.Raft.Servers(),
		Reports:  found.Reports,
		Blocked:  e.Blocked(),
		Detached: detached,
	})
	if change == nil || err != nil {
		return err
	}

	m.Log.Info().Msg("membership change: " + rules.DescribeChange(change))
	mutation.BeginChange = change
	// The commit outlasts the caller's context. If it gave up early, Drive would be woken before the
	// change is in the catalog, find nothing to do, and go back to sleep.
	err = e.Commit(e.Context(), mutation)
	m.Work.Ring()
	return err
}

// AnswerJoin gives a newcomer a seat, or a seated member a new address.
func (m *Membership) AnswerJoin(ctx context.Context, e *epoch.Epoch, request api.Join) (api.None, error) {
	name := request.Member.Name()
	if err := cmp.Or(rules.CheckMemberName(name), peer.CheckAddress("advertise", request.Address)); err != nil {
		return api.None{}, err
	}
	if seat, seated := m.Raft.Servers().Find(request.Member); seated {
		return api.None{}, m.move(ctx, e, seat, request.Address)
	}
	judge := func(members rules.Members) (*catalog.Change, error) { return rules.JudgeJoin(members, request) }
	return api.None{}, m.begin(ctx, e, catalog.Mutation{Caller: name}, judge)
}

// move gives a seat a new address, unless its member still answers at the old one.
func (m *Membership) move(ctx context.Context, e *epoch.Epoch, seat raftstate.Server, to string) error {
	if seat.Address == to {
		return nil
	}
	if m.Self.AnswersElsewhere(ctx, seat, to) {
		return peer.ErrStillAnswers(seat)
	}
	if !m.deciding.Take(ctx) {
		return m.Self.CutShort(ctx)
	}
	defer m.deciding.Release()
	if now, _ := m.Raft.Servers().Find(seat.ID); now != seat {
		return epoch.ErrEnded
	}
	seat.Address = to
	defer e.End("a member has moved") // the epoch's voters have the old address
	return m.Raft.AddLearner(ctx, seat)
}

// Remove begins a member's removal, and returns that member.
func (m *Membership) Remove(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, name string,
) (raftstate.Server, error) {
	return m.beginDeparture(ctx, e, mutation, name, rules.JudgeRemoval)
}

// Replace is Remove, with a member that has joined already taking the seat.
func (m *Membership) Replace(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, name, heir string,
) (raftstate.Server, error) {
	judge := func(members rules.Members, leaving catalog.MemberID) (*catalog.Change, error) {
		return rules.JudgeReplacement(members, leaving, heir)
	}
	return m.beginDeparture(ctx, e, mutation, name, judge)
}

func (m *Membership) beginDeparture(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, name string,
	judge func(rules.Members, catalog.MemberID) (*catalog.Change, error),
) (raftstate.Server, error) {
	leaving, unknown := rules.Named(m.Raft.Servers(), name)
	// An unknown name is refused only here, since the retry of a removal that is complete must succeed.
	err := m.begin(ctx, e, mutation, func(members rules.Members) (*catalog.Change, error) {
		if unknown != nil {
			return nil, unknown
		}
		return judge(members, leaving.ID)
	})
	return leaving, err
}
