package workload

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Operate takes the lane's recordings through their life cycle. It leaves an active one alone for up
// to rest.
func (l *Lane) Operate(ctx context.Context, random *rand.Rand, c *client.Client, rest time.Duration) {
	for wait := rest; Pause(ctx, random, wait); {
		all, err := l.List(c)
		if err != nil {
			continue
		}
		verb, subject := check.Start, client.Recording{}
		if len(all) > 0 {
			subject = pickDay(random, all)
			verb = Pick(random, verbsFor(subject))
		}
		if rest < time.Second && len(all) > 0 && random.IntN(5) == 0 {
			subject = Pick(random, all)
			verb = Pick(random, slices.Concat(onActive, onStopped)) // likely to be refused
		}
		position := subject.Start + client.Position(random.Uint64N(uint64(subject.End-subject.Start)+2))
		if verb == check.Truncate && random.IntN(2) == 0 {
			position = subject.End - min(subject.End, client.Position(random.IntN(8)))
		}
		if verb == check.Purge || verb == check.PurgeSegments || verb == check.Truncate {
			l.Read(c, subject.ID, client.ReplayOptions{}) // the evidence is about to go
			if l.firstLie.Load() != 0 {
				verb = check.Start
			}
		}
		_ = l.Change(c, verb, subject.ID, position)
		wait = rest
		if verb == check.Stop || !slices.ContainsFunc(all, isActive) {
			wait = 150 * time.Millisecond
		}
	}
}

var (
	onActive  = []check.Verb{check.Stop, check.Stop, check.PurgeSegments, check.PurgeSegments, check.Start, check.Roll}
	onStopped = []check.Verb{
		check.Extend, check.Extend, check.Extend, check.Truncate, check.Truncate, check.Truncate,
		check.PurgeSegments, check.Purge, check.StartExclusive,
	}
	onRolled = []check.Verb{check.Purge, check.Purge, check.PurgeSegments}
)

func verbsFor(r client.Recording) []check.Verb {
	switch {
	case isActive(r):
		return onActive
	case r.Next != 0:
		return onRolled
	}
	return onStopped
}

// pickDay returns the oldest or the newest day of a chain, since those in between refuse every change.
func pickDay(random *rand.Rand, all []client.Recording) client.Recording {
	inBetween := func(r client.Recording) bool { return r.Previous != 0 && r.Next != 0 }
	return Pick(random, slices.DeleteFunc(slices.Clone(all), inBetween))
}

// Roll ends one day after another, each after up to rest.
func (l *Lane) Roll(ctx context.Context, random *rand.Rand, c *client.Client, rest time.Duration) {
	for Pause(ctx, random, rest) {
		_ = l.Change(c, check.Roll, l.Recording(), 0) // the history has the outcome
	}
}

// RollDaily keeps giving the current chain a schedule that is due within a few seconds, and ending it soon afterwards.
func (l *Lane) RollDaily(ctx context.Context, random *rand.Rand, c *client.Client, rest time.Duration) {
	for Pause(ctx, random, rest) {
		chain, due := client.RecordingID(l.chain.Load()), time.Now().Add(2*time.Second).Truncate(time.Second)
		schedule := check.Schedule{Channel: l.Channel, Chain: check.Recording(chain), Due: due.Sub(l.began)}
		l.With(func(h *check.History) { h.Schedules = append(h.Schedules, schedule) })
		// Whatever the outcomes are, the checker allows one roll.
		_, _ = c.RollDaily(l.Calls, chain, client.Daily{At: due.UTC().Format(time.TimeOnly), Zone: "UTC"})
		Pause(ctx, random, 5*time.Second)
		_, _ = c.EndDailyRolls(l.Calls, chain)
		_, _ = l.List(c)
	}
}

// Pick returns one of a list.
func Pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func isActive(r client.Recording) bool { return r.State != client.RecordingStopped }

// List returns the channel's recordings.
func (l *Lane) List(c *client.Client) ([]client.Recording, error) {
	call := l.Now()
	all, err := c.List(client.PrimaryOnly(l.Calls), client.Filter{Channel: l.Channel})
	l.note(check.Operation{Verb: check.List}, call, err, all...)
	return all, err
}

// Change makes one call on the catalog. Only a truncation and a purge of segments use the position.
func (l *Lane) Change(c *client.Client, verb check.Verb, id client.RecordingID, position client.Position) (err error) {
	var answer client.Recording
	call := l.Now()
	switch verb {
	case check.Start, check.StartExclusive:
		options := client.StartOptions{SyncLevel: l.Level, SegmentSize: SegmentSize}
		options.Exclusive = verb == check.StartExclusive
		answer, err = c.Start(l.Calls, l.Channel, 1, options)
		id = answer.ID
	case check.Stop:
		answer, err = c.Stop(l.Calls, id)
	case check.Roll:
		answer, err = c.Roll(l.Calls, id)
	case check.Extend:
		answer, err = c.Extend(l.Calls, id)
	case check.Truncate:
		answer, err = c.Truncate(l.Calls, id, position)
	case check.PurgeSegments:
		answer, err = c.PurgeSegments(l.Calls, id, position)
	case check.Purge:
		err = c.Purge(l.Calls, id)
	}
	operation := check.Operation{Verb: verb, Recording: check.Recording(id), Position: check.Position(position)}
	l.note(operation, call, err, answer)
	if err == nil && (verb == check.Start || verb == check.StartExclusive) && answer.Retention.MaxAge == 0 {
		// Only a wrong clock can make this limit delete anything. The next start makes up for a failure.
		limits := l.Local
		limits.MaxAge = 30 * time.Minute
		_, _ = c.SetRetention(l.Calls, id, limits)
	}
	return err
}

// note enters an operation that has just returned in the history.
func (l *Lane) note(o check.Operation, call time.Duration, err error, answer ...client.Recording) {
	o.Channel, o.Interval = l.Channel, l.Since(call)
	o.Outcome, o.Error = outcomeOf(err)
	l.With(func(h *check.History) {
		for _, r := range answer {
			if r.Channel == "" { // refused, or purged before it could be described
				continue
			}
			if isActive(r) {
				l.current.Store(uint64(r.ID))
				l.chain.Store(uint64(r.ChainID()))
			}
			if strings.HasPrefix(r.Blocked, "possible loss") {
				h.Blocks = append(h.Blocks, check.Block{Interval: o.Interval, Channel: l.Channel, Reason: r.Blocked})
			}
			o.Answer = append(o.Answer, check.Description{
				ID: check.Recording(r.ID), Stopped: !isActive(r), Blocked: r.State == client.RecordingBlocked,
				Start: check.Position(r.Start), End: check.Position(r.End), LocalFrom: check.Position(r.LocalFrom),
				Chain: check.Recording(r.Chain), Previous: check.Recording(r.Previous), Next: check.Recording(r.Next),
			})
		}
		h.Operations = append(h.Operations, o)
	})
}
