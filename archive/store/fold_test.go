package store

import (
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// fillSpans writes so many spans, of some batches each.
func (r *rig) fillSpans(spans, batches int) {
	for range spans {
		r.newSpan(r.log.End())
		must(r.t, r.reconcile())
		r.fill(batches)
	}
}

// offer puts the segments of an image into the staging folder.
func (r *rig) offer(image crashfs.Image) {
	dir := filepath.Join(r.log.dir, stagingDir)
	must(r.t, vfs.MakeDir(r.fs, dir))
	for path, content := range image {
		if filepath.Ext(path) == segmentSuffix {
			must(r.t, vfs.ReplaceFile(r.fs, filepath.Join(dir, filepath.Base(path)), []byte(content)))
		}
	}
}

func (r *rig) attachDownTo(to batch.Position) error {
	staging, err := r.log.Staging()
	for err == nil && staging.Reached() > to {
		err = staging.AddLocal()
	}
	if err != nil {
		return err
	}
	carried, err := staging.Carried(to)
	must(r.t, err)
	r.apply(catalog.Mutation{Attach: &catalog.Attach{To: to, Checked: r.recording().Extent(), Carried: carried}})
	return r.reconcile()
}

func TestSegmentsOfFoldedSpansAreAttachedAgain(t *testing.T) {
	r := newRig(t, catalog.SyncNone, 1<<20)
	r.width = 5000 // so that a span has several index entries, and a segment several spans
	r.raiseFormat()
	r.fillSpans(6, 13)
	r.truncate(r.log.End() - 2) // inside a batch
	r.extend()
	must(t, r.reconcile())
	r.fillSpans(6, 13)
	r.width = 20
	r.fillSpans(20, 1)
	end := r.log.EndSegment()
	r.fill(1)
	must(t, r.log.Checkpoint())
	before, segments, cold := r.recording().Spans, r.log.Segments(), r.image()

	must(t, r.detach(end, true))
	if got := len(r.recording().Spans); got != 18 {
		t.Fatalf("%d of %d spans are left", got, len(before))
	}
	r.offer(cold)
	for _, to := range []batch.Position{segments[3].First, segments[1].First, 0} {
		must(t, r.attachDownTo(to))
		r.check()
	}
	same := func(a, b catalog.Span) bool { return a.ID == b.ID && a.First == b.First && a.Fold == b.Fold }
	if after := r.recording().Spans; !slices.EqualFunc(after, before, same) {
		t.Errorf("the spans are %v, and were %v", after, before)
	}
}

func TestATruncatedSegmentIsForeignAmongFoldedSpans(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.raiseFormat()
	r.fillSpans(6, 3)
	must(t, r.log.Checkpoint())
	dropped := crashfs.Image{name(48, segmentSuffix): r.image()[name(48, segmentSuffix)]}
	r.truncate(24)
	r.extend()
	must(t, r.reconcile())
	r.fillSpans(30, 3)
	must(t, r.log.Checkpoint())
	r.offer(r.image())
	r.offer(dropped)
	must(t, r.detach(r.log.End()-12, true))
	if err := r.attachDownTo(48); !errors.Is(err, fault.Conflict) {
		t.Errorf("the attach gave %v", err)
	}
}

func TestAMemberThatWasLongAwayCutsATailWhoseSpanAndCutAreForgotten(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.raiseFormat()
	r.fill(3 * 110)
	must(t, r.log.Checkpoint())
	away := r.image()

	r.truncate(12)
	for range 100 {
		r.extend()
		must(t, r.reconcile())
		r.fill(4)
		r.truncate(r.log.End() - 4)
	}
	r.extend()
	must(t, r.reconcile())
	r.fill(1)
	start := r.log.End() - 4
	must(t, r.detach(start, true))
	if recording := r.recording(); !recording.FrontForgotten || recording.Cuts[0].Position == 12 {
		t.Fatalf("the first cut is still known: %+v", recording.Cuts[0])
	}

	r.discard()
	r.mount(away)
	var err error
	r.log, err = r.store.OpenLog(r.recording(), 12*110, r)
	must(t, errors.Join(err, r.log.Sweep()))
	if len(r.orphans) > 0 {
		t.Errorf("nothing explains the cuts %v", r.orphans)
	}
	if r.log.End() != start || len(r.log.Segments()) > 0 || len(r.lost) > 0 || len(r.disowned) == 0 {
		t.Errorf("the log ends at %d and not %d, with losses at %v", r.log.End(), start, r.lost)
	}
}
