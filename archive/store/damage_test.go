package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestRepairOfTwoMissingSegmentsSurvivesAPowerLoss(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(11)
	must(t, r.log.Checkpoint())
	image := r.image()
	delete(image, name(12, segmentSuffix))
	delete(image, name(24, segmentSuffix))
	r.restartOn(image)
	must(t, r.heal())
	r.crash(crashfs.Everything)
	r.check()
}

func TestStaleBoundaryIsNotDamage(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(5)
	r.newSpan(8)
	must(t, r.reconcile())
	if _, err := r.log.ProducersAt(12, nil); !errors.Is(err, fault.Unavailable) {
		t.Errorf("got %v", err)
	}
	r.check()
}

func TestUncheckedReaderFindsASegmentThatShrank(t *testing.T) {
	r := newRig(t, catalog.SyncNone, 1<<20)
	r.width = 4000
	r.fill(10)
	r.edit(func(image crashfs.Image) { image[name(0, segmentSuffix)] = image[name(0, segmentSuffix)][:50000] })
	if _, err := r.read(0, catalog.Unbounded, (*Reader).NextUnchecked); !errors.Is(err, fault.Damaged) {
		t.Fatalf("got %v", err)
	}
}

func TestDamageIsFoundAndRepairedToTheSameBytes(t *testing.T) {
	type change = func(crashfs.Image)
	seg := func(first batch.Position) string { return name(first, segmentSuffix) }
	idx := func(first batch.Position) string { return name(first, sidecarSuffix) }
	flip := func(file string, offset int) change {
		return func(i crashfs.Image) { i[file] = flipped(i[file], offset) }
	}
	cut := func(file string, size int) change { return func(i crashfs.Image) { i[file] = i[file][:size] } }
	remove := func(files ...string) change {
		return func(i crashfs.Image) {
			maps.DeleteFunc(i, func(file, _ string) bool { return slices.Contains(files, file) })
		}
	}
	const nowhere = catalog.Unbounded
	for what, c := range map[string]struct {
		change change
		at     batch.Position
	}{
		"payload bit":              {flip(seg(12), usualBatch+70), 16},
		"header bit":               {flip(seg(12), 9), 12},
		"bit in the last segment":  {flip(seg(48), 70), 48},
		"missing first segment":    {remove(seg(0)), 0},
		"missing segment":          {remove(seg(12)), 12},
		"two missing segments":     {remove(seg(12), seg(24)), 12},
		"and their index files":    {remove(seg(12), seg(24), idx(12), idx(24)), 12},
		"short inside a batch":     {cut(seg(12), 200), 16},
		"short between batches":    {cut(seg(12), usualBatch), 16},
		"empty segment":            {cut(seg(12), 0), 12},
		"missing index files":      {remove(idx(0), idx(12), idx(36)), nowhere},
		"damaged index file":       {flip(idx(12), 105), nowhere},
		"short index file":         {cut(idx(12), 50), nowhere},
		"another's index file":     {func(i crashfs.Image) { i[idx(12)] = i[idx(24)] }, nowhere},
		"no index, damaged before": {func(i crashfs.Image) { flip(seg(12), 70)(i); remove(idx(12), idx(24))(i) }, 12},
	} {
		for _, restart := range []bool{false, true} {
			t.Run(fmt.Sprint(what, " restart ", restart), func(t *testing.T) {
				r := newRig(t, catalog.SyncNone, smallSegment)
				r.fill(14)
				must(t, r.log.Checkpoint())
				sound := r.image()
				if r.edit(c.change); restart {
					must(t, r.open())
				}
				got, err := r.read(0, catalog.Unbounded, (*Reader).Next)
				if found, _ := errors.AsType[*fault.Error](err); c.at == nowhere {
					must(t, err)
				} else if found == nil || found.Code != fault.Damaged || *found.Position != c.at || len(got) != int(c.at) {
					t.Fatalf("read %d messages and then %v, want damage at %d", len(got), err, c.at)
				}
				if got, err := r.read(37, 47, (*Reader).Next); err != nil || !slices.Equal(got, r.messages[37:47]) {
					t.Errorf("a sound range gave %d messages: %v", len(got), err)
				}
				must(t, r.heal())
				must(t, r.log.CheckIndexes())
				r.check()
				if !maps.Equal(r.fs.Crash(crashfs.Everything, nil), sound) || len(r.lost) > 0 {
					t.Errorf("the repaired files differ, or lost %v", r.lost)
				}
			})
		}
	}
}

func TestRepairRefusesAnotherHistory(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(5)
	r.edit(func(image crashfs.Image) { delete(image, name(0, segmentSuffix)) })
	if _, err := r.read(0, 4, (*Reader).Next); !errors.Is(err, fault.Damaged) {
		t.Fatal(err)
	}
	other, image := slices.Clone(r.batches[0]), r.image()
	h := other.Header()
	h.Span++
	other.Stamp(h)
	if _, err := r.log.Repair(other); !errors.Is(err, fault.Conflict) || !maps.Equal(r.image(), image) {
		t.Errorf("got %v, or the files changed", err)
	}
}

func TestACutKeepsGoodDataAfterEarlierDamage(t *testing.T) {
	for _, offset := range []int{9, 20000} {
		r := newRig(t, catalog.SyncNone, 4<<20)
		r.width = 4000
		r.fill(40)
		must(t, r.log.Checkpoint())
		r.edit(func(image crashfs.Image) {
			image[name(0, segmentSuffix)] = flipped(image[name(0, segmentSuffix)], offset)
		})
		r.truncate(150)
		must(t, r.reconcile())
		if end, damage := r.log.End(), r.log.Damage(); end != 150 || len(damage) != 1 {
			t.Fatalf("the log ends at %d with damage %v, want 150 and one damaged batch", end, damage)
		}
		must(t, r.heal())
		r.check()
	}
}
