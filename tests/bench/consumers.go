package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const (
	// noConsumers is the column that the row is compared with, measured on the same cluster before and after.
	noConsumers = "no consumers"

	consumerCount = 1000
	// consumerBacklog is more than a consumer reads in one trial, at a message a second.
	consumerBacklog = 1000
)

func init() {
	speedSuite.columns = append(speedSuite.columns, noConsumers)
	speedSuite.trials = append(speedSuite.trials, trial{
		sides: []side{tapedeckSide}, measure: on(besideConsumers),
		rows: []row{{
			ID: "consumers", Title: "p99 at 10,000 a second, beside 1,000 consumers' commits", Unit: "µs",
			Targets: []target{{noConsumers, atMost, 1.5}},
		}},
	})
}

func besideConsumers(ctx context.Context, s *sample, t *tapedeck) error {
	// Several seconds, since every consumer must have its turn more than once.
	warmUp, length := s.scaled(time.Second), s.scaled(4*time.Second)
	p99 := func() (float64, error) {
		ctx, done := context.WithCancel(ctx)
		defer done()
		if err := t.reset(ctx, small); err != nil {
			return 0, err
		}
		l, err := underOpenLoop(ctx, t, func(ctx context.Context) error { return sleep(ctx, warmUp+length) })
		if err != nil {
			return 0, err
		}
		return l.p99(l.began.Add(warmUp), l.began.Add(warmUp+length)), nil
	}
	before, err := p99()
	if err != nil {
		return err
	}
	stop, err := startConsumers(ctx, t)
	if err != nil {
		return err
	}
	beside, err := p99()
	if err := cmp.Or(stop(), err); err != nil {
		return err
	}
	after, err := p99()
	if err != nil {
		return err
	}
	s.put("consumers", beside)
	s.putAs(noConsumers, "consumers", (before+after)/2)
	return nil
}

// startConsumers has each consumer read and commit one message a second, of a channel of their own. stop fails
// unless the cluster has nearly all the commits that were due.
func startConsumers(ctx context.Context, t *tapedeck) (stop func() error, err error) {
	consumers, err := openConsumers(ctx, t)
	if err != nil {
		return nil, err
	}
	running, end := context.WithCancel(ctx)
	var committing errgroup.Group
	began := time.Now()
	for i, consumer := range consumers {
		committing.Go(func() error {
			defer consumer.Close()
			due := began.Add(time.Duration(i) * time.Second / consumerCount)
			for ; sleep(running, time.Until(due)) == nil; due = due.Add(time.Second) {
				_, err := consumer.Next(ctx)
				if err := cmp.Or(err, consumer.Commit(ctx)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return func() error {
		due := time.Since(began).Seconds() * consumerCount
		end()
		failure := committing.Wait()
		listed, err := t.client.Consumers(ctx, "consumed")
		committed := 0.0
		for _, consumer := range listed {
			committed += float64(consumer.Position)
		}
		if err == nil && committed < 0.9*due {
			err = fmt.Errorf("%.0f commits were due, but the cursors have moved by only %.0f", due, committed)
		}
		return errors.Join(failure, err)
	}, nil
}

func openConsumers(ctx context.Context, t *tapedeck) ([]*client.Consumer, error) {
	recording, err := t.client.Start(ctx, "consumed", 1, client.StartOptions{})
	if err != nil {
		return nil, err
	}
	p, err := t.publisher(ctx, recording.ID, client.PublisherOptions{})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(publish(ctx, p, &tally{payload: newPayload(8)}, consumerBacklog), p.Flush(ctx)); err != nil {
		return nil, err
	}
	// Real consumers are many processes, each of which keeps its connection. One client keeps too few.
	clients := make([]*client.Client, 10)
	for i := range clients {
		if clients[i], err = client.New(strings.Split(t.seeds(), ","), client.Options{}); err != nil {
			return nil, err
		}
		t.onClose(clients[i].Close)
	}
	consumers := make([]*client.Consumer, consumerCount)
	var opening errgroup.Group
	opening.SetLimit(16)
	for i := range consumers {
		opening.Go(func() (err error) {
			channel := client.Name{Text: "consumed"}
			consumers[i], err = clients[i%len(clients)].Consume(ctx, channel, fmt.Sprint(i), client.ConsumeOptions{})
			return err
		})
	}
	return consumers, opening.Wait()
}
