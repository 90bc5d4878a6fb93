package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster/client"
)

const usual, larger = "usual", "larger"

var (
	bothSizes = []side{tapedeckWith(usual, tapedeckSettings{}), tapedeckWith(larger, tapedeckSettings{})}
	overUsual = []target{{Against: usual}}
)

var growthSuite = suite{columns: []string{larger, usual}, rounds: 3, trials: []trial{
	{sides: bothSizes, measure: on(growHistory), rows: []row{
		{ID: "history-start", Title: "5 and 0.5 GB: start-up after a kill", Unit: "ms", Targets: overUsual},
		{ID: "history-seek", Title: "5 and 0.5 GB: seek, p50", Unit: "µs", Targets: overUsual},
		{ID: "history-memory", Title: "5 and 0.5 GB: peak memory", Unit: "MiB", Targets: overUsual},
	}},
	{sides: bothSizes, measure: on(growRecordings), rows: []row{
		{ID: "recordings-record", Title: "1,000 and 100 recordings: record", Unit: "MB/s", Targets: overUsual},
		{ID: "recordings-memory", Title: "1,000 and 100 recordings: peak memory", Unit: "MiB", Targets: overUsual},
		{ID: "recordings-kill", Title: "1,000 and 100 recordings: pause after a kill", Unit: "ms", Targets: overUsual},
	}},
	{sides: bothSizes, measure: on(growProducers), rows: []row{
		{ID: "producers-record", Title: "100 and 10 producers: record", Unit: "MB/s", Targets: overUsual},
		{ID: "producers-memory", Title: "100 and 10 producers: peak memory", Unit: "MiB", Targets: overUsual},
	}},
	{sides: bothSizes, measure: on(growReaders), rows: []row{
		{ID: "readers-deliver", Title: "100 and 10 live readers: delivered in all", Unit: "MB/s", Targets: overUsual},
		{ID: "readers-memory", Title: "100 and 10 live readers: peak memory", Unit: "MiB", Targets: overUsual},
	}},
	{sides: []side{bothSizes[0], tapedeckWith(larger, tapedeckSettings{members: 5})}, measure: on(growMembers), rows: []row{
		{ID: "members-record", Title: "5 and 3 members: record", Unit: "MB/s", Targets: overUsual},
		{ID: "members-round-trip", Title: "5 and 3 members: round trip, p50", Unit: "µs", Targets: overUsual},
		{ID: "members-kill", Title: "5 and 3 members: pause after a kill", Unit: "ms", Targets: overUsual},
	}},
}}

// grown is a size on the usual side, and ten times it on the larger.
func (s *sample) grown(size int) int {
	if s.side == larger {
		return 10 * size
	}
	return size
}

func growHistory(ctx context.Context, s *sample, t *tapedeck) error {
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	if _, err := t.record(ctx, s.messages(float64(s.grown(500))*1e6, small)); err != nil {
		return err
	}
	return s.repeat(func() error {
		s.put("history-memory", s.peakMemory())
		p, err := timeRestart(ctx, s, t, "history-start")
		if err != nil {
			return err
		}

		seeks := make([]float64, 100)
		for i := range seeks {
			if seeks[i], err = seek(ctx, t, p.name, rand.Int64N(t.sent)); err != nil {
				return err
			}
		}
		s.put("history-seek", median(seeks))
		return nil
	})
}

// timeRestart kills a follower, times it from its restart until the cluster is healthy, and returns it.
func timeRestart(ctx context.Context, s *sample, t *tapedeck, id string) (*member, error) {
	p, _, err := t.follower(ctx)
	if err != nil {
		return nil, err
	}
	p.kill()
	began := time.Now()
	if err := p.start(); err != nil {
		return nil, err
	}
	if _, err := t.awaitEvery(ctx, 2*time.Millisecond, healthy); err != nil {
		return nil, err
	}
	s.put(id, millis(time.Since(began)))
	return p, nil
}

// seek is the microseconds from asking a member for one message to having it.
func seek(ctx context.Context, t *tapedeck, member string, n int64) (float64, error) {
	began := time.Now()
	reader, err := t.client.Replay(ctx, t.recording, client.ReplayOptions{
		From: &client.Cursor{Position: client.Position(n)}, Length: new(uint64(1)), Member: member,
	})
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	err = expect(ctx, reader, t.payload, n, n+1)
	return micros(time.Since(began)), err
}

