package replay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// step is one answer of a scripted feed, which takes delay to come.
type step struct {
	piece Piece
	err   error
	delay time.Duration
}

var (
	end     = step{err: io.EOF}
	errDown = errors.New("connection refused")
)

// batches returns a piece of span 1 with a batch of two messages at each position.
func batches(positions ...batch.Position) step {
	piece := Piece{Span: 1}
	for _, first := range positions {
		var builder batch.Builder
		builder.Add([]byte("buy"))
		builder.Add([]byte("sell"))
		b := builder.Finish(0, 0)
		b.Stamp(batch.Header{First: first, Span: 1})
		piece.Data, piece.End = append(piece.Data, b...), first+2
	}
	return step{piece: piece}
}

func (s step) with(change func(*step)) step {
	s.piece.Data = slices.Clone(s.piece.Data)
	change(&s)
	return s
}

// scriptedFeed is silent once its steps are used up.
type scriptedFeed struct {
	steps  []step
	closed context.Context
	close  func()
}

func (f *scriptedFeed) Close() { f.close() }

func (f *scriptedFeed) Next(deadline time.Time) (Piece, error) {
	next := step{delay: time.Hour}
	if len(f.steps) > 0 {
		next, f.steps = f.steps[0], f.steps[1:]
	}
	select {
	case <-f.closed.Done():
		return Piece{}, os.ErrClosed
	case <-time.After(time.Until(deadline)):
		return Piece{}, os.ErrDeadlineExceeded
	case <-time.After(next.delay):
		return next.piece, next.err
	}
}

// stage holds scripted sources and notes how they were opened.
type stage struct {
	opened []string
	feeds  []*scriptedFeed
}

func (s *stage) source(name string, refusal error, steps ...step) Source {
	return Source{Name: name, Open: func(_ context.Context, from catalog.Cursor, verify bool) (Feed, error) {
		if s.opened = append(s.opened, fmt.Sprint(name, from.Position)); verify {
			s.opened[len(s.opened)-1] += " verified"
		}
		if refusal != nil {
			return nil, refusal
		}
		closed, cancel := context.WithCancel(context.Background())
		s.feeds = append(s.feeds, &scriptedFeed{steps, closed, cancel})
		return s.feeds[len(s.feeds)-1], nil
	}}
}

func merge(timeout time.Duration, sources ...Source) *Merge {
	return New(Config{Timeout: timeout, Sources: func(context.Context) ([]Source, error) { return sources, nil }})
}

func drain(ctx context.Context, m *Merge) (err error) {
	for err == nil {
		_, err = m.Next(ctx)
	}
	return err
}

// scripted runs a test on a fake clock, and insists that it leaves no feed open.
func scripted(t *testing.T, test func(*testing.T, *stage)) {
	synctest.Test(t, func(t *testing.T) {
		var s stage
		test(t, &s)
		if slices.ContainsFunc(s.feeds, func(f *scriptedFeed) bool { return f.closed.Err() == nil }) {
			t.Error("a feed is left open")
		}
	})
}

func TestStates(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		var steps []step
		for _, behind := range []int64{100 << 20, 8 << 20, 1 << 20, 8 << 20, 0, 1 << 20, 8 << 20, 17 << 20, 0} {
			steps = append(steps, step{piece: Piece{Span: 9, End: 9, Behind: behind}})
		}
		m := merge(0, s.source("a", nil, steps...))
		for _, want := range strings.Fields("replay replay catch-up catch-up live live live replay live") {
			_, err := m.Next(t.Context())
			if err != nil || m.State().String() != want || m.Cursor() != (catalog.Cursor{}) {
				t.Errorf("%s at %+v (%v), want %s", m.State(), m.Cursor(), err, want)
			}
		}
		if m.Close(); m.State() != Replaying {
			t.Errorf("%s without a source", m.State())
		}
	})
}

func TestBadSourceIsLeftForTheNext(t *testing.T) {
	for what, c := range map[string]struct {
		bad    step
		verify bool
	}{
		"hangs up":       {step{err: errDown}, false},
		"stalls":         {step{delay: time.Hour}, false},
		"reports damage": {step{err: fault.New(fault.Damaged, "damaged")}, false},
		"is busy":        {step{err: fault.New(fault.Limit, "busy")}, false},
		"sends damage":   {batches(2).with(func(s *step) { s.piece.Data[66]++ }), true},
		"sends half":     {batches(2).with(func(s *step) { s.piece.Data = s.piece.Data[:66] }), true},
		"skips":          {batches(4), true},
		"repeats":        {batches(0), true},
		"leaves a gap":   {batches(2, 6), true},
		"overlaps":       {batches(2, 3), true},
		"claims more":    {batches(2).with(func(s *step) { s.piece.End++ }), true},
		"sends more":     {batches(2, 4).with(func(s *step) { s.piece.End = 4 }), true},
		"mixes spans":    {batches(2).with(func(s *step) { s.piece.Span++ }), true},
	} {
		scripted(t, func(t *testing.T, s *stage) {
			feed, _ := s.source("a", nil, batches(0), c.bad).Open(t.Context(), catalog.Cursor{}, false)
			rest := merge(0, s.source("b", errDown), s.source("c", nil, batches(2, 4), end)).config.Sources
			m := New(Config{Feed: feed, Name: "a", Sources: rest})
			err := drain(t.Context(), m)
			want := map[bool]string{false: "[a0 b2 c2]", true: "[a0 b2 verified c2 verified]"}[c.verify]
			if !errors.Is(err, io.EOF) || m.Cursor() != (catalog.Cursor{Position: 6, Span: 1}) ||
				m.Source() != "c" || fmt.Sprint(s.opened) != want {
				t.Errorf("%s: %v at %+v after %v", what, err, m.Cursor(), s.opened)
			}
		})
	}
}

