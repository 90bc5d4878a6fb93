package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestAppendRefusesWhatDoesNotFollow(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(1)
	for what, change := range map[string]func(*batch.Header){
		"a gap":        func(h *batch.Header) { h.First = 5 },
		"a repeat":     func(h *batch.Header) { h.First = 0 },
		"another span": func(h *batch.Header) { h.Span++ },
		"another tag":  func(h *batch.Header) { h.Tag++ },
	} {
		b := slices.Clone(r.batches[0])
		r.log.Stamp([]batch.Batch{b}, 0)
		h := b.Header()
		change(&h)
		b.Stamp(h)
		if err := r.log.Append([]batch.Batch{b}); !errors.Is(err, fault.Conflict) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	r.fill(1)
	r.check()
}

func TestTimeNeverGoesBack(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(3)
	r.crash(crashfs.Nothing)
	b := slices.Clone(r.batches[0])
	if r.log.Stamp([]batch.Batch{b}, 1); b.Header().Time != 80 {
		t.Errorf("stamped %d, want 80", b.Header().Time)
	}
}

func TestSteadyAppendAndReadAllocateNothing(t *testing.T) {
	r := newRig(t, catalog.SyncNone, 1<<30)
	r.store.fs = vfs.OS()
	var builder batch.Builder
	for range 100 {
		builder.Add([]byte("order"))
	}
	one := []batch.Batch{builder.Finish(1, 0)}
	var many []batch.Batch
	for range 64 {
		many = append(many, slices.Clone(one[0]))
	}
	reader := r.log.NewReader(catalog.Cursor{})
	defer reader.Close()
	cycle := func(batches []batch.Batch) float64 {
		return testing.AllocsPerRun(200, func() {
			r.log.Stamp(batches, 1)
			must(t, r.log.Append(batches))
			chunk, err := reader.Next(catalog.Unbounded)
			if err != nil || chunk.End != r.log.End() {
				t.Fatal(chunk.End, err)
			}
		})
	}
	if allocations := cycle(one); allocations > 0 {
		t.Errorf("%v allocations for one batch", allocations)
	}
	// A vectored write costs a few for the call, however many batches it carries.
	if allocations := cycle(many); allocations > 4 {
		t.Errorf("%v allocations for %d batches", allocations, len(many))
	}
}

func TestLogAgainstAModel(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, levels[seed%3], []int64{1, 300, smallSegment, 2000}[seed%4])
			r.random = rand.New(rand.NewPCG(seed, 0))
			for range 80 {
				randomStep(r)
				r.check()
				checkProducers(r)
			}
		})
	}
}

func randomStep(r *rig) {
	t, recording, end := r.t, r.recording(), r.log.End()
	between := func(low, high batch.Position) batch.Position {
		return low + batch.Position(r.random.IntN(int(high-low)+1))
	}
	switch r.random.IntN(12) {
	case 0:
		must(t, r.log.Checkpoint())
	case 1:
		r.log.flushStep()
	case 2:
		r.newSpan(between(recording.Settled(), end))
		must(t, r.reconcile())
	case 3:
		r.truncate(between(max(recording.Start, end-min(end, 15)), end))
		if r.random.IntN(2) == 0 {
			must(t, r.reconcile())
		}
		r.extend()
		must(t, r.reconcile())
	case 4:
		if segments := r.log.Segments(); len(segments) > 1 {
			must(t, r.detach(segments[r.random.IntN(len(segments))].First, r.random.IntN(2) == 0))
		}
	case 5:
		synced, mark, messages, peer := r.log.Synced(), r.mark, r.messages, r.batches
		r.crash([]crashfs.Loss{crashfs.Nothing, crashfs.Everything, crashfs.Holes, crashfs.Some}[r.random.IntN(4)])
		kept := r.log.End()
		if kept < synced || kept < mark && len(r.lost) == 0 {
			t.Fatalf("kept %d, with %d synced and %d acknowledged; lost %v", kept, synced, mark, r.lost)
		}
		must(t, r.log.Append(peer[len(r.batches):]))
		r.messages, r.batches, r.lost = messages, peer, nil
	default:
		must(t, r.write(batch.ProducerID(r.random.IntN(3)), 1+r.random.IntN(5), 1+r.random.IntN(5)))
		if r.random.IntN(2) == 0 {
			must(t, r.acknowledge())
		}
	}
	if len(r.lost) > 0 {
		t.Fatalf("lost %v without a crash", r.lost)
	}
}

// checkProducers compares the resend table with every batch of the history, purged ones too.
func checkProducers(r *rig) {
	r.t.Helper()
	next, end := map[batch.ProducerID]batch.Sequence{}, r.log.End()
	for i, b := range slices.Backward(r.batches) {
		h := b.Header()
		whole := h.End() == end
		if _, seen := next[h.Producer]; !seen {
			next[h.Producer] = h.Sequence + batch.Sequence(end-h.First)
		}
		if end = h.First; whole && h.Producer != 0 && i > len(r.batches)-30 {
			if first, stored, err := r.log.FindResent(h, 0); first != h.First || !stored || err != nil {
				r.t.Fatalf("a resend of %+v is at %d, %t, %v", h, first, stored, err)
			}
		}
	}
	for _, producer := range []batch.ProducerID{1, 2} {
		if got := r.log.NextSequence(producer); got != next[producer] {
			r.t.Fatalf("producer %d goes on from %d, want %d", producer, got, next[producer])
		}
	}
}
