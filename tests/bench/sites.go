package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// The columns that the rows are compared with.
const theLink, noStandby = "the link", "no standby"

var sitesSide = side{ours, func(g *group) system { return &sites{tapedeck: tapedeck{group: g}} }}

var sitesSuite = suite{columns: []string{ours, theLink, noStandby}, rounds: 3, alternate: true, trials: []trial{{
	sides: []side{sitesSide}, measure: on(standbyLag), rows: []row{
		{ID: "standby-lag", Title: "A standby's lag at 10,000 a second, p99", Unit: "ms",
			Targets: []target{{Goal: atMost, Bound: 250}}},
		{ID: "standby-cost", Title: "A producer's p99 meanwhile", Unit: "µs"},
		{ID: "standby-lag-many", Title: "The same lag beside 1,000 more recordings", Unit: "ms",
			Targets: []target{{Goal: atMost, Bound: 250}}},
	},
}, {
	sides: []side{sitesSide}, measure: on(standbyCatchUp), rows: []row{
		{ID: "standby-rate", Title: "A standby catching up", Unit: "MB/s", Targets: []target{{theLink, atLeast, 0.8}}},
	},
}}}

// sites is a cluster, and another at the far end of a wide-area path that can be its standby.
type sites struct {
	tapedeck
	far *tapedeck
}

func (s *sites) start(ctx context.Context) error {
	near, far, err := connectSites(ctx, s.group)
	if err != nil {
		return err
	}
	g := s.bench.newGroup()
	g.data, g.marks = filepath.Join(g.data, "far"), filepath.Join(g.marks, "far")
	if err := errors.Join(os.Mkdir(g.data, 0o700), os.Mkdir(g.marks, 0o700)); err != nil {
		return err
	}
	s.onClose(g.close)
	s.network, s.far = near, &tapedeck{group: g, network: far}
	if err := s.tapedeck.start(ctx); err != nil {
		return err
	}
	return g.explain(s.far.start(ctx))
}

func (s *sites) startStandby(ctx context.Context) error {
	_, err := s.far.client.StartStandby(ctx, client.StandbyOptions{Source: strings.Split(s.seeds(), ",")})
	return err
}

// awaitCopy returns once the standby has the measured recording up to a position.
func (s *sites) awaitCopy(ctx context.Context, end int64) error {
	return poll(ctx, pollEvery, func() error {
		r, err := s.far.client.Describe(ctx, s.recording)
		if err == nil && int64(r.End) < end {
			err = fmt.Errorf("the standby has %d of %d messages", r.End, end)
		}
		return err
	})
}

func standbyLag(ctx context.Context, s *sample, both *sites) error {
	warmUp, length := s.scaled(2*time.Second), s.scaled(10*time.Second)
	alone, _, err := both.underLoad(ctx, warmUp, length/2, false)
	if err != nil {
		return err
	}
	if err := both.startStandby(ctx); err != nil {
		return err
	}
	beside, lag, err := both.underLoad(ctx, warmUp, length, true)
	if err != nil {
		return err
	}
	s.putAs(noStandby, "standby-cost", alone)
	s.put("standby-cost", beside)
	s.put("standby-lag", lag)

	stop, err := both.trickle(ctx, max(1, int(1000*s.scale)))
	if err != nil {
		return err
	}
	_, lag, err = both.underLoad(ctx, warmUp, length, true)
	if err := cmp.Or(stop(), err); err != nil {
		return err
	}
	s.put("standby-lag-many", lag)
	return nil
}

// underLoad returns the producer's p99 in microseconds. If it is to read, it also returns the p99 of the milliseconds from
// when a message was due to be sent until a reader on the standby had it.
func (s *sites) underLoad(ctx context.Context, warmUp, length time.Duration, read bool) (p99, lag float64, err error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := s.reset(ctx, small); err != nil {
		return 0, 0, err
	}
	var arrivals []time.Time
	var reading errgroup.Group
	if read {
		if err := s.awaitCopy(ctx, 0); err != nil {
			return 0, 0, err
		}
		reader, err := s.far.client.Replay(ctx, s.recording, client.ReplayOptions{Follow: true})
		if err != nil {
			return 0, 0, err
		}
		sent := newPayload(small)
		reading.Go(func() error {
			defer reader.Close()
			for n := range int64((warmUp + length) / openLoopInterval) {
				if err := expect(ctx, reader, sent, n, n+1); err != nil {
					return err
				}
				arrivals = append(arrivals, time.Now())
			}
			return nil
		})
	}
	l, err := underOpenLoop(ctx, s, func(ctx context.Context) error { return sleep(ctx, warmUp+length) })
	if err != nil {
		return 0, 0, err
	}
	if err := reading.Wait(); err != nil {
		return 0, 0, err
	}
	var lags []float64
	for n, arrived := range arrivals {
		if due := time.Duration(n) * openLoopInterval; due >= warmUp {
			lags = append(lags, millis(arrived.Sub(l.began)-due))
		}
	}
	if read {
		lag = percentile(lags, 99)
	}
	return l.p99(l.began.Add(warmUp), l.began.Add(warmUp+length)), lag, nil
}

// trickle starts recordings that each get a message a second.
func (s *sites) trickle(ctx context.Context, count int) (stop func() error, err error) {
	publishers := make([]*client.Publisher, count)
	var starting errgroup.Group
	starting.SetLimit(32)
	for i := range publishers {
		starting.Go(func() error {
			r, err := s.client.Start(ctx, fmt.Sprint("instrument-", i), 1, client.StartOptions{})
			if err == nil {
				publishers[i], err = s.publisher(ctx, r.ID, client.PublisherOptions{})
			}
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return nil, err
	}
	running, end := context.WithCancel(ctx)
	var sending errgroup.Group
	sending.Go(func() error {
		message, due := newPayload(small), time.Now()
		for n := 0; sleep(running, time.Until(due)) == nil; n++ {
			if _, err := publishers[n%count].PublishAsync(ctx, message); err != nil {
				return err
			}
			due = due.Add(time.Second / time.Duration(count))
		}
		return nil
	})
	return func() error {
		end()
		return sending.Wait()
	}, nil
}

// standbyCatchUp times the last three quarters of a copy, by when TCP has found the link's rate.
func standbyCatchUp(ctx context.Context, s *sample, both *sites) error {
	count := s.messages(1.2e9, large)
	if err := both.reset(ctx, large); err != nil {
		return err
	}
	if _, err := both.record(ctx, count); err != nil {
		return err
	}
	if err := cmp.Or(both.warm(ctx, count*large), both.startStandby(ctx), both.awaitCopy(ctx, count/4)); err != nil {
		return err
	}
	began := time.Now()
	if err := both.awaitCopy(ctx, count); err != nil {
		return err
	}
	s.put("standby-rate", megabytesPerSecond(count-count/4, large, time.Since(began)))
	s.putAs(theLink, "standby-rate", wanBytesPerSecond/1e6)
	both.far.recording, both.far.tally = both.recording, both.tally
	_, err := both.far.replay(ctx)
	return err
}
