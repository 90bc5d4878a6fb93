package store

import (
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// migrateOut moves all of the rig's recording in front of a second, empty one, whose log it returns
// still unreconciled.
func (r *rig) migrateOut() *Log {
	r.truncate(r.log.End())
	source := r.recording()
	r.apply(catalog.Mutation{
		Create: &catalog.Create{Channel: "orders", SegmentSize: catalog.MinSegmentSize, Tag: 8, Start: source.Stop},
	})
	log, err := r.store.OpenLog(r.second(), 0, r)
	must(r.t, err)
	r.t.Cleanup(func() { _ = log.Close() })
	r.applyToSecond(catalog.Mutation{
		Migrate: &catalog.Migrate{Source: source.ID, SourceChecked: source.Extent(), Checked: r.second().Extent()},
	})
	return log
}

func (r *rig) second() *catalog.Recording { return r.catalog.Recordings.Get(2) }

func (r *rig) applyToSecond(m catalog.Mutation) {
	m.Recording = r.second().ID
	var err error
	r.catalog, _, err = r.catalog.Apply(r.catalog.Index+1, m)
	must(r.t, err)
}

// filesIn lists the names of the files in a folder of the second recording.
func (r *rig) filesIn(folder string) (names []string) {
	for path := range r.image() {
		if name, inside := strings.CutPrefix(path, recordingsDir+"/2/"+folder+"/"); inside && name != "" {
			names = append(names, name)
		}
	}
	return names
}

func TestAnEmptyLogLosesNothingToAFrontThatIsNotHere(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2) // without an index file, it cannot be handed over
	log := r.migrateOut()
	if must(t, log.Reconcile(r.second(), r)); len(r.lost) > 0 || log.End() != 0 {
		t.Errorf("the log ends at %d, and reported losses at %v", log.End(), r.lost)
	}
}

func TestMigratedSegmentsThatWereDetachedAndThenDeletedLeaveNothing(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(6)
	must(t, r.log.Checkpoint())
	log := r.migrateOut()
	r.applyToSecond(catalog.Mutation{Detach: &catalog.Detach{To: r.second().CursorAt(12)}})
	must(t, log.Reconcile(r.second(), r))
	if got := r.filesIn(detachedDir); len(got) != 1 || log.End() != 24 {
		t.Errorf("the log ends at %d, and these are detached: %v", log.End(), got)
	}

	must(t, log.Close())
	r.applyToSecond(catalog.Mutation{DeleteDetached: true})
	log, err := r.store.OpenLog(r.second(), 24, r)
	must(t, err)
	defer log.Close()
	must(t, log.Sweep())
	if left := slices.Concat(r.filesIn(incomingDir), r.filesIn(detachedDir)); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
}

func TestPurgedSegmentsAreNoLossWhereAMigrationHasFilledTheirPositions(t *testing.T) {
	r := newRig(t, catalog.SyncNone, smallSegment)
	r.fill(2)
	must(t, r.log.Checkpoint())
	away := r.image()

	r.fill(5)
	must(t, r.detach(24, true))
	r.apply(catalog.Mutation{Create: &catalog.Create{Channel: "copy", SegmentSize: catalog.MinSegmentSize, Tag: 8}})
	r.applyToSecond(catalog.Mutation{Stop: &catalog.Stop{Span: r.second().LastSpan().ID, At: 24}})
	source := r.second()
	r.apply(catalog.Mutation{
		Migrate: &catalog.Migrate{Source: source.ID, SourceChecked: source.Extent(), Checked: r.recording().Extent()},
	})

	r.discard()
	r.mount(away)
	var err error
	r.log, err = r.store.OpenLog(r.recording(), 8, r)
	must(t, err)
	if len(r.orphans) > 0 || len(r.lost) > 0 || r.log.End() != 0 {
		t.Errorf("orphans %v, lost %v, end %d", r.orphans, r.lost, r.log.End())
	}
}
