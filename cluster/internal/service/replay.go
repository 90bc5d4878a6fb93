package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// errReplayStopped is final, so the reader does not carry on at another member.
var errReplayStopped = fault.New(fault.Stopped, "the replay was stopped")

// Replay serves a reader's stream until its range is sent or the reader goes. Any member serves one.
func (s *Service) Replay(ctx context.Context, caller Caller, conn *transport.Conn, open wire.ReplayOpen) error {
	if err := s.permitReplay(ctx, caller, &open); err != nil {
		return err
	}
	release, err := s.takeSlot(s.Readers, admission.Host(caller.Address))
	if err != nil {
		return err
	}
	defer release()

	send := func(ctx context.Context, want api.ReplayRange) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		reader := &servedReader{stop: func() { cancel(errReplayStopped) }}
		leave := s.enterReader(caller, want, reader)
		defer leave()
		// A stopped reader that has stalled gives its slot back now, and hears why when it wakes.
		stopWatching := context.AfterFunc(ctx, func() {
			leave()
			release()
		})
		defer stopWatching()

		days := &daysReplay{service: s, caller: caller, conn: conn, open: open, reader: reader, rest: want}
		err := days.run(ctx)
		if err != nil && errors.Is(context.Cause(ctx), errReplayStopped) {
			return errReplayStopped
		}
		return err
	}
	return s.serveReplay(ctx, conn, open, send)
}

// ReplayToMember is Replay for a member that is catching up, which also gets what is not committed.
func (s *Service) ReplayToMember(ctx context.Context, caller Caller, conn *transport.Conn, open wire.ReplayOpen) error {
	if err := caller.Needs(access.Member); err != nil {
		return err
	}
	// Counted as one host, the members get no reserve beyond the limit.
	release, err := s.takeSlot(s.PeerReaders, "members")
	if err != nil {
		return err
	}
	defer release()
	if open.Resume != nil {
		open.Resume.OneDay = true // a member copies each day by itself
	}
	send := func(ctx context.Context, want api.ReplayRange) error {
		replica, err := s.Plane.Replica(want.Recording)
		if err != nil {
			return err
		}
		defer replica.Release()
		return replica.ReplayToMember(ctx, conn, want, open.Verify)
	}
	return s.serveReplay(ctx, conn, open, send)
}

// Lead serves a follower's stream of live batches, for as long as this member's epoch lasts.
func (s *Service) Lead(ctx context.Context, caller Caller, conn *transport.Conn, open wire.FollowOpen) error {
	if err := caller.Needs(access.Member); err != nil {
		return err
	}
	// The follower may have applied the epoch before this member has finished opening it.
	if _, _, err := s.Leadership.Find(ctx); err != nil {
		return err
	}
	return s.Plane.ServeFollower(ctx, conn, open)
}

func (s *Service) takeSlot(slots *admission.Slots, host string) (release func(), err error) {
	release, taken := slots.Take(host)
	if !taken {
		return nil, fault.New(fault.Limit,
			"%s is serving %d replays, which is its limit; close one or raise max_replays", s.Self.Name, slots.Limit())
	}
	return release, nil
}

// serveReplay accepts a replay, and calls send with a context that also ends when the reader hangs up.
func (s *Service) serveReplay(
	ctx context.Context, conn *transport.Conn, open wire.ReplayOpen,
	send func(context.Context, api.ReplayRange) error,
) error {
	plan, err := s.planOf(ctx, open)
	if err == nil {
		err = s.checkCanServe(ctx, plan.ReplayRange)
	}
	if err != nil {
		return s.explainLag(open, err)
	}
	if err := wire.Send(conn, wire.Opened, wire.ReplayOpened{Range: plan}); err != nil {
		return err
	}

	// A reader says nothing more, so whatever ends this read ends the replay.
	ctx, cancel := context.WithCancel(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		defer cancel()
		_, _, _ = conn.Read()
	})
	err = send(ctx, plan.ReplayRange)
	// The door reads the connection as it closes it, and only one goroutine may.
	_ = conn.SetReadDeadline(time.Now())
	reading.Wait()
	return err
}

// explainLag keeps a standby from telling a reader who comes from the source that its history is gone, when it has only
// yet to be copied.
func (s *Service) explainLag(open wire.ReplayOpen, err error) error {
	refusal, refused := errors.AsType[*fault.Error](err)
	if !refused || s.Store.Applied().Site.Role != catalog.SiteStandby {
		return err
	}
	hasReadThere := open.Query != nil && open.Query.From != nil && open.Query.From.Span != 0
	isAhead := hasReadThere && refusal.Code == fault.OutOfRange && refusal.Position != nil &&
		*refusal.Position < open.Query.From.Position
	if !isAhead && refusal.Reason != catalog.ReasonUnheardOf {
		return err
	}
	return fault.New(fault.Unavailable,
		"this standby does not have the messages before the reader's cursor, or not yet; wait, or read from its source")
}

// checkCanServe refuses a replay before it is accepted, while the reader can still try another member at once.
func (s *Service) checkCanServe(ctx context.Context, want api.ReplayRange) error {
	day, err := s.Resolver.DayToRead(ctx, want)
	if err != nil {
		return err
	}
	replica, err := s.Plane.Replica(day.ID)
	if err != nil {
		return err
	}
	replica.Release()
	return nil
}

func (s *Service) planOf(ctx context.Context, open wire.ReplayOpen) (api.ReplayPlan, error) {
	switch {
	case open.Query != nil:
		plan, err := s.Resolver.Resolve(ctx, *open.Query)
		plan.OneDay = plan.OneDay && open.Days
		return plan, err
	case open.Resume != nil:
		return api.ReplayPlan{ReplayRange: *open.Resume}, nil
	}
	return api.ReplayPlan{}, fault.New(fault.Invalid, "a replay needs a query, or a range to resume")
}

// OpenReader is Replay for a caller that cannot go on at another member by itself. The reader does that
// for it, and the caller must close it. Any member answers.
func (s *Service) OpenReader(
	ctx context.Context, caller Caller, name client.Name, options client.ReplayOptions,
) (*client.Reader, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	reader, err := s.Own.ReplayName(peer.OnBehalfOf(ctx, caller.Caller), name, options)
	if err != nil {
		return nil, fault.From(err, fault.Unavailable)
	}
	return reader, nil
}
