package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	small, large = 100, 1024 // bytes in a message
	// pollEvery is how often every side is asked whether it has caught up.
	pollEvery = 20 * time.Millisecond
)

// A payload is fixed random bytes that begin with the message's number.
type payload []byte

func newPayload(size int) payload {
	p := make(payload, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}

func (p payload) numbered(n int64) []byte {
	binary.LittleEndian.PutUint64(p, uint64(n))
	return p
}

func (p payload) check(n int64, data []byte) error {
	if len(data) != len(p) || binary.LittleEndian.Uint64(data) != uint64(n) || !bytes.Equal(data[8:], p[8:]) {
		return fmt.Errorf("message %d of the replay is not the one that was sent", n)
	}
	return nil
}

// A tally numbers a stream's messages.
type tally struct {
	payload payload
	sent    int64
}

func (t *tally) next() []byte {
	t.sent++
	return t.payload.numbered(t.sent - 1)
}

func megabytesPerSecond(count int64, size int, took time.Duration) float64 {
	return float64(count) * float64(size) / 1e6 / took.Seconds()
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// roundTrip is the median time for one message in flight, in microseconds.
func roundTrip(ctx context.Context, s *sample, sys system) (float64, error) {
	call, err := sys.caller(ctx)
	if err != nil {
		return 0, err
	}
	var trips []float64
	warmUp, length := s.scaled(200*time.Millisecond), s.scaled(600*time.Millisecond)
	for began := time.Now(); len(trips) == 0 || time.Since(began) < warmUp+length; {
		sent := time.Now()
		if err := call(); err != nil {
			return 0, err
		}
		if sent.Sub(began) >= warmUp {
			trips = append(trips, micros(time.Since(sent)))
		}
	}
	return median(trips), nil
}

// An openLoop sends 10,000 messages a second whatever becomes of them, and times each from when it
// was due, so that a stall counts against all that it held up.
type openLoop struct {
	began time.Time

	mu        sync.Mutex
	latencies []latency

	standstills []standstill // only watchForStandstills writes these
}

type latency struct{ due, took time.Duration }

// A standstill is a time in which the host did not run this machine, and as long again for the backlog.
// That says nothing of the system under test, and would decide every p99.
type standstill struct{ from, until time.Duration }

const (
	openLoopInterval = 100 * time.Microsecond
	// shortestStandstill is far longer than the kernel keeps a waking thread waiting, however busy the members are.
	shortestStandstill = 50 * time.Millisecond
)

// watchForStandstills does nothing but sleep, until ctx ends.
func (l *openLoop) watchForStandstills(ctx context.Context) {
	const nap = 5 * time.Millisecond
	for before := time.Since(l.began); sleep(ctx, nap) == nil; {
		now := time.Since(l.began)
		if slept := now - before; slept >= shortestStandstill {
			l.standstills = append(l.standstills, standstill{from: before, until: now + slept})
		}
		before = now
	}
}

func (l *openLoop) metStandstill(m latency) bool {
	return slices.ContainsFunc(l.standstills, func(s standstill) bool {
		return m.due < s.until && m.due+m.took > s.from
	})
}

// underOpenLoop runs during beside an open loop, and then waits until all that was due is acknowledged.
func underOpenLoop(ctx context.Context, sys system, during func(context.Context) error) (*openLoop, error) {
	l := &openLoop{latencies: make([]latency, 0, 1<<19)}
	send, err := sys.sender(ctx, func(n int64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		due := time.Duration(n) * openLoopInterval
		l.latencies = append(l.latencies, latency{due, time.Since(l.began) - due})
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	l.began = time.Now()
	l.mu.Unlock()
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { l.watchForStandstills(watching) })
	defer watcher.Wait()
	defer stopWatching()
	var end atomic.Int64
	sent := 0
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error {
		defer func() { end.Store(int64(time.Since(l.began))) }()
		return during(running)
	})
	both.Go(func() error {
		// time.Sleep can be a millisecond late, which would be charged to the cluster.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
		for due := time.Duration(0); err == nil && (end.Load() == 0 || int64(due) < end.Load()); due += openLoopInterval {
			for left := due - time.Since(l.began); left > 0; left = due - time.Since(l.began) {
				_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // if interrupted, it goes round
			}
			err = send()
			sent++
		}
		return err
	})
	if err := both.Wait(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return l, poll(ctx, time.Millisecond, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.latencies) != sent {
			return fmt.Errorf("%d of %d messages were acknowledged", len(l.latencies), sent)
		}
		return nil
	})
}

// p99 is that of the messages due from one time until another, in microseconds.
func (l *openLoop) p99(from, until time.Time) float64 {
	var took []float64
	for _, m := range l.latencies {
		if m.due >= from.Sub(l.began) && m.due < until.Sub(l.began) && !l.metStandstill(m) {
			took = append(took, micros(m.took))
		}
	}
	return percentile(took, 99)
}

func openLoopP99(ctx context.Context, s *sample, sys system) (float64, error) {
	warmUp, length := s.scaled(200*time.Millisecond), s.scaled(1500*time.Millisecond)
	l, err := underOpenLoop(ctx, sys, func(ctx context.Context) error { return sleep(ctx, warmUp+length) })
	if err != nil {
		return 0, err
	}
	return l.p99(l.began.Add(warmUp), l.began.Add(warmUp+length)), nil
}

// pause signals the leader under a producer with one message in flight, and returns the longest
// time between two acknowledgements from then on, in milliseconds.
func pause(ctx context.Context, s *sample, sys survivor, signal syscall.Signal) (longest float64, victim *member, err error) {
	const recovered = 300 // acknowledgements, far more than a leader can give while a signal takes effect
	call, err := sys.persistentCaller(ctx)
	if err != nil {
		return 0, nil, err
	}
	var struck atomic.Bool
	both, running := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		// The jitter keeps the fault from always falling at one phase of the heartbeats.
		if err := sleep(running, s.scaled(200*time.Millisecond+rand.N(200*time.Millisecond))); err != nil {
			return err
		}
		if victim, err = sys.leader(running); err != nil {
			return err
		}
		struck.Store(true)
		return victim.signal(signal)
	})
	both.Go(func() error {
		for last, since := time.Now(), 0; since < recovered && running.Err() == nil; {
			if err := call(); err != nil {
				return err
			}
			now := time.Now()
			if struck.Load() {
				longest, since = max(longest, millis(now.Sub(last))), since+1
			}
			last = now
		}
		return running.Err()
	})
	err = both.Wait()
	return longest, victim, err
}
