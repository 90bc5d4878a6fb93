package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// script runs a recording's whole life, and knows at each moment what must survive.
type script struct {
	*rig
	durable      batch.Position // promised by a sync that returned
	acknowledged batch.Position // in the present history, unlike the mark
	damaged      bool
}

// steps may each be repeated after an error.
func (s *script) steps() []func() error {
	write := func(counts ...int) func() error { return func() error { return s.write(1, counts...) } }
	acknowledge := func() error {
		err := s.acknowledge()
		if err == nil {
			s.acknowledged, s.durable = s.mark, max(s.durable, s.log.Synced())
			if s.recording().SyncLevel != catalog.SyncNone {
				s.durable = s.mark
			}
		}
		return err
	}
	checkpoint := func() error {
		err := s.log.Checkpoint()
		if err == nil {
			s.durable = s.log.End()
		}
		return err
	}
	flush := func() error {
		for s.log.flushStep() {
		}
		s.durable = max(s.durable, s.log.Synced())
		return s.log.failure
	}
	decide := func(change func()) func() error {
		return func() error {
			change()
			end := batch.Position(len(s.messages))
			s.durable, s.acknowledged = min(s.durable, end), min(s.acknowledged, end)
			return nil
		}
	}
	detach := func(remove bool) func() error {
		return func() error { return s.detach(s.log.Segments()[1].First, remove) }
	}
	damage := decide(func() {
		segments := s.log.Segments()
		s.damaged = true
		s.edit(func(image crashfs.Image) {
			first := name(segments[0].First, segmentSuffix)
			image[first] = flipped(image[first], 70)
			delete(image, name(segments[1].First, segmentSuffix))
		})
	})
	return []func() error{
		write(4, 4), acknowledge, write(4, 4, 4), acknowledge, checkpoint,
		write(4, 4, 4, 4), acknowledge, flush, write(4), acknowledge,
		decide(func() { s.newSpan(16) }), s.reconcile, write(4, 4, 4), acknowledge, checkpoint,
		decide(func() { s.truncate(22) }), s.reconcile, decide(s.extend), s.reconcile,
		write(4, 4), acknowledge, write(4, 4, 4, 4, 4, 4, 4), acknowledge,
		detach(false), detach(true), checkpoint,
		damage, s.heal, decide(func() { s.damaged = false }), write(4), acknowledge,
	}
}

// survives starts another log on what a crash would leave now.
func (s *script) survives(loss crashfs.Loss, when string) {
	s.t.Helper()
	image, after := s.fs.Crash(loss, s.random), *s.rig
	after.mount(image)
	defer func() {
		if after.discard(); s.t.Failed() {
			s.t.Logf("after losing %s %s, with files %v", loss, when, slices.Sorted(maps.Keys(image)))
		}
	}()
	after.onLost = func() {
		if !maps.Equal(after.image(), image) {
			s.t.Error("files changed before the witness heard of the loss")
		}
	}
	must(s.t, after.open())
	end := after.log.End()
	switch {
	case end < s.durable || int(end) > len(s.messages):
		s.t.Fatalf("the log ends at %d; %d was synced and %d written", end, s.durable, len(s.messages))
	case end < s.acknowledged && len(after.lost) == 0:
		s.t.Fatalf("the log silently ends at %d; %d was acknowledged", end, s.acknowledged)
	case len(after.lost) > 0 && end >= s.mark:
		s.t.Fatalf("a loss at %v was reported, with the mark at %d", after.lost, s.mark)
	}
	after.forgetFrom(end)
	if s.damaged {
		must(s.t, after.heal())
	}
	must(s.t, after.log.Sweep())
	if r := s.recording(); !r.Stopped && end >= r.LastSpan().First {
		after.fill(1)
	}
	after.check()
}

func eachLevel(t *testing.T, test func(*testing.T, catalog.SyncLevel)) {
	for _, level := range levels {
		t.Run(fmt.Sprint("level ", level), func(t *testing.T) {
			t.Parallel()
			test(t, level)
		})
	}
}

