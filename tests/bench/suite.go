package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"time"
)

// A suite is trials that share a table. To add a row, append a trial from a file's init function.
type suite struct {
	// columns are the sides in the table. The first is the one that ratios and targets are about.
	columns []string
	rounds  int
	// alternate runs every trial once a round. Otherwise a trial runs once, and repeats what it can.
	alternate bool
	trials    []trial
}

// A trial measures some rows on a new cluster of each of its sides in turn.
type trial struct {
	rows    []row
	sides   []side
	measure func(context.Context, *sample, system) error
	// released lets the last release be one more side, with the settings of the first.
	released bool
	// filling is added to the time limit, for a trial that must first make much history.
	filling time.Duration
}

// A side is a system with its settings.
type side struct {
	name string
	new  func(*group) system
}

// A system is a replicated log with one stream. It numbers the stream's messages itself.
type system interface {
	// start returns once the cluster is ready.
	start(ctx context.Context) error
	// reset replaces the stream with an empty one, for messages of a size.
	reset(ctx context.Context, size int) error
	// record times count messages, from the first send to the last acknowledgement.
	record(ctx context.Context, count int64) (time.Duration, error)
	// replay times one reader, from its request to the stream's last message.
	replay(ctx context.Context) (time.Duration, error)
	// caller returns a function that sends a message and waits for its acknowledgement.
	caller(ctx context.Context) (func() error, error)
	// sender returns a function that sends a message at once. acked is given numbers from 0.
	sender(ctx context.Context, acked func(n int64)) (func() error, error)
}

// A survivor is a system that outlives a member.
type survivor interface {
	system
	leader(ctx context.Context) (*member, error)
	// persistentCaller is a caller that rides out a failover without repeating a message.
	persistentCaller(ctx context.Context) (func() error, error)
	// refill empties a follower, and times it from its restart until it holds every message.
	refill(ctx context.Context) (time.Duration, error)
}

// A sample is one trial on one side.
type sample struct {
	*bench
	*group
	side   string
	round  int
	report *report
}

func (s *sample) put(row string, value float64) { s.putAs(s.side, row, value) }

func (s *sample) putAs(side, row string, value float64) {
	if s.wants(row) {
		log.Printf("round %d: %s, %s: %s", s.round+1, row, side, figure(value))
		s.report.put(row, side, s.round, value)
	}
}

// repeat runs every round on one cluster.
func (s *sample) repeat(round func() error) error {
	for s.round = range s.rounds {
		if err := round(); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) wants(rows ...string) bool {
	return b.only == nil || slices.ContainsFunc(rows, func(id string) bool { return slices.Contains(b.only, id) })
}

func (t trial) ids() (ids []string) {
	for _, r := range t.rows {
		ids = append(ids, r.ID)
	}
	return ids
}

func (s *suite) checkRows(only []string) error {
	var known []string
	for _, t := range s.trials {
		known = append(known, t.ids()...)
	}
	for _, id := range only {
		if !slices.Contains(known, id) {
			return fmt.Errorf("there is no row %q; this suite has %s", id, strings.Join(known, ", "))
		}
	}
	return nil
}

func (b *bench) measure(ctx context.Context, name string, s *suite) *report {
	r := newReport(b, name, s)
	defer r.finish()
	for round := 0; round == 0 || s.alternate && round < b.rounds; round++ {
		for _, t := range s.trials {
			for i := range t.sides {
				side := t.sides[(i+round)%len(t.sides)] // no side always goes first
				if !b.wants(t.ids()...) || b.skipJetStream && side.name == theirs {
					continue
				}
				err := b.try(ctx, t, side, round, r)
				if ctx.Err() != nil {
					return r
				} else if err != nil {
					failure := fmt.Sprintf("round %d: %s, %s: %v", round+1, t.rows[0].ID, side.name, err)
					log.Print("FAILED ", failure)
					r.Failures = append(r.Failures, failure)
				}
			}
		}
	}
	return r
}

func (b *bench) try(ctx context.Context, t trial, side side, round int, r *report) error {
	limit := time.Duration(max(1, b.scale) * float64(90*time.Second))
	holdsEveryRound := !suites[r.Suite].alternate
	if holdsEveryRound {
		limit = limit*time.Duration(1+b.rounds) + b.soakFor
	}
	ctx, cancel := context.WithTimeout(ctx, limit+t.filling)
	defer cancel()
	g := b.newGroup()
	defer g.close()
	for _, dir := range []string{g.data, g.marks} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	sys := side.new(g)
	if err := sys.start(ctx); err != nil {
		return g.explain(fmt.Errorf("starting: %w", err))
	}
	return g.explain(t.measure(ctx, &sample{b, g, side.name, round, r}, sys))
}

// on adapts a measurement that needs more than any system offers.
func on[S system](measure func(context.Context, *sample, S) error) func(context.Context, *sample, system) error {
	return func(ctx context.Context, s *sample, sys system) error { return measure(ctx, s, sys.(S)) }
}
