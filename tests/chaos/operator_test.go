//go:build linux

package chaos

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// operate takes the lane's recordings through their life cycle. It leaves an active one alone for up
// to rest.
func (l *lane) operate(ctx context.Context, random *rand.Rand, c *client.Client, rest time.Duration) {
	for wait := rest; pause(ctx, random, wait); {
		all, err := l.list(c)
		if err != nil {
			continue
		}
		verb, subject := check.Start, client.Recording{}
		if len(all) > 0 {
			subject = pick(random, all)
			if verb = pick(random, onActive); subject.State == client.RecordingStopped {
				verb = pick(random, onStopped)
			}
		}
		if rest < time.Second && len(all) > 0 && random.IntN(5) == 0 {
			verb = pick(random, slices.Concat(onActive, onStopped)) // likely to be refused
		}
		position := subject.Start + client.Position(random.Uint64N(uint64(subject.End-subject.Start)+2))
		if verb == check.Truncate && random.IntN(2) == 0 {
			position = subject.End - min(subject.End, client.Position(random.IntN(8)))
		}
		if verb == check.Purge || verb == check.PurgeSegments || verb == check.Truncate {
			l.read(c, subject.ID, client.ReplayOptions{}) // the evidence is about to go
			if l.firstLie.Load() != 0 {
				verb = check.Start
			}
		}
		_ = l.change(c, verb, subject.ID, position)
		if wait = rest; verb == check.Stop || !slices.ContainsFunc(all, isActive) {
			wait = 150 * time.Millisecond
		}
	}
}

var (
	onActive  = []check.Verb{check.Stop, check.Stop, check.PurgeSegments, check.PurgeSegments, check.Start}
	onStopped = []check.Verb{
		check.Extend, check.Extend, check.Extend, check.Truncate, check.Truncate, check.Truncate,
		check.PurgeSegments, check.Purge, check.StartExclusive,
	}
)

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func isActive(r client.Recording) bool { return r.State != client.RecordingStopped }

func (l *lane) list(c *client.Client) ([]client.Recording, error) {
	call := l.now()
	all, err := c.List(l.calls, client.Filter{Channel: l.channel})
	l.note(check.Operation{Verb: check.List}, call, err, all...)
	return all, err
}

func (l *lane) change(c *client.Client, verb check.Verb, id client.RecordingID, position client.Position) (err error) {
	var answer client.Recording
	call := l.now()
	switch verb {
	case check.Start, check.StartExclusive:
		answer, err = c.Start(l.calls, l.channel, 1, client.StartOptions{SyncLevel: l.level, SegmentSize: segmentSize, Exclusive: verb == check.StartExclusive})
		id = answer.ID
	case check.Stop:
		answer, err = c.Stop(l.calls, id)
	case check.Extend:
		answer, err = c.Extend(l.calls, id)
	case check.Truncate:
		answer, err = c.Truncate(l.calls, id, position)
	case check.PurgeSegments:
		answer, err = c.PurgeSegments(l.calls, id, position)
	case check.Purge:
		err = c.Purge(l.calls, id)
	}
	l.note(check.Operation{Verb: verb, Recording: check.Recording(id), Position: check.Position(position)}, call, err, answer)
	if err == nil && verb == check.Start && answer.Retention.MaxAge == 0 {
		// Only a wrong clock can make this limit delete anything. The next start makes up for a failure.
		_, _ = c.SetRetention(l.calls, id, client.Retention{MaxAge: 30 * time.Minute})
	}
	return err
}

// note enters an operation that has just returned in the history.
func (l *lane) note(o check.Operation, call time.Duration, err error, answer ...client.Recording) {
	o.Channel, o.Interval = l.channel, l.since(call)
	o.Outcome, o.Error = outcomeOf(err)
	l.with(func(h *check.History) {
		for _, r := range answer {
			if r.Channel == "" { // refused, or purged before it could be described
				continue
			}
			if isActive(r) {
				l.current.Store(uint64(r.ID))
			}
			if strings.HasPrefix(r.Blocked, "possible loss") {
				h.Blocks = append(h.Blocks, check.Block{Interval: o.Interval, Channel: l.channel, Reason: r.Blocked})
			}
			o.Answer = append(o.Answer, check.Description{
				ID: check.Recording(r.ID), Stopped: !isActive(r), Blocked: r.State == client.RecordingBlocked,
				Start: check.Position(r.Start), End: check.Position(r.End),
			})
		}
		h.Operations = append(h.Operations, o)
	})
}
