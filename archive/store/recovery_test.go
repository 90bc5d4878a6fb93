package store

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

func TestLossAfterAClippedBatchIsReported(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2)
	r.truncate(6)
	r.extend()
	must(t, r.reconcile())
	if len(r.lost) > 0 || !slices.Equal(r.disowned, []batch.Position{6}) {
		t.Fatalf("the truncation told lost %v, disowned %v", r.lost, r.disowned)
	}
	must(t, r.log.Checkpoint())
	r.fill(1)
	r.crash(crashfs.Everything)
	if !slices.Equal(r.lost, []batch.Position{6}) {
		t.Fatalf("lost %v, want 6", r.lost)
	}
}

func TestDisownedTailThatWasAlsoPurgedIsNoLoss(t *testing.T) {
	r := newRig(t, catalog.SyncNone, 1<<20)
	r.fill(6)
	r.newSpan(4)
	r.apply(catalog.Mutation{Detach: &catalog.Detach{To: r.recording().CursorAt(10)}})
	must(t, r.reconcile())
	if len(r.lost) > 0 || !slices.Equal(r.disowned, []batch.Position{10}) || r.log.End() != 10 {
		t.Fatalf("lost %v, disowned %v, end %d", r.lost, r.disowned, r.log.End())
	}
}

func TestForeignBatchInTheTailIsALoss(t *testing.T) {
	for what, change := range map[string]func(*batch.Header){
		"another recording": func(h *batch.Header) { h.Tag++ },
		"an unknown span":   func(h *batch.Header) { h.Span++ },
	} {
		r := newRig(t, catalog.SyncNone, smallSegment)
		r.fill(2)
		foreign := slices.Clone(r.batches[1])
		h := foreign.Header()
		change(&h)
		foreign.Stamp(h)
		image := r.image()
		image[name(0, segmentSuffix)] = string(r.batches[0]) + string(foreign)
		r.restartOn(image)
		if !slices.Equal(r.lost, []batch.Position{4}) {
			t.Errorf("%s: lost %v, want 4", what, r.lost)
		}
	}
}

func TestDamageBeforeALaterSegmentIsNeverTakenForATornTail(t *testing.T) {
	r := newRig(t, catalog.SyncData, smallSegment)
	r.fill(8)
	image := r.image()
	delete(image, name(0, sidecarSuffix))
	image[name(0, segmentSuffix)] = flipped(image[name(0, segmentSuffix)], usualBatch+70)
	r.mark = 0 // a power loss takes the mark with it
	r.restartOn(image)
	if !slices.Equal(r.lost, []batch.Position{4}) {
		t.Fatalf("lost %v, want 4", r.lost)
	}
}

func TestSegmentOfAFailedAppendDoesNotComeBack(t *testing.T) {
	r := newRig(t, catalog.SyncData, smallSegment)
	r.fill(2)
	r.failOnce(crashfs.Write, segmentSuffix, syscall.ENOSPC)
	if err := r.write(1, 20); !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	r.fill(1) // smaller, so it stays in the first segment
	r.crash(crashfs.Everything)
	r.fill(2)
	r.crash(crashfs.Everything)
	if r.log.End() != 20 {
		t.Fatalf("the log ends at %d, want 20", r.log.End())
	}
	r.check()
}

func TestFolderLeftByAKilledProcessIsSynced(t *testing.T) {
	r := newRig(t, catalog.SyncAll, smallSegment)
	must(t, r.fs.Mkdir(r.log.dir))
	r.fill(1)
	r.crash(crashfs.Everything)
	if r.log.End() != 4 {
		t.Fatalf("the log ends at %d, want 4", r.log.End())
	}
}

func TestDamagedLastBatchIsSetAsideAndRefilled(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(5)
	must(t, r.log.Checkpoint())
	sound, image, last := r.image(), r.image(), r.batches[4]
	file := name(12, segmentSuffix)
	image[file] = flipped(image[file], usualBatch+70)

	r.mark = 0
	r.restartOn(image)
	if !slices.Equal(r.lost, []batch.Position{16}) {
		t.Fatalf("lost %v, want 16", r.lost)
	}
	if aside := r.fs.Crash(crashfs.Everything, nil)["recordings/1/set-aside/00000000000000000012+148.bytes"]; aside != image[file][usualBatch:] {
		t.Errorf("set aside %q", aside)
	}
	must(t, r.log.Append([]batch.Batch{last}))
	if r.image()[file] != sound[file] {
		t.Error("the refilled segment differs")
	}

	r.discard()
	r.mount(image)
	if _, err := r.store.OpenLog(r.recording(), 0, refusingWitness{}); !errors.Is(err, syscall.EROFS) || !maps.Equal(r.image(), image) {
		t.Errorf("a witness's refusal gave %v, or the files changed", err)
	}
}

type refusingWitness struct{}

func (refusingWitness) Lost(batch.Position) error                   { return syscall.EROFS }
func (refusingWitness) Torn(batch.Position, Tear) error             { return syscall.EROFS }
func (refusingWitness) Disowned(batch.Position, batch.SpanID) error { return syscall.EROFS }

