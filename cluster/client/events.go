package client

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// EventOptions adjusts Events. The zero value gives the numbered events from now on.
type EventOptions struct {
	// After resumes after the event of that number. The cluster remembers the last 4,096.
	After *EventNumber
	// Progress, if set, is about how often each recording that has grown gives an EventProgress.
	Progress time.Duration
}

// Events is a subscription to a cluster's events. It is for one goroutine, and needs no closing.
type Events struct {
	client   *Client
	interval time.Duration
	last     EventNumber
	queue    []Event
	ends     map[RecordingID]Position // as last told
	due      time.Time                // for the next look at progress
}

// Events subscribes. Every change that begins after it has returned will be seen.
func (c *Client) Events(ctx context.Context, options EventOptions) (*Events, error) {
	now, err := get[api.Events](ctx, c, fmt.Sprintf("%s?progress=%t", api.EventsPath, options.Progress > 0))
	if err != nil {
		return nil, err
	}
	e := &Events{
		client:   c,
		interval: options.Progress,
		last:     now.Last,
		ends:     map[RecordingID]Position{},
		due:      time.Now().Add(options.Progress),
	}
	for _, progress := range now.Progress {
		e.ends[progress.Recording] = progress.Position
	}
	if options.After != nil {
		e.last = *options.After
	}
	return e, nil
}

// Next waits for the next event. Numbered events come once each and in order, through failovers. A
// subscriber that has fallen too far behind gets ErrPurged. After any other error, Next may be
// called again.
func (e *Events) Next(ctx context.Context) (Event, error) {
	for len(e.queue) == 0 {
		if err := e.fetch(ctx); err != nil {
			return Event{}, err
		}
	}
	event := e.queue[0]
	e.queue = e.queue[1:]
	return event, nil
}

func (e *Events) fetch(ctx context.Context) error {
	wait, progress := time.Second, false
	if left := time.Until(e.due); e.interval > 0 && left <= wait {
		wait, progress = max(left, 0), true
	}
	path := fmt.Sprintf("%s?after=%d&wait=%dms&progress=%t", api.EventsPath, e.last, wait.Milliseconds(), progress)
	found, err := await[api.Events](ctx, e.client, wait, http.MethodGet, path, api.None{})
	if err != nil {
		return err
	}
	e.queue, e.last = found.Events, found.Last
	for _, event := range found.Events {
		switch event.Kind {
		case catalog.EventStarted, catalog.EventExtended, catalog.EventLost:
			e.ends[event.Recording] = event.Position
		case catalog.EventStopped:
			delete(e.ends, event.Recording)
		default:
		}
	}
	cutShort := len(found.Events) > 0 && time.Now().Before(e.due) // an event came before progress was due
	if !progress || cutShort {
		return nil
	}
	e.due = time.Now().Add(e.interval)
	for _, event := range found.Progress {
		if event.Position > e.ends[event.Recording] {
			e.queue = append(e.queue, event)
			e.ends[event.Recording] = event.Position
		}
	}
	return nil
}
