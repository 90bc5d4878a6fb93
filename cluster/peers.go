package cluster

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// peerTimeout is how long a member may be silent before it counts as down.
const peerTimeout = time.Second

func (m *member) target(s raftstate.Server) transport.Target {
	return transport.Target{Address: s.Address, Identity: transport.Identity{Cluster: m.self().Cluster, Member: s.ID}}
}

func (m *member) greet(ctx context.Context, to transport.Target) (api.Hello, error) {
	return transport.Call[api.Hello](ctx, m.dialer, to, http.MethodGet, api.HelloPath, api.None{})
}

func (m *member) server(id catalog.MemberID) (raftstate.Server, bool) {
	return find(m.raft.Servers(), func(s raftstate.Server) bool { return s.ID == id })
}

func find[T any](list []T, matches func(T) bool) (found T, ok bool) {
	if at := slices.IndexFunc(list, matches); at >= 0 {
		return list[at], true
	}
	return found, false
}

func (m *member) voters() []raftstate.Server {
	return slices.DeleteFunc(slices.Clone(m.raft.Servers()), func(s raftstate.Server) bool { return !s.Voter })
}

func idsOf(servers []raftstate.Server) []catalog.MemberID {
	ids := make([]catalog.MemberID, len(servers))
	for i, s := range servers {
		ids[i] = s.ID
	}
	slices.Sort(ids)
	return ids
}

// sources lists the other members as sources of history: followers first, to spare the leader, then
// those who are new or on their way out.
func (m *member) sources() []transport.Target {
	// Just after a start, the follow stream is up before Raft has heard from the leader.
	c := m.store.Applied()
	leader, change := cmp.Or(m.raft.State().Leader.ID, c.Epoch.Leader), c.Change
	var followers, leading, doubtful []transport.Target
	for _, s := range m.raft.Servers() {
		switch {
		case s.ID == m.id():
		case s.ID == leader:
			leading = append(leading, m.target(s))
		case !s.Voter || change != nil && change.Remove == s.ID:
			doubtful = append(doubtful, m.target(s))
		default:
			followers = append(followers, m.target(s))
		}
	}
	return slices.Concat(followers, doubtful, leading)
}

// answer is one member's reply to a question put to several.
type answer[Out any] struct {
	from  raftstate.Server
	out   Out
	err   error
	asked time.Time
	took  time.Duration
}

// ask puts a question to the members at once, and returns a channel with room for every answer.
// This member answers through serve, which is also what the path leads to on the others.
func ask[In, Out any](ctx context.Context, m *member, members []raftstate.Server, path string, serve func(context.Context, In) (Out, error), in In) <-chan answer[Out] {
	answers := make(chan answer[Out], len(members))
	for _, s := range members {
		m.workers.Go(func() {
			a := answer[Out]{from: s, asked: time.Now()}
			if s.ID == m.id() {
				a.out, a.err = serve(ctx, in)
			} else {
				a.out, a.err = transport.Call[Out](ctx, m.dialer, m.target(s), http.MethodPost, path, in)
			}
			a.took = time.Since(a.asked)
			answers <- a
		})
	}
	return answers
}

// poll is ask as a sequence of the answers that come within the limit. Questions that are still open
// when the caller has heard enough run their course, which keeps their connections usable.
func poll[In, Out any](ctx context.Context, m *member, members []raftstate.Server, limit time.Duration, path string, serve func(context.Context, In) (Out, error), in In) iter.Seq[answer[Out]] {
	return func(yield func(answer[Out]) bool) {
		asking, cancel := context.WithTimeout(m.ctx, limit)
		time.AfterFunc(limit, cancel)
		answers := ask(asking, m, members, path, serve, in)
		for range members {
			select {
			case a := <-answers:
				if !yield(a) {
					return
				}
			case <-asking.Done():
				return
			case <-ctx.Done():
				return
			}
		}
	}
}

// pollCutShort tells when a poll's missing answers say nothing about the members that owe them.
func (m *member) pollCutShort(ctx context.Context) error {
	if cause := cmp.Or(context.Cause(m.ctx), context.Cause(ctx)); cause != nil {
		return fault.New(fault.Unavailable, "%s stopped waiting for the members' answers (%v); try again", m.config.Name, cause)
	}
	return nil
}

// askLeader puts a request to the leader, which may be this member.
func askLeader[Out, In any](ctx context.Context, m *member, path string, in In) (out Out, err error) {
	e, leader, err := m.findLeader(ctx)
	if err != nil {
		return out, err
	}
	if e != nil {
		leader = m.target(raftstate.Server{ID: m.id(), Address: m.address})
	}
	ctx, cancel := m.whileLedBy(ctx, leader.Member)
	defer cancel()
	if out, err = transport.Call[Out](ctx, m.dialer, leader, http.MethodPost, path, in); err != nil {
		return out, fault.From(err, fault.Unavailable)
	}
	return out, nil
}

// whileLedBy returns a context that ends when another member is seen to lead.
func (m *member) whileLedBy(ctx context.Context, leader catalog.MemberID) (context.Context, context.CancelFunc) {
	return m.while(ctx, func(state raftstate.State) bool { return state.Leader.ID == leader || state.Leader.ID == "" })
}

// while returns a context that ends when Raft's state no longer satisfies holds.
func (m *member) while(ctx context.Context, holds func(raftstate.State) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for changed := m.raft.Changed(); holds(m.raft.State()); changed = m.raft.Changed() {
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}