// recordTogether shares a load among one producer for each entry of ids, and returns their MB/s in all.
func recordTogether(ctx context.Context, s *sample, t *tapedeck, ids []client.RecordingID) (float64, error) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	each := s.messages(smallBytes/float64(len(ids)), small)
	total := each * int64(len(ids))
	var publishers []*client.Publisher
	for _, id := range ids {
		p, err := t.publisher(ctx, id, client.PublisherOptions{})
		if err != nil {
			return 0, err
		}
		publishers = append(publishers, p)
	}
	before, err := committed(ctx, t)
	if err := cmp.Or(err, s.warm(ctx, total*small)); err != nil {
		return 0, err
	}
	var all errgroup.Group
	began := time.Now()
	for _, p := range publishers {
		all.Go(func() error { return cmp.Or(publish(ctx, p, &tally{payload: newPayload(small)}, each), p.Flush(ctx)) })
	}
	if err := all.Wait(); err != nil {
		return 0, err
	}
	took := time.Since(began)
	after, err := committed(ctx, t)
	if err == nil && after-before != total {
		err = fmt.Errorf("%d messages were acknowledged, but the recordings grew by %d", total, after-before)
	}
	return megabytesPerSecond(total, small, took), err
}

func committed(ctx context.Context, t *tapedeck) (messages int64, err error) {
	recordings, err := t.client.List(ctx, client.Filter{})
	for _, r := range recordings {
		messages += int64(r.End)
	}
	return messages, err
}

// killAndRestore measures a failover on a new recording, checks it, and brings the old leader back.
func killAndRestore(ctx context.Context, s *sample, t *tapedeck, id string) error {
	if !s.wants(id) {
		return nil
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	if err := t.reset(ctx, small); err != nil {
		return err
	}
	longest, victim, err := pause(ctx, s, t, syscall.SIGKILL)
	if err != nil {
		return err
	}
	victim.kill()
	if _, err := t.replay(ctx); err != nil {
		return err
	}
	s.put(id, longest)
	if err := victim.start(); err != nil {
		return err
	}
	_, err = t.await(ctx, healthy)
	return err
}

func growRecordings(ctx context.Context, s *sample, t *tapedeck) error {
	ids, err := startForProducers(ctx, t, s.grown(100))
	if err != nil {
		return err
	}
	return s.repeat(func() error {
		rate, err := recordTogether(ctx, s, t, ids)
		if err != nil {
			return err
		}
		s.put("recordings-record", rate)
		s.put("recordings-memory", s.peakMemory())
		return killAndRestore(ctx, s, t, "recordings-kill")
	})
}

func growProducers(ctx context.Context, s *sample, t *tapedeck) error {
	return s.repeat(func() error {
		if err := t.reset(ctx, small); err != nil {
			return err
		}
		ids := make([]client.RecordingID, s.grown(10))
		for i := range ids {
			ids[i] = t.recording
		}
		rate, err := recordTogether(ctx, s, t, ids)
		if err != nil {
			return err
		}
		s.put("producers-record", rate)
		s.put("producers-memory", s.peakMemory())
		return nil
	})
}

// liveReader returns a reader that has read all there is, and waits for more.
func liveReader(ctx context.Context, t *tapedeck, member string) (*client.Reader, error) {
	reader, err := t.client.Replay(ctx, t.recording, client.ReplayOptions{Follow: true, Member: member})
	if err != nil {
		return nil, err
	}
	if err := expect(ctx, reader, t.payload, 0, t.sent); err != nil {
		reader.Close()
		return nil, err
	}
	return reader, nil
}

// growReaders times a producer's first message to the last reader's last.
func growReaders(ctx context.Context, s *sample, t *tapedeck) error {
	count, readers := s.messages(20e6, small), s.grown(10)
	return s.repeat(func() error {
		if err := errors.Join(t.reset(ctx, small), s.warm(ctx, count*small)); err != nil {
			return err
		}
		if _, err := t.record(ctx, 1); err != nil {
			return err
		}
		ctx, done := context.WithCancel(ctx)
		all, running := errgroup.WithContext(ctx)
		defer func() {
			done()
			_ = all.Wait() // only an earlier error leaves a reader running
		}()
		for range readers {
			reader, err := liveReader(ctx, t, "")
			if err != nil {
				return err
			}
			all.Go(func() error {
				defer reader.Close()
				return expect(running, reader, newPayload(small), 1, 1+count)
			})
		}
		began := time.Now()
		all.Go(func() error {
			_, err := t.record(running, count)
			return err
		})
		if err := all.Wait(); err != nil {
			return err
		}
		s.put("readers-deliver", megabytesPerSecond(count*int64(readers), small, time.Since(began)))
		s.put("readers-memory", s.peakMemory())
		return nil
	})
}

func growMembers(ctx context.Context, s *sample, t *tapedeck) error {
	return s.repeat(func() error {
		ctx, done := context.WithCancel(ctx)
		defer done()
		if _, err := recordRow(ctx, s, t, "members-record", smallBytes, small); err != nil {
			return err
		}
		if err := t.reset(ctx, small); err != nil {
			return err
		}
		p50, err := roundTrip(ctx, s, t)
		if err != nil {
			return err
		}
		s.put("members-round-trip", p50)
		return killAndRestore(ctx, s, t, "members-kill")
	})
}
