package store

import (
	"fmt"
	"maps"
	"slices"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// errand is work on synced segments, which therefore has no excuse for losing any. Unlike a script,
// it is taken up again after each interruption and run to its end.
type errand[S errandState[S]] struct {
	begin func(*testing.T) S
	steps []func(S) error // each may be repeated
	calls []crashfs.Op    // kinds that the steps must get to
}

// errandState is a rig, and what the steps so far have promised.
type errandState[S any] interface {
	base() *rig
	// fork returns a copy whose rig may be given other files.
	fork() S
	// restart opens the logs as a new process would, on the files as they are.
	restart() error
	// verify checks what must hold at every start, and verifyDone what must at the end.
	verify()
	verifyDone()
	discard()
}

func (r *rig) base() *rig { return r }

// run interrupts the errand at every call, in both ways.
func (e errand[S]) run(t *testing.T) {
	t.Parallel()
	points, images := e.crashAtEveryCall(t)
	for call := range points {
		e.failCall(t, call)
	}
	t.Logf("%d calls, %d different crashes", points, images)
}

func (e errand[S]) crashAtEveryCall(t *testing.T) (points, images int) {
	s, seen := e.begin(t), map[crashfs.Op]bool{}
	defer s.discard()
	r := s.base()
	for i, step := range e.steps {
		var tried []crashfs.Image
		r.fs.Before = func(op crashfs.Op, path string) error {
			if seen[op] = true; !op.Changes() {
				return nil
			}
			points++
			for _, loss := range []crashfs.Loss{crashfs.Nothing, crashfs.Everything, crashfs.Holes, crashfs.Some, crashfs.Some, crashfs.Some} {
				image := r.fs.Crash(loss, r.random)
				if !slices.ContainsFunc(tried, func(other crashfs.Image) bool { return maps.Equal(image, other) }) {
					tried = append(tried, image)
					e.resumeOn(image, s, i, fmt.Sprintf("losing %s in step %d, before %s of %s", loss, i, op, path))
				}
			}
			return nil
		}
		must(t, step(s))
		e.resumeOn(r.fs.Crash(crashfs.Everything, nil), s, i+1, fmt.Sprint("losing everything after step ", i))
		images += len(tried) + 1
	}
	r.fs.Before = nil
	for _, op := range e.calls {
		if !seen[op] {
			t.Errorf("the errand made no %s", op)
		}
	}
	return points, images
}

// resumeOn starts on what a crash left, and goes on from a step.
func (e errand[S]) resumeOn(image crashfs.Image, before S, step int, when string) {
	s := before.fork()
	r := s.base()
	r.mount(image)
	defer func() {
		if s.discard(); r.t.Failed() {
			r.t.Logf("after %s, with files %v", when, slices.Sorted(maps.Keys(image)))
		}
	}()
	must(r.t, s.restart())
	s.verify()
	e.finish(s, step)
}

func (e errand[S]) finish(s S, from int) {
	for _, step := range e.steps[from:] {
		must(s.base().t, step(s))
	}
	s.verify()
	s.verifyDone()
}

// failCall fails one call, repeats its step, and only then cuts the power. That shows a second try
// which takes for durable what the first one left unsynced.
func (e errand[S]) failCall(t *testing.T, call int) {
	s, when := e.begin(t), ""
	defer func() {
		if s.discard(); t.Failed() {
			t.Log("after", when)
		}
	}()
	r := s.base()
	r.fs.Before = func(op crashfs.Op, path string) error {
		if !op.Changes() {
			return nil
		}
		if call--; call != -1 {
			return nil
		}
		when = fmt.Sprintf("failing %s of %s", op, path)
		return syscall.EIO
	}
	for i, step := range e.steps {
		err := step(s)
		if when == "" {
			must(t, err)
			continue
		}
		if len(r.failures) > 0 {
			e.resumeOn(r.image(), s, i, "the process stopped")
			return
		}
		if err != nil {
			must(t, step(s))
		}
		e.resumeOn(r.fs.Crash(crashfs.Everything, nil), s, i+1, "losing everything once the step was done")
		e.finish(s, i+1)
		return
	}
	t.Fatalf("the errand ended %d calls early", call+1)
}
