package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// history writes batches of many sizes in three spans, one of them clipped.
func history(t *testing.T, segmentSize int64, width int) *rig {
	r := newRig(t, catalog.SyncNone, segmentSize)
	r.width = width
	must(t, r.write(1, 1, 3, 2, 5, 1, 4))
	r.newSpan(12)
	must(t, r.reconcile())
	must(t, r.write(2, 2, 1, 6, 3))
	r.truncate(18)
	r.extend()
	must(t, r.reconcile())
	for _, count := range []int{1, 4, 2} {
		must(t, r.write(1, count))
	}
	return r
}

func TestEveryRangeAtAnySegmentSize(t *testing.T) {
	for _, size := range []int64{1, 200, smallSegment, 1 << 20} {
		r := history(t, size, 20)
		for pass := range 2 {
			end := r.log.End()
			for from := range end + 1 {
				for limit := from; limit <= end+1; limit++ {
					if got, err := r.read(from, limit, (*Reader).Next); err != nil || !slices.Equal(got, r.messages[from:min(limit, end)]) {
						t.Fatalf("size %d, pass %d, from %d to %d: %q, %v", size, pass, from, limit, got, err)
					}
				}
			}
			must(t, r.log.Checkpoint())
			r.crash(crashfs.Everything)
		}
	}
}

func TestUncheckedReadsAgreeFromEveryPosition(t *testing.T) {
	t.Parallel()
	for _, size := range []int64{160 << 10, 1 << 20} {
		r, extents := history(t, size, 17<<10), 0
		unchecked := func(reader *Reader, limit batch.Position) (Chunk, error) {
			chunk, err := reader.NextUnchecked(limit)
			if chunk.File != nil {
				extents++
			}
			return chunk, err
		}
		for from := range r.log.End() {
			for limit := from + 1; limit <= r.log.End(); limit++ {
				for _, next := range []func(*Reader, batch.Position) (Chunk, error){(*Reader).Next, unchecked} {
					if got, err := r.read(from, limit, next); err != nil || !slices.Equal(got, r.messages[from:limit]) {
						t.Fatalf("size %d, from %d to %d: %d messages, %v", size, from, limit, len(got), err)
					}
				}
			}
		}
		if extents == 0 {
			t.Errorf("size %d: no read returned a range of a file", size)
		}
	}
}

func TestPositionAt(t *testing.T) {
	if position, err := newRig(t, catalog.SyncNone, smallSegment).log.PositionAt(5); position != 0 || err != nil {
		t.Errorf("an empty log gave %d, %v", position, err)
	}
	for size, width := range map[int64]int{1: 20, smallSegment: 20, 1 << 20: 17 << 10} {
		r := history(t, size, width)
		for at := batch.Time(-5); at < 300; at += 5 {
			want := r.log.End()
			if i := slices.IndexFunc(r.batches, func(b batch.Batch) bool { return b.Header().Time >= at }); i >= 0 {
				want = r.batches[i].Header().First
			}
			if got, err := r.log.PositionAt(at); got != want || err != nil {
				t.Errorf("size %d, time %d: got %d, %v, want %d", size, at, got, err, want)
			}
		}
	}
}

func TestReaderHearsThatItsHistoryIsGone(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(9)
	expect := func(cursor catalog.Cursor, code fault.Code, at batch.Position) {
		t.Helper()
		reader := r.log.NewReader(cursor)
		defer reader.Close()
		_, err := reader.Next(catalog.Unbounded)
		if got, _ := errors.AsType[*fault.Error](err); got == nil || got.Code != code || got.Position != nil && *got.Position != at {
			t.Errorf("got %v, want %s at %d", err, code, at)
		}
	}
	ahead := r.recording().CursorAt(32)
	r.truncate(30)
	r.extend()
	must(t, r.reconcile())
	r.fill(2)
	expect(ahead, fault.Truncated, 30)
	must(t, r.detach(12, true))
	expect(catalog.Cursor{Position: 11}, fault.Purged, 12)
	must(t, r.log.Close())
	expect(catalog.Cursor{Position: 12}, fault.Unavailable, 0)
}

func TestReadersBesideAWriterThatCuts(t *testing.T) {
	eachLevel(t, func(t *testing.T, level catalog.SyncLevel) {
		r := newRig(t, level, smallSegment)
		r.store.flusher = startFlusher()
		defer r.store.flusher.stop()
		var others sync.WaitGroup
		var done atomic.Bool
		var chunks atomic.Int64
		defer others.Wait()
		defer done.Store(true)
		repeat := func(call func() error) {
			others.Go(func() {
				for !done.Load() {
					if err := call(); err != nil {
						t.Error(err)
						return
					}
					time.Sleep(50 * time.Microsecond)
				}
			})
		}
		repeat(r.log.Sync)
		repeat(r.log.Checkpoint)
		repeat(r.log.Sweep)
		for _, offset := range []batch.Position{0, 7} {
			repeat(func() error {
				from := offset
				if segments := r.log.Segments(); len(segments) > 0 {
					from += segments[len(segments)/2].First
				}
				return follow(r.log.NewReader(catalog.Cursor{Position: from}), &chunks)
			})
		}
		for round := 0; (round < 60 || chunks.Load() < 60) && !t.Failed(); round++ {
			r.fill(5)
			if end := r.log.End(); round%2 == 0 {
				r.newSpan(end - 16)
			} else {
				r.truncate(end - 6)
				r.extend()
			}
			must(t, r.reconcile())
			if segments := r.log.Segments(); len(segments) > 8 {
				must(t, r.detach(segments[4].First, round%3 == 0))
			}
		}
		if r.check(); len(r.lost)+len(r.failures) > 0 {
			t.Errorf("lost %v, failures %v", r.lost, r.failures)
		}
	})
}

// follow reads to the end, and insists that each message is the one written for its place.
func follow(reader *Reader, chunks *atomic.Int64) error {
	defer reader.Close()
	for {
		chunk, err := reader.Next(catalog.Unbounded)
		if errors.Is(err, fault.Truncated) || errors.Is(err, fault.Lost) || errors.Is(err, fault.Purged) {
			return nil
		} else if err != nil || chunk.End == chunk.From {
			return err
		}
		messages, err := messagesOf(chunk)
		if err != nil {
			return err
		}
		for i, message := range messages {
			if want := text(chunk.Span, chunk.From+batch.Position(i), 20); message != want {
				return fmt.Errorf("read %q, want %q", message, want)
			}
		}
		chunks.Add(1)
	}
}

// sweptFS deletes a file between the listing of its folder and any look at it.
type sweptFS struct {
	vfs.FS
	swept string
}

func (f sweptFS) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := f.FS.ReadDir(name)
	return entries, errors.Join(err, f.RemoveAll(f.swept))
}

func TestAListingPassesOverAFileThatIsSweptMeanwhile(t *testing.T) {
	dir := t.TempDir()
	for _, first := range []batch.Position{0, 10} {
		must(t, os.WriteFile(segmentPath(dir, first, segmentSuffix), []byte("abc"), 0o600))
	}
	files, err := listFiles(sweptFS{vfs.OS(), segmentPath(dir, 0, segmentSuffix)}, dir, segmentSuffix)
	if err != nil || len(files) != 1 || files[0] != (Segment{10, 3}) {
		t.Errorf("got %v, %v", files, err)
	}
}
