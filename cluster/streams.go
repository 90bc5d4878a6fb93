package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// peerReplays are kept apart from readers' slots, so that readers can never starve a catch-up.
const peerReplays = 128

type addressKey struct{}

// callerAddress is where the stream that ctx belongs to comes from.
func callerAddress(ctx context.Context) string {
	address, _ := ctx.Value(addressKey{}).(string)
	return address
}

// stream upgrades a request to frames. If serve fails, its error is the last frame.
func stream(serve func(context.Context, *transport.Conn) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := transport.Upgrade(w, r)
		if err != nil {
			return
		}
		defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
		admission.MeterFrames(conn, r)
		if err := serve(context.WithValue(r.Context(), addressKey{}, r.RemoteAddr), conn); err != nil {
			wire.Refuse(conn, err)
		} else {
			conn.Finish()
		}
	})
}

func (m *member) serveRaft(w http.ResponseWriter, r *http.Request) {
	if err := m.checkIntroduction(r); err != nil {
		transport.WriteError(w, err)
		return
	}
	if conn, err := transport.Upgrade(w, r); err == nil {
		lend(r.Context(), conn.Raw(), m.raft.Accept)
	}
}

func (m *member) serveFollower(ctx context.Context, conn *transport.Conn) error {
	open, err := wire.Accept[wire.FollowOpen](conn)
	if err != nil {
		return err
	}
	// The follower may have applied the epoch before this member has finished opening it.
	if _, _, err := m.findLeader(ctx); err != nil {
		return err
	}
	return m.plane.ServeFollower(ctx, conn, open)
}

func (m *member) servePublisher(ctx context.Context, conn *transport.Conn) error {
	open, err := wire.Accept[wire.PublishOpen](conn)
	if err != nil {
		return err
	}
	e, leader, err := m.findLeader(ctx)
	if err != nil {
		return err
	}
	if e == nil {
		return fault.New(fault.Unavailable, "%s does not lead; %s does", m.config.Name, leader.Member.Name())
	}
	if _, err = e.usable(ctx, open.Recording); err == nil {
		var s *plane.Replica
		if s, err = m.plane.Replica(open.Recording); err == nil {
			leave := m.enterProducer(ctx, open)
			err = s.Publish(ctx, conn, open)
			leave()
		}
	}
	if open.Tag != 0 && open.Recording > m.store.Applied().LastRecording {
		err = catalog.ErrUndone(open.Recording)
	}
	// A deposed leader's catalog is stale, and must not turn a producer away for good.
	if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Code != fault.Unavailable {
		if _, unconfirmed := e.confirm(ctx); unconfirmed != nil {
			return unconfirmed
		}
	}
	return err
}

// errReplayStopped is final, so the reader does not carry on at another member.
var errReplayStopped = fault.New(fault.Stopped, "the replay was stopped")

func (m *member) serveReader(ctx context.Context, conn *transport.Conn) error {
	return m.serveReplay(ctx, conn, m.readerSlots, admission.Host(callerAddress(ctx)), func(ctx context.Context, o openReplay) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		reader := &servedReader{stop: func() { cancel(errReplayStopped) }}
		leave := m.enterReader(ctx, o.want, reader)
		defer leave()
		// A stopped reader that has stalled gives its slot back now, and hears why when it wakes.
		defer context.AfterFunc(ctx, func() {
			leave()
			o.release()
		})()
		err := o.stream.Replay(ctx, conn, o.want, o.verify, &reader.sent)
		if err != nil && errors.Is(context.Cause(ctx), errReplayStopped) {
			return errReplayStopped
		}
		return err
	})
}

func (m *member) servePeerReader(ctx context.Context, conn *transport.Conn) error {
	// Counted as one host, the members get no reserve.
	return m.serveReplay(ctx, conn, m.peerReplaySlots, "members", func(ctx context.Context, o openReplay) error {
		return o.stream.ReplayToMember(ctx, conn, o.want, o.verify)
	})
}

