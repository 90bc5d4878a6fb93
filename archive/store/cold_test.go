package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// coldRig is a rig whose copies of the batches also stand in for a cold store.
type coldRig struct {
	*rig
	hangs bool
}

func newColdRig(t *testing.T, level catalog.SyncLevel, segmentSize int64) *coldRig {
	r := &coldRig{rig: newRig(t, level, segmentSize)}
	r.raiseFormat()
	r.apply(catalog.Mutation{Cold: &catalog.ColdChange{Adopt: &catalog.ColdStore{Marker: "m"}}})
	r.connect()
	return r
}

// connect comes after each change of the catalog, and each restart.
func (r *coldRig) connect() {
	r.store.catalog.Store(r.catalog)
	r.store.UseColdStore(context.Background(), r)
}

func (r *coldRig) holding(position batch.Position) batch.Batch {
	after := slices.IndexFunc(r.batches, func(b batch.Batch) bool { return b.Header().First > position })
	if after < 0 {
		after = len(r.batches)
	}
	return r.batches[after-1]
}

func (r *coldRig) BatchAt(_ context.Context, _ catalog.Object, position batch.Position) (batch.Batch, error) {
	return r.holding(position), nil
}

func (r *coldRig) FindTime(_ context.Context, o catalog.Object, t batch.Time) (batch.Position, error) {
	position := o.First
	for position < o.End && r.holding(position).Header().Time < t {
		position++
	}
	return position, nil
}

func (r *coldRig) NewReader(_ func(batch.Position) (catalog.Object, bool), from batch.Position) ColdReader {
	return &rigReader{r, from}
}

type rigReader struct {
	rig      *coldRig
	position batch.Position
}

func (r *rigReader) Close() {}

func (r *rigReader) Next(ctx context.Context, recording *catalog.Recording, limit batch.Position) (Chunk, error) {
	if r.rig.hangs {
		<-ctx.Done()
		return Chunk{}, ctx.Err()
	}
	b := r.rig.holding(r.position)
	end, _ := recording.Owns(b.Header())
	chunk := Chunk{Span: b.Header().Span, From: r.position, End: min(end, limit), Data: b}
	r.position = chunk.End
	return chunk, nil
}

// offload uploads the segments below a boundary and leaves them to the store. The log does not hear of it yet.
func (r *coldRig) offload(to batch.Position) {
	for _, segment := range r.log.Segments() {
		if segment.First >= to {
			break
		}
		end := r.log.segmentEnd(SegmentAt(r.log.segments, segment.First))
		r.apply(catalog.Mutation{Cold: &catalog.ColdChange{Upload: &catalog.Upload{Marker: "m", Object: catalog.Object{
			Recording: 1, First: segment.First, End: end, Span: r.recording().CursorAt(end).Span, StartsSegment: true,
			Oldest: r.holding(segment.First).Header().Time, Newest: r.holding(end - 1).Header().Time,
		}}}})
	}
	producers, err := r.log.ProducersAt(to, nil)
	must(r.t, err)
	r.apply(catalog.Mutation{Cold: &catalog.ColdChange{Offload: &catalog.Offload{
		Recording: 1, To: r.recording().CursorAt(to), Producers: producers, Checked: r.catalog.LastObject,
	}}})
	r.connect()
}

func (r *coldRig) step() {
	t, end, local := r.t, r.log.End(), r.recording().LocalStart()
	switch r.random.IntN(10) {
	case 0, 1:
		to := end
		if segments := r.log.Segments(); len(segments) > 0 && r.random.IntN(3) > 0 {
			to = segments[r.random.IntN(len(segments))].First
		}
		r.offload(to)
		if r.random.IntN(2) == 0 {
			must(t, r.reconcile())
			must(t, r.log.Sweep())
		} else {
			r.crashAndCatchUp() // as a member that was away
		}
	case 2:
		r.truncate(local + batch.Position(r.random.IntN(int(end-local)+1)))
		r.extend()
		must(t, r.reconcile())
	case 3:
		for segment := range r.catalog.UploadedSegments(1, r.recording().ColdPart()) {
			must(t, r.detach(segment.End, true))
			break
		}
	case 4:
		r.crashAndCatchUp()
	default:
		must(t, r.write(batch.ProducerID(r.random.IntN(3)), 1+r.random.IntN(5), 1+r.random.IntN(5)))
		must(t, r.acknowledge())
	}
	r.connect()
}

func (r *coldRig) crashAndCatchUp() {
	messages, peer := r.messages, r.batches
	r.crash([]crashfs.Loss{crashfs.Nothing, crashfs.Everything, crashfs.Holes, crashfs.Some}[r.random.IntN(4)])
	r.connect()
	must(r.t, r.log.Append(peer[len(r.batches):]))
	must(r.t, r.log.Sweep())
	r.messages, r.batches, r.lost = messages, peer, nil
}

