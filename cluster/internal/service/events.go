package service

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// MaxEventWait bounds EventQuery.Wait.
const MaxEventWait = time.Minute

// EventQuery asks what has happened in the catalog.
type EventQuery struct {
	// After is the last event that the caller has seen. Without it, the answer only says which is the newest.
	After *catalog.EventNumber
	// Wait is how long to wait for there to be a later one.
	Wait time.Duration
	// Progress also asks for the commit position of each active recording.
	Progress bool
}

// Events keeps nothing for a subscriber. The catalog numbers its events, so any leader can go on from
// the last one that was seen.
func (s *Service) Events(ctx context.Context, caller Caller, query EventQuery) (api.Events, error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return api.Events{}, err
	}
	if query.Wait < 0 || query.Wait > MaxEventWait {
		return api.Events{}, fault.New(fault.Invalid,
			"wait=%q is not a duration from 0s to %v", query.Wait, MaxEventWait)
	}
	return lead(ctx, s, caller, func(ctx context.Context, e *epoch.Epoch) (api.Events, error) {
		after, err := s.awaitEvents(ctx, e, caller, query)
		if err != nil {
			return api.Events{}, err
		}
		c := s.Plane.Reconciled()
		events, complete := c.EventsAfter(after)
		if !complete {
			return api.Events{}, fault.New(fault.Purged,
				"the events after %d are forgotten up to %d; list the recordings to catch up, and subscribe afresh",
				after, c.LastEvent-catalog.EventNumber(len(events)))
		}
		out := api.Events{Events: []model.Event{}, Last: c.LastEvent}
		for _, event := range events {
			if caller.seesEvent(c, event) {
				out.Events = append(out.Events, describeEvent(event, caller.detailOf(c, event)))
			}
		}
		if query.Progress {
			out.Progress = s.progress(caller, c)
		}
		return out, nil
	})
}

// awaitEvents returns the event after which to answer, once the caller has a later one or the wait is over.
func (s *Service) awaitEvents(
	ctx context.Context, e *epoch.Epoch, caller Caller, query EventQuery,
) (catalog.EventNumber, error) {
	// Only a confirmed leader may say which event is the newest, or that there is none of some number.
	c := s.Plane.Reconciled()
	if c == nil || query.After == nil || *query.After > c.LastEvent {
		confirmed, err := e.Confirm(ctx)
		if err != nil {
			return 0, err
		}
		c = confirmed
	}
	if query.After == nil {
		return c.LastEvent, nil
	}
	after := *query.After
	if after > c.LastEvent {
		return 0, fault.New(fault.OutOfRange, "there is no event %d; the newest is %d", after, c.LastEvent)
	}

	waiting, cancel := context.WithTimeout(ctx, query.Wait)
	defer cancel()
	_ = s.Plane.Changed.Await(waiting, func() bool {
		c := s.Plane.Reconciled()
		events, complete := c.EventsAfter(after)
		if !complete || slices.ContainsFunc(events, func(event *catalog.Event) bool { return caller.seesEvent(c, event) }) {
			return true
		}
		after = max(after, c.LastEvent) // past those of other channels
		return false
	})
	if e.Ended() {
		return 0, epoch.ErrEnded
	}
	return after, nil
}

// seesEvent leaves a scoped caller no event about the cluster, which has no channel.
func (c Caller) seesEvent(in *catalog.Catalog, event *catalog.Event) bool {
	return !c.Scoped() || event.Channel != "" && c.Sees(in, event.Channel)
}

// detailOf leaves out a detail that names a channel or a recording which is hidden from the caller. An event from
// format 1 does not say which that is, and so has its detail only for those who see everything.
func (c Caller) detailOf(in *catalog.Catalog, event *catalog.Event) string {
	formerIsHidden := event.Kind == catalog.EventRenamed && !c.Sees(in, event.FormerChannel)
	otherIsHidden := event.Kind == catalog.EventMigrated && !c.SeesRecording(in, event.OtherRecording)
	if formerIsHidden || otherIsHidden {
		return ""
	}
	return event.Detail
}

func describeEvent(event *catalog.Event, detail string) model.Event {
	return model.Event{
		Number:    event.Number,
		Kind:      event.Kind,
		Time:      event.Time.Std().UTC(),
		Recording: event.Recording,
		Channel:   event.Channel,
		Stream:    event.Stream,
		Position:  event.Position,
		Detail:    detail,
	}
}

// progress leaves out a recording that has changed since c, or its position could overtake an event.
func (s *Service) progress(caller Caller, c *catalog.Catalog) (all []model.Event) {
	now := time.Now().UTC()
	for r := range c.Recordings.Active() {
		replica := s.Plane.Opened(r.ID)
		if replica == nil || !caller.Sees(c, r.Channel) {
			continue
		}
		view := replica.View()
		if !view.Leading || view.Recording.LastSpan().ID != r.LastSpan().ID {
			continue
		}
		all = append(all, model.Event{
			Kind: model.EventProgress, Time: now,
			Recording: r.ID, Channel: r.Channel, Stream: r.Stream, Position: view.Commit,
		})
	}
	return all
}
