package service

import (
	"cmp"
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// Each method begins in one of three ways:
//
//   - One that touches a channel asks permit.
//   - One that lists asks Caller.NeedsSomewhere, and leaves out what the caller does not see.
//   - One that operates the cluster asks Caller.Needs, which refuses every scoped caller.

// target is what a request touches.
type target struct {
	roleOf func(access.Caller, *catalog.Catalog) access.Role
	// missing is the error for a caller from whom it is hidden. It must not depend on whether the thing exists.
	missing func() error
}

// nothing is the catalog in which a hidden thing is looked up, so that the error is that for an absent one.
var nothing = &catalog.Catalog{}

// onRecording is a recording, with its holds, producers and consumers.
func onRecording(id catalog.RecordingID) target {
	return target{
		roleOf: func(caller access.Caller, c *catalog.Catalog) access.Role { return caller.RoleOnRecording(c, id) },
		missing: func() error {
			_, err := nothing.Recording(id)
			return err
		},
	}
}

// onCarriedOn is the chain in which a producer or a reader goes on. Its own day may have been purged meanwhile, and
// then the tag says which chain that is.
func onCarriedOn(id catalog.RecordingID, tag batch.Tag) target {
	named := onRecording(id)
	return target{
		roleOf: func(caller access.Caller, c *catalog.Catalog) access.Role {
			if newest, err := c.CarriedOn(id, tag); err == nil {
				return caller.RoleOn(c, newest.Channel)
			}
			return named.roleOf(caller, c)
		},
		missing: named.missing,
	}
}

// onChannel is a channel that the request takes to exist. The stream may be nil.
func onChannel(channel string, stream *catalog.StreamID) target {
	return target{
		roleOf: func(caller access.Caller, c *catalog.Catalog) access.Role { return caller.RoleOn(c, channel) },
		missing: func() error {
			_, err := nothing.Named(channel, stream)
			return err
		},
	}
}

// onNewChannel is a channel that the request would create if it did not exist.
func onNewChannel(channel string) target {
	return target{
		roleOf: onChannel(channel, nil).roleOf,
		missing: func() error {
			return fault.New(fault.Forbidden,
				"this credential does not cover the channel %.200q; use one of its channels, or another credential",
				channel)
		},
	}
}

// onEither is a recording or a channel. A request that names both needs the role on both, whichever then counts.
func onEither(id catalog.RecordingID, channel string, stream *catalog.StreamID) target {
	byID, byName := onRecording(id), onChannel(channel, stream)
	switch {
	case channel == "":
		return byID
	case id == 0:
		return byName
	}
	return target{
		roleOf: func(caller access.Caller, c *catalog.Catalog) access.Role {
			return min(byID.roleOf(caller, c), byName.roleOf(caller, c))
		},
		missing: byName.missing,
	}
}

// permit refuses a caller that lacks a role on the target. It works on any member, and costs a caller that is
// not scoped nothing.
func (s *Service) permit(ctx context.Context, caller Caller, role access.Role, on target) error {
	if err := caller.NeedsSomewhere(role); err != nil || !caller.Scoped() {
		return err
	}
	// Reading must go on without a leader. A change or a refusal waits for the newest catalog, since this
	// member may not have heard yet that the recording was started or renamed.
	if role == access.Read && on.judge(caller, s.Store.Applied(), role) == nil {
		return nil
	}
	index, err := epoch.AskLeader(ctx, s.Leadership, s.Calls.Index, api.None{})
	if err != nil {
		return fault.New(fault.Unavailable, "%v", err)
	}
	c, err := s.awaitApplied(ctx, func(c *catalog.Catalog) bool { return c.Index >= index })
	if err != nil {
		return fault.New(fault.Unavailable, "%s is behind the leader; try again", s.Self.Name)
	}
	return on.judge(caller, c, role)
}

func (t target) judge(caller Caller, c *catalog.Catalog, needed access.Role) error {
	switch has := t.roleOf(caller.Caller, c); {
	case has >= needed:
		return nil
	case has == access.Anyone:
		return t.missing()
	default:
		return fault.New(fault.Forbidden,
			"this needs the role %s, and %.64q has the role %s on that channel; use another credential",
			needed, caller.Name, has)
	}
}

// whilePermitted does work that lasts, such as serving a stream. It ends the work if the recording is renamed
// out of the caller's channels.
func (s *Service) whilePermitted(
	ctx context.Context, caller Caller, role access.Role, id catalog.RecordingID, work func(context.Context) error,
) error {
	if !caller.Scoped() {
		return work(ctx)
	}
	// The work may have moved on to a recording that the request did not name, so none of it may come first.
	if err := lostTo(caller, s.Store.Applied(), role, id); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	refusal := make(chan error, 1)
	go func() {
		refusal <- s.awaitRefusal(ctx, caller, role, id)
		cancel()
	}()
	err := work(ctx)
	cancel()
	return cmp.Or(<-refusal, err)
}

// awaitRefusal returns once the caller has lost a role on a recording, or else nil when ctx ends.
func (s *Service) awaitRefusal(ctx context.Context, caller Caller, role access.Role, id catalog.RecordingID) error {
	var refusal error
	_, _ = s.awaitCatalog(ctx, func(c *catalog.Catalog) bool {
		refusal = lostTo(caller, c, role, id)
		return refusal != nil
	})
	return refusal
}

// lostTo is nil for a recording that has been purged, since the work on it finds that out and says so.
func lostTo(caller Caller, c *catalog.Catalog, role access.Role, id catalog.RecordingID) error {
	if !c.Recordings.Contains(id) {
		return nil
	}
	return onRecording(id).judge(caller, c, role)
}

// ownRequestID gives each scoped caller ids of its own. Otherwise one team could use up another's, or
// learn from a refusal that another has used one.
func (c Caller) ownRequestID(id catalog.RequestID) catalog.RequestID {
	if !c.Scoped() {
		return id
	}
	return catalog.RequestID(c.Name) + "/" + id
}

// CheckScopeIsKept refuses a scoped caller while any member may be of a release that knows of no scopes. Such a
// member would take a request that this one passes on for one without limits. A door asks before it passes any on.
func (s *Service) CheckScopeIsKept(caller access.Caller) error {
	if !caller.Scoped() || s.Store.Applied().Format() >= catalog.Format2 {
		return nil
	}
	// It is no final refusal, since a member that has just joined has yet to learn the format.
	return fault.New(fault.Unavailable, "a credential that is limited to some channels needs cluster format 2, "+
		"and %s is at format 1; upgrade every member, and leave max_format unset", s.Self.Name)
}
