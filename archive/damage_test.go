package archive

import (
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/crashfs"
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
	if _, err := r.log.ProducersAt(12); !errors.Is(err, fault.Unavailable) {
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