func TestCrashAtEveryCall(t *testing.T) {
	eachLevel(t, func(t *testing.T, level catalog.SyncLevel) {
		s, seen := &script{rig: newRig(t, level, smallSegment)}, map[crashfs.Op]int{}
		crash := func(op crashfs.Op, path string) error {
			if seen[op]++; op.Changes() {
				for _, loss := range []crashfs.Loss{crashfs.Nothing, crashfs.Everything, crashfs.Holes, crashfs.Scattered, crashfs.Some} {
					s.survives(loss, fmt.Sprintf("before %s %d, of %s", op, seen[op], path))
				}
			}
			return nil
		}
		s.fs.Before = crash
		for i, step := range s.steps() {
			must(t, step())
			s.survives(crashfs.Everything, fmt.Sprint("after step ", i))
		}
		s.check()
		for _, op := range []crashfs.Op{crashfs.Write, crashfs.Truncate, crashfs.Sync, crashfs.SyncDir, crashfs.Rename, crashfs.Remove} {
			if seen[op] == 0 {
				t.Errorf("the script made no %s", op)
			}
		}
	})
}

func TestFailEveryCall(t *testing.T) {
	eachLevel(t, func(t *testing.T, level catalog.SyncLevel) {
		call := 0
		for failCall(t, level, call) {
			call++
		}
		if call < 100 {
			t.Errorf("the script made only %d calls", call)
		}
	})
}

// failCall runs the script with one call failing, and reports whether it has so many.
func failCall(t *testing.T, level catalog.SyncLevel, call int) bool {
	s := &script{rig: newRig(t, level, smallSegment)}
	defer s.discard()
	var failed crashfs.Op
	var when string
	var wasIndex bool
	s.fs.Before = func(op crashfs.Op, path string) error {
		if call--; call != -1 {
			return nil
		}
		failed, when, wasIndex = op, fmt.Sprintf("after failing %s of %s",
			op, path), strings.Contains(path, sidecarSuffix)
		if op == crashfs.Write || op == crashfs.Create || op == crashfs.Mkdir {
			return syscall.ENOSPC
		}
		return syscall.EIO
	}
	for _, step := range s.steps() {
		wasSound := failed == ""
		err := step()
		if failed == "" {
			must(t, err)
			continue
		}
		// An index file that a reader rebuilds is only a cache, and so is its sync.
		synced := wasSound && (failed == crashfs.Sync || failed == crashfs.SyncDir) && !wasIndex &&
			(err != nil || !s.damaged)
		full := failed == crashfs.Write || failed == crashfs.Create || failed == crashfs.Mkdir
		switch {
		case synced && (err == nil || len(s.failures) == 0):
			t.Fatalf("%s: error %v, failures %v", when, err, s.failures)
		case full && len(s.failures) > 0:
			t.Fatalf("%s: a full disk was final: %v", when, s.failures)
		case len(s.failures) > 0:
			if s.log.Sync() == nil || s.log.Checkpoint() == nil || s.log.Append(s.batches[:1]) == nil {
				t.Fatalf("%s: the log goes on", when)
			}
			s.survives(crashfs.Everything, when)
			s.survives(crashfs.Nothing, when)
			return true
		case err != nil:
			if err := step(); err != nil {
				t.Fatalf("%s: the next try gave %v", when, err)
			}
		}
	}
	s.fs.Before = nil
	s.check()
	s.survives(crashfs.Everything, when)
	return failed != ""
}

func TestFailEveryCallOfARecovery(t *testing.T) {
	r := newRig(t, catalog.SyncData, smallSegment)
	r.fill(4)
	must(t, r.log.Checkpoint())
	r.fill(4)
	s, image := &script{rig: r, durable: 32, acknowledged: 32}, r.image()
	image[name(24, segmentSuffix)] += "torn"
	for call, left := 0, -1; left < 0; call++ {
		r.discard()
		r.mount(image)
		left = call
		r.fs.Before = func(crashfs.Op, string) error {
			if left--; left == -1 {
				return syscall.EIO
			}
			return nil
		}
		if err := r.open(); err != nil && !errors.Is(err, syscall.EIO) || len(r.lost) > 0 {
			t.Fatalf("call %d: %v, lost %v", call, err, r.lost)
		}
		s.survives(crashfs.Nothing, fmt.Sprint("after failing call ", call))
	}
}