func TestRangeMayBeginAndEndInsideABatch(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		config := merge(0, s.source("a", nil, batches(0, 2).with(func(s *step) { s.piece.End = 3 }), end)).config
		config.From.Position = 1
		m := New(config)
		if err := drain(t.Context(), m); !errors.Is(err, io.EOF) || m.Cursor().Position != 3 {
			t.Errorf("%v at %+v", err, m.Cursor())
		}
	})
}

func TestFinalErrorsAskNobodyElse(t *testing.T) {
	newer := batches(0).with(func(s *step) {
		s.piece.Data[6] = 3
		sum := crc32.Checksum(s.piece.Data[4:batch.HeaderSize], crc32.MakeTable(crc32.Castagnoli))
		binary.LittleEndian.PutUint32(s.piece.Data, sum)
	})
	for _, code := range []fault.Code{
		fault.Purged, fault.Truncated, fault.Lost, fault.NotFound, fault.Forbidden, fault.NewerFormat,
	} {
		scripted(t, func(t *testing.T, s *stage) {
			refusal, other := fault.New(code, "no"), s.source("other", nil, end)
			answer := step{err: refusal}
			if code == fault.NewerFormat {
				answer = newer
			}
			for _, m := range []*Merge{
				merge(time.Minute, s.source("a", refusal), other),
				merge(time.Minute, s.source("a", nil, answer), other),
				New(Config{Timeout: time.Minute, Sources: func(context.Context) ([]Source, error) {
					return nil, refusal
				}}),
			} {
				if err := drain(t.Context(), m); !errors.Is(err, code) {
					t.Errorf("got %v, want %s", err, code)
				}
			}
			if len(s.opened) != 2 {
				t.Errorf("opened %v", s.opened)
			}
		})
	}
}

func TestGivingUp(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		down, damaged := s.source("down", errDown), s.source("damaged", fault.New(fault.Damaged, "bad").At(7))
		if err := drain(t.Context(), merge(0, down, down)); !errors.Is(err, fault.Unavailable) || len(s.opened) != 2 {
			t.Errorf("with no timeout: %v after %v", err, s.opened)
		}
		for want, c := range map[string]struct {
			m     *Merge
			after time.Duration
		}{
			"no member has the recording": {merge(time.Second), time.Second},
			"down: connection refused":    {merge(time.Second, down), time.Second},
			"silent: i/o timeout":         {merge(10*time.Second, s.source("silent", nil)), 10 * time.Second},
			"damaged: bad":                {merge(time.Hour, damaged, down), repairTime},
		} {
			began := time.Now()
			err := drain(t.Context(), c.m)
			if took := time.Since(began); err.Error() != want || took < c.after || took > c.after+firstPatience {
				t.Errorf("got %v after %v, want %s after %v", err, took, want, c.after)
			}
		}
	})
}

func TestCancelledMergeCanGoOn(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		slow := batches(0).with(func(s *step) { s.delay = 100 * time.Millisecond })
		m := merge(time.Hour, s.source("a", nil, slow, end))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		began := time.Now()
		if _, err := m.Next(ctx); !errors.Is(err, context.Canceled) || time.Since(began) != time.Millisecond {
			t.Errorf("%v after %v", err, time.Since(began))
		}
		if err := drain(t.Context(), m); !errors.Is(err, io.EOF) || m.Cursor().Position != 2 {
			t.Errorf("%v at %+v", err, m.Cursor())
		}
	})
}

func TestSlowSourceGetsThroughBesideADeadOne(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		slow := batches(0).with(func(s *step) { s.delay = 2 * time.Second })
		m := merge(time.Minute, s.source("slow", nil, slow, end), s.source("down", errDown))
		if err := drain(t.Context(), m); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestHangUpWhileOpeningIsNotTheEnd(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		err := drain(t.Context(), merge(0, s.source("a", fmt.Errorf("dial: %w", io.EOF))))
		if !errors.Is(err, fault.Unavailable) || errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
	})
}

func TestWipedSourceIsUnavailable(t *testing.T) {
	scripted(t, func(t *testing.T, s *stage) {
		wiped := s.source("b", fault.New(fault.WrongTarget, "this address belongs to another member"))
		err := drain(t.Context(), merge(time.Second, s.source("a", errDown), wiped))
		if !errors.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), "another member") {
			t.Errorf("got %v, want an unavailable source and why", err)
		}
	})
}

func TestOnlyGettingFurtherIntoAPiecePutsOffTheTimeout(t *testing.T) {
	const timeout, tries = time.Second, 10
	for gain, wantPiece := range []bool{false, true} {
		scripted(t, func(t *testing.T, s *stage) {
			const takes = timeout / 2
			m := New(Config{Timeout: timeout, Sources: func(context.Context) ([]Source, error) {
				cut := &CutShort{Arrived: 100 + gain*len(s.opened), At: time.Now().Add(takes), Err: errDown}
				next := step{err: cut, delay: takes}
				if len(s.opened) == tries {
					next = batches(0)
				}
				return []Source{s.source("a", nil, next)}, nil
			}})
			defer m.Close()
			if _, err := m.Next(t.Context()); (err == nil) != wantPiece {
				t.Errorf("gaining %d bytes a try, it ends with %v after %d tries", gain, err, len(s.opened))
			}
		})
	}
}
