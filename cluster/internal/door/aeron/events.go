package aeron

import (
	"context"
	"net/netip"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// eventsEvery is how often subscribers hear of progress.
	eventsEvery = 20 * time.Millisecond
	// eventsTerm leaves a subscriber room for the progress of every recording at once.
	eventsTerm = 1 << 20
	// subscriberGrace is how long a subscriber that has announced itself may take to join.
	subscriberGrace = time.Second
)

// eventStream publishes the start, progress and stop of every Aeron recording in the cluster, by dynamic MDC.
// It is best effort, and does nothing while nobody subscribes. A subscriber shows no credential, so a channel that
// is hidden from any Aeron token is left out.
type eventStream struct {
	service     *service.Service
	credentials *access.Credentials
	sender      *udp.Sender
	// announced rings when a subscriber makes itself known.
	announced wait.Bell

	seen     catalog.EventNumber
	reported map[catalog.RecordingID]catalog.BytePosition
	buffer   []byte
}

func (d *Door) newEventStream() (*eventStream, error) {
	e := &eventStream{service: d.service, credentials: d.config.Credentials, announced: wait.NewBell()}
	var err error
	e.sender, err = d.events.Socket.Send(udp.SenderConfig{
		Stream: frame.Stream{
			SessionID: catalog.SessionID(udp.RandomID()), StreamID: catalog.StreamID(control.EventStream),
		},
		Geometry:   catalog.Geometry{TermLength: eventsTerm, MTU: defaultMTU, InitialTermID: udp.RandomID()},
		Mode:       udp.Dynamic,
		BestEffort: true,
		Admit: func(netip.AddrPort) bool {
			e.announced.Ring()
			return true // the socket hears only aeron_allow
		},
	})
	return e, err
}

func (e *eventStream) run(ctx context.Context) {
	defer e.sender.Revoke()
	for e.announced.Wait(ctx, 0) {
		e.seen = e.service.Store.Applied().LastEvent
		e.reported = map[catalog.RecordingID]catalog.BytePosition{}
		graceEnds := time.Now().Add(subscriberGrace)
		for (e.sender.HasReceivers() || time.Now().Before(graceEnds)) && wait.Tick(ctx, eventsEvery) {
			e.publish()
		}
	}
}

func (e *eventStream) publish() {
	c, progress, err := e.service.AeronProgress(ownCaller)
	if err != nil {
		return
	}
	events, _ := c.EventsAfter(e.seen) // a subscriber may miss some anyway
	e.seen = c.LastEvent
	for _, event := range events {
		if event.Aeron != nil && e.isPublic(c, event.Recording) {
			e.publishChange(c, event)
		}
	}
	for _, at := range progress {
		if at.Position > max(e.reported[at.Recording], at.Joined) && e.isPublic(c, at.Recording) {
			e.reported[at.Recording] = at.Position
			e.offer(&control.Progress{Recording: int64(at.Recording), Start: at.Joined, Position: at.Position})
		}
	}
}

func (e *eventStream) isPublic(c *catalog.Catalog, id catalog.RecordingID) bool {
	return e.credentials.AllSee(access.AeronDoor, c, id)
}

func (e *eventStream) publishChange(c *catalog.Catalog, event *catalog.Event) {
	id, news := int64(event.Recording), event.Aeron
	switch event.Kind {
	case catalog.EventStarted, catalog.EventExtended:
		r, err := c.Recording(event.Recording)
		if err != nil || r.Aeron == nil { // it has been purged since
			return
		}
		e.offer(&control.Started{
			Recording: id, Start: news.Joined, StreamSession: int32(r.Aeron.Session), Stream: int32(r.Stream),
			OriginalChannel: r.Aeron.OriginalChannel, SourceIdentity: r.Aeron.Source,
		})
	case catalog.EventStopped:
		delete(e.reported, event.Recording)
		e.offer(&control.Stopped{Recording: id, Start: news.Joined, Position: news.Position})
	}
}

func (e *eventStream) offer(event control.Message) {
	e.buffer = control.Append(e.buffer[:0], event)
	_ = e.sender.Offer(e.buffer) // nothing waits for a subscriber
}