func TestDetachOvertakenByATruncationKeepsLaterMessages(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2)
	must(t, r.write(1, 20))
	late := catalog.Mutation{Detach: &catalog.Detach{To: r.recording().CursorAt(8), Delete: true}}
	r.truncate(8)
	r.extend()
	must(t, r.reconcile())
	r.fill(1) // would fit into the first segment
	r.apply(late)
	must(t, errors.Join(r.reconcile(), r.log.Sweep()))
	r.check()
}

func TestSweepDetachesOnlyWhatIsSynced(t *testing.T) {
	const detached = "recordings/1/detached/00000000000000000000.seg"
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(4)
	content := r.image()[name(0, segmentSuffix)]
	r.failOnce(crashfs.Sync, segmentSuffix, syscall.EIO)
	if err := r.detach(12, false); err == nil || len(r.failures) == 0 || r.image()[detached] != "" {
		t.Fatalf("after a failed sync: %v, failures %v", err, r.failures)
	}
	must(t, r.open())
	must(t, r.log.Sweep())
	if r.fs.Crash(crashfs.Everything, nil)[detached] != content {
		t.Error("a power loss takes the detached segment")
	}
}

func TestTornLastBatchAtEveryOffset(t *testing.T) {
	for _, whole := range []int{2, 3} { // inside a segment, and as its first
		r := newRig(t, catalog.SyncData, smallSegment)
		r.fill(whole)
		must(t, r.write(1, 4))
		end, image, file := batch.Position(4*whole), r.image(), name(r.log.tail.Base, segmentSuffix)
		content := image[file]
		for size := len(content) - usualBatch; size < len(content); size++ {
			for _, rest := range []string{"", strings.Repeat("\x00", len(content)-size)} {
				image[file], r.mark = content[:size]+rest, end
				r.restartOn(image)
				if r.log.End() != end || len(r.lost) > 0 {
					t.Fatalf("torn at %d: the log ends at %d, lost %v", size, r.log.End(), r.lost)
				}
				r.fill(1)
				if r.check(); r.image()[file] != content {
					t.Fatalf("torn at %d: the segment differs once written again", size)
				}
			}
		}
	}
}

func TestNewerBatchIsRefusedUntouched(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2)
	newer := slices.Clone(r.batches[1])
	newer[6] = 3
	binary.LittleEndian.PutUint32(newer, crc32.Checksum(newer[4:batch.HeaderSize], crc32.MakeTable(crc32.Castagnoli)))
	r.edit(func(image crashfs.Image) { image[name(0, segmentSuffix)] = string(r.batches[0]) + string(newer) })
	if _, err := r.read(0, catalog.Unbounded, (*Reader).Next); !errors.Is(err, fault.NewerFormat) {
		t.Errorf("a reader got %v", err)
	}
	image := r.image()
	if err := r.open(); !errors.Is(err, fault.NewerFormat) || !maps.Equal(r.image(), image) || len(r.lost) > 0 {
		t.Errorf("start-up gave %v, lost %v, or changed the files", err, r.lost)
	}
}

func TestStartUpSkipsWhatIsCheckpointed(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(60)
	must(t, r.log.Checkpoint())
	reads := 0
	r.fs.Before = func(op crashfs.Op, _ string) error {
		if op == crashfs.Read {
			reads++
		}
		return nil
	}
	if must(t, r.open()); reads > 2 || r.log.End() != 240 {
		t.Errorf("%d reads found the end at %d", reads, r.log.End())
	}
}

func FuzzSegmentRecovery(f *testing.F) {
	r := newRig(f, catalog.SyncNone, smallSegment)
	r.fill(3)
	must(f, r.log.Checkpoint())
	segment, index := r.image()[name(0, segmentSuffix)], r.image()[name(0, sidecarSuffix)]
	for _, seed := range []string{segment, segment[:200], flipped(segment, 10), flipped(segment, 220), segment + segment, ""} {
		f.Add(seed, index)
		f.Add(seed, "")
	}
	f.Fuzz(func(t *testing.T, segment, index string) {
		r := newRig(t, catalog.SyncNone, smallSegment)
		r.restartOn(crashfs.Image{
			"recordings/":          "",
			"recordings/1/":        "",
			name(0, segmentSuffix): segment,
			name(0, sidecarSuffix): index,
		})
		end := r.log.End()
		if !strings.HasPrefix(segment, r.image()[name(0, segmentSuffix)]) {
			t.Error("recovery rewrote the segment")
		}
		if got, err := r.read(0, end, (*Reader).Next); !errors.Is(err, fault.Damaged) && (err != nil || len(got) != int(end)) {
			t.Errorf("read %d of %d messages: %v", len(got), end, err)
		}
		if must(t, r.open()); r.log.End() != end {
			t.Errorf("a second recovery moved the end from %d to %d", end, r.log.End())
		}
	})
}
