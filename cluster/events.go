package cluster

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const maxEventWait = time.Minute

// events keeps nothing for a subscriber: the catalog numbers its events, so any leader can go on
// from the last one that was seen.
func (e *epoch) events(r *http.Request, _ api.None) (out api.Events, err error) {
	query := r.URL.Query()
	number, err := strconv.ParseUint(cmp.Or(query.Get("after"), "0"), 10, 64)
	if err != nil {
		return out, fault.New(fault.Invalid, "after=%q is not an event's number", query.Get("after"))
	}
	wait, err := time.ParseDuration(cmp.Or(query.Get("wait"), "10s"))
	if err != nil || wait < 0 || wait > maxEventWait {
		return out, fault.New(fault.Invalid, "wait=%q is not a duration from 0s to %v", query.Get("wait"), maxEventWait)
	}
	after, c := catalog.EventNumber(number), e.plane.Reconciled()
	if c == nil || !query.Has("after") || after > c.LastEvent {
		if c, err = e.confirm(r.Context()); err != nil {
			return out, err
		}
	}
	switch {
	case !query.Has("after"):
		after, wait = c.LastEvent, 0
	case after > c.LastEvent:
		return out, fault.New(fault.OutOfRange, "there is no event %d; the newest is %d", after, c.LastEvent)
	}
	waiting, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	_ = e.plane.Changed.Await(waiting, func() bool { return e.plane.Reconciled().LastEvent > after })
	if e.ctx.Err() != nil {
		return out, errEpochEnded
	}
	c = e.plane.Reconciled()
	events, complete := c.EventsAfter(after)
	if !complete {
		return out, fault.New(fault.Purged, "the events after %d are forgotten up to %d; list the recordings to catch up, and subscribe afresh",
			after, c.LastEvent-catalog.EventNumber(len(events)))
	}
	out.Events, out.Last = []model.Event{}, c.LastEvent
	for _, event := range events {
		out.Events = append(out.Events, model.Event{
			Number: event.Number, Kind: event.Kind, Time: event.Time.Std().UTC(), Recording: event.Recording,
			Channel: event.Channel, Stream: event.Stream, Position: event.Position, Detail: event.Detail,
		})
	}
	if query.Get("progress") == "true" {
		out.Progress = e.progress(c)
	}
	return out, nil
}

// progress leaves out a recording that has changed since c, or its position could overtake an event.
func (e *epoch) progress(c *catalog.Catalog) (all []model.Event) {
	now := time.Now().UTC()
	for _, r := range c.Recordings {
		s, err := e.plane.Replica(r.ID)
		if err != nil {
			continue
		}
		if v := s.View(); v.Leading && v.Recording.LastSpan().ID == r.LastSpan().ID {
			all = append(all, model.Event{Kind: model.EventProgress, Time: now, Recording: r.ID, Channel: r.Channel, Stream: r.Stream, Position: v.Commit})
		}
	}
	return all
}