// checkFilesAndTimes insists that no file is left in the cold part, and that times are found on both sides of its end.
func (r *coldRig) checkFilesAndTimes() {
	recording, end := r.recording(), r.log.End()
	files, err := listFiles(r.fs, r.log.dir, segmentSuffix)
	must(r.t, err)
	if len(files) > 0 && files[0].First != recording.LocalStart() {
		r.t.Fatalf("the files begin at %d, want %d", files[0].First, recording.LocalStart())
	}
	if recording.Start == end {
		return
	}
	position := recording.Start + batch.Position(r.random.IntN(int(end-recording.Start)))
	want := r.holding(position).Header().Time
	if got, err := r.log.TimeAt(position); got != want || err != nil {
		r.t.Fatalf("the time at %d is %d (%v), want %d", position, got, err, want)
	}
	for position > recording.Start && r.holding(position-1).Header().Time >= want {
		position--
	}
	if got, err := r.log.PositionAt(want); got != position || err != nil {
		r.t.Fatalf("the time %d is at %d (%v), want %d", want, got, err, position)
	}
	oldest, newest, err := r.log.Times()
	if oldest != r.holding(recording.Start).Header().Time || newest != r.holding(end-1).Header().Time || err != nil {
		r.t.Fatalf("the times are %d to %d (%v)", oldest, newest, err)
	}
}

func TestLogWithAColdPartAgainstAModel(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newColdRig(t, levels[seed%3], []int64{1, 300, smallSegment, 2000}[seed%4])
			r.random = rand.New(rand.NewPCG(seed, 0))
			for range 80 {
				r.step()
				r.check()
				checkProducers(r.rig)
				r.checkFilesAndTimes()
			}
			if r.recording().LocalStart() == 0 {
				t.Error("nothing went to the cold store")
			}
		})
	}
}

func TestADisownedTailIsKeptThoughItsPositionsHaveGoneToTheColdStore(t *testing.T) {
	reopen := func(r *rig, next *catalog.Recording) (err error) {
		must(t, r.log.Close())
		r.log, err = r.store.OpenLog(next, r.mark, r)
		return err
	}
	reconcile := func(r *rig, next *catalog.Recording) error { return r.log.Reconcile(next, r) }
	for name, learn := range map[string]func(*rig, *catalog.Recording) error{"running": reconcile, "starting": reopen} {
		for _, cutAt := range []batch.Position{0, 4, 8, 12} {
			for _, coldUpTo := range []batch.Position{cutAt, cutAt + 4, 24} {
				t.Run(fmt.Sprintf("%s, cut at %d, cold up to %d", name, cutAt, coldUpTo), func(t *testing.T) {
					r := newRig(t, catalog.SyncData, smallSegment)
					r.fill(5)
					r.mark = r.log.End()
					span, tail := r.recording().LastSpan().ID, r.batches[cutAt/4]
					r.newSpan(cutAt)
					next := *r.recording()
					next.LocalFrom = coldUpTo

					must(t, learn(r, &next))
					must(t, reopen(r, &next)) // with the files unswept, which must not make a second loss
					must(t, r.log.Sweep())
					reported := slices.Equal(r.orphans, []orphan{{span, cutAt}})
					if len(r.lost) > 0 || !reported || r.log.End() != coldUpTo {
						t.Errorf("lost %v, orphans %v, end %d", r.lost, r.orphans, r.log.End())
					}
					kept := false
					for path, content := range r.image() {
						kept = kept || strings.Contains(path, setAsideDir) && strings.HasPrefix(content, string(tail))
						if strings.HasSuffix(path, segmentSuffix) || strings.HasSuffix(path, sidecarSuffix) {
							t.Errorf("%s is left", path)
						}
					}
					if !kept {
						t.Error("the tail is not set aside")
					}
				})
			}
		}
	}
}

func TestReaderGoesOnWhileItsFilesGo(t *testing.T) {
	r := newColdRig(t, catalog.SyncNone, smallSegment)
	r.fill(12)
	reader, local := r.log.NewReader(catalog.Cursor{}), r.log.NewLocalReader(catalog.Cursor{})
	defer reader.Close()
	defer local.Close()
	var got []string
	for limit := batch.Position(5); len(got) < len(r.messages); limit += 5 {
		chunk, err := reader.Next(limit)
		must(t, err)
		messages, err := messagesOf(chunk)
		must(t, err)
		got = append(got, messages...)
		if limit == 5 {
			r.offload(24)
			must(t, r.reconcile())
			must(t, r.log.Sweep())
		}
	}
	if !slices.Equal(got, r.messages) {
		t.Errorf("read %v", got)
	}
	_, err := local.Next(catalog.Unbounded)
	wantFault(t, err, fault.Purged)
}

func TestReaderGivesUpOnAColdStoreThatHangs(t *testing.T) {
	r := newColdRig(t, catalog.SyncNone, smallSegment)
	r.fill(6)
	r.offload(12)
	must(t, r.reconcile())
	r.hangs = true
	synctest.Test(t, func(t *testing.T) {
		reader, began := r.log.NewReader(catalog.Cursor{}).WithPatience(time.Second), time.Now()
		defer reader.Close()
		_, err := reader.Next(catalog.Unbounded)
		for errors.Is(err, ErrColdIsSlow) {
			_, err = reader.Next(catalog.Unbounded)
		}
		if !errors.Is(err, fault.Unavailable) || !strings.Contains(err.Error(), "position 0") ||
			time.Since(began) != coldPatience {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