// openReplay is a replay that has been accepted.
type openReplay struct {
	stream  *plane.Replica
	want    api.ReplayRange
	verify  bool
	release func() // gives its slot back early
}

func (m *member) serveReplay(ctx context.Context, conn *transport.Conn, slots *admission.Slots, host string, send func(context.Context, openReplay) error) error {
	open, err := wire.Accept[wire.ReplayOpen](conn)
	if err != nil {
		return err
	}
	release, ok := slots.Take(host)
	if !ok {
		return fault.New(fault.Limit, "%s is serving %d replays, which is its limit; close one or raise max_replays", m.config.Name, slots.Limit())
	}
	defer release()
	plan, s, err := m.prepareReplay(ctx, open)
	if err != nil {
		return err
	}
	if err := wire.Send(conn, wire.Opened, wire.ReplayOpened{Range: plan}); err != nil {
		return err
	}

	// A reader says nothing more, so whatever ends this read ends the replay.
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _, _ = conn.Read()
	}()
	err = send(ctx, openReplay{s, plan.ReplayRange, open.Verify, release})
	_ = conn.SetReadDeadline(time.Now())
	<-ctx.Done()
	return err
}

func (m *member) prepareReplay(ctx context.Context, open wire.ReplayOpen) (plan api.ReplayPlan, s *plane.Replica, err error) {
	switch {
	case open.Query != nil:
		plan, err = m.resolveQuery(ctx, *open.Query)
	case open.Resume != nil:
		plan.ReplayRange = *open.Resume
	default:
		err = fault.New(fault.Invalid, "a replay needs a query, or a range to resume")
	}
	if err != nil {
		return plan, nil, err
	}
	c, err := m.awaitHistoryOf(ctx, plan.ReplayRange)
	if err != nil {
		return plan, nil, err
	}
	r, err := c.Recording(plan.Recording)
	switch {
	case c.Deleted(plan.Recording):
		return plan, nil, fault.New(fault.Purged, "recording %d was purged during the replay", plan.Recording)
	case err != nil && plan.Tag != 0:
		return plan, nil, catalog.ErrUndone(plan.Recording)
	case err == nil:
		err = r.CheckTag(plan.Tag)
	}
	if err == nil {
		s, err = m.plane.Replica(plan.Recording)
	}
	return plan, s, err
}

// awaitHistoryOf returns a catalog that is new enough to judge a range. A member that had not heard
// of the reader's span would take it for a history that is gone.
func (m *member) awaitHistoryOf(ctx context.Context, want api.ReplayRange) (*catalog.Catalog, error) {
	const lagsAtMost = 100 * time.Millisecond
	entry := max(want.AsOf, want.Taken)
	knowsOfIt := func() bool {
		c := m.plane.Reconciled()
		return c != nil && c.Index >= entry && c.NewestSpan() >= want.From.Span
	}
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	briefly, cancel := context.WithTimeout(ctx, lagsAtMost)
	defer cancel()
	if m.plane.Changed.Await(briefly, knowsOfIt) == nil {
		return m.plane.Reconciled(), nil
	}
	// Either this member lags, or the cluster has gone back to before the range. The leader knows which.
	newest, err := askLeader[catalog.Index](ctx, m, api.IndexPath, api.None{})
	if err != nil {
		return nil, err
	}
	c, err := m.plane.Await(ctx, newest)
	if err == nil && c.Index < entry {
		err = errRangeUndone(c, want)
	}
	return c, err
}

// errRangeUndone says, if it can, how much of the reader's history still stands.
func errRangeUndone(c *catalog.Catalog, want api.ReplayRange) error {
	r, err := c.Recording(want.Recording)
	if err != nil || r.CheckTag(want.Tag) != nil {
		return catalog.ErrUndone(want.Recording)
	}
	return cmp.Or(r.CheckCursor(want.From), error(fault.New(fault.Lost,
		"the cluster has gone back, as to a backup, since this replay of recording %d began; go on from position %d",
		r.ID, want.From.Position).At(want.From.Position)))
}
