package aeron

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

var signalOfEvent = map[catalog.EventKind]control.SignalKind{
	catalog.EventStarted:  control.SignalStart,
	catalog.EventExtended: control.SignalExtend,
	catalog.EventStopped:  control.SignalStop,
}

// relaySignals tells this member's sessions what comes of their starts and extends. It learns that from the
// catalog, since another member may be the one that receives the stream.
func (d *Door) relaySignals(ctx context.Context, seen *catalog.Catalog) {
	for {
		now, err := d.service.AwaitCatalog(ctx, ownCaller, seen.Index)
		if err != nil {
			return
		}
		events, complete := now.EventsAfter(seen.LastEvent)
		if !complete {
			d.reportMissedSignals()
		}
		for _, event := range events {
			if event.Aeron != nil {
				d.relaySignal(event)
			}
		}
		seen = now
	}
}

func (d *Door) relaySignal(event *catalog.Event) {
	news := event.Aeron
	s := d.sessions.find(control.SessionID(news.Asker.ControlSession))
	if s == nil {
		return
	}
	correlation := control.CorrelationID(news.Asker.Correlation)
	if kind, isSignal := signalOfEvent[event.Kind]; isSignal {
		s.post(&control.Signal{
			Session: s.id, Correlation: correlation, Kind: kind,
			Recording: int64(event.Recording), Subscription: int64(news.Subscription), Position: news.Position,
		})
	} else if event.Kind == catalog.EventAeronError {
		s.postFailure(correlation, &control.Error{Code: news.Code, Text: event.Detail})
	}
}

// reportMissedSignals is for a member that was cut off for longer than the catalog remembers events.
func (d *Door) reportMissedSignals() {
	for _, s := range d.sessions.all() {
		if last := s.recording.Load(); last != control.Null {
			s.postFailure(control.CorrelationID(last), control.Errorf(control.Generic,
				"this member fell behind its cluster, so signals and errors may have been missed; "+
					"list the recordings to see how they are"))
		}
	}
}
