package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// joining migrates one of two adjoining recordings into the other, which is the rig's.
type joining struct {
	*rig
	sourceID catalog.RecordingID
	source   *Log // nil once purged
}

// newJoining begins where the migration has been committed, and no file has moved.
func newJoining(t *testing.T, level catalog.SyncLevel, ontoEnd bool) *joining {
	r := newRig(t, level, smallSegment)
	var logs []*Log
	for r.subject = range 2 {
		if r.subject > 0 {
			r.apply(catalog.Mutation{
				Create: &catalog.Create{
					Channel:     "orders",
					SyncLevel:   level,
					SegmentSize: catalog.MinSegmentSize,
					Tag:         8,
					Start:       r.mark,
				},
			})
			r.recording().SegmentSize, r.log = smallSegment, nil
			must(t, r.open())
		}
		r.fill(5)
		r.truncate(r.log.End())
		must(t, errors.Join(r.reconcile(), r.log.PrepareMove()))
		logs = append(logs, r.log)
	}
	if ontoEnd {
		r.subject = 0
	}
	r.log, r.mark = logs[r.subject], r.recording().Stop
	source := r.recordings()[1-r.subject]
	r.apply(catalog.Mutation{
		Migrate: &catalog.Migrate{Source: source.ID, SourceChecked: source.Extent(), Checked: r.recording().Extent()},
	})
	r.store.catalog.Store(r.catalog)
	return &joining{rig: r, sourceID: source.ID, source: logs[1-r.subject]}
}

func (j *joining) fork() *joining { return &joining{rig: new(*j.rig), sourceID: j.sourceID} }

func (j *joining) closeSource() {
	if j.source != nil {
		must(j.t, j.source.Close())
		j.source = nil
	}
}

func (j *joining) discard() {
	j.closeSource()
	j.rig.discard()
}

func (j *joining) restart() (err error) {
	j.closeSource()
	j.store.catalog.Store(j.catalog)
	if source, purged := j.catalog.Recording(j.sourceID); purged == nil {
		j.source, err = j.store.OpenLog(source, source.Stop, j)
	} else {
		err = j.purge()
	}
	return errors.Join(err, j.open())
}

func (j *joining) give() error {
	source, err := j.catalog.Recording(j.sourceID)
	if err == nil {
		err = j.source.Reconcile(source, j)
	}
	if err != nil {
		return err
	}
	return j.source.Sweep()
}

func (j *joining) take() error {
	if err := j.reconcile(); err != nil {
		return err
	}
	j.mark = j.log.End()
	return j.log.Sweep()
}

func (j *joining) decidePurge() (err error) {
	id := j.recording().ID
	j.closeSource()
	j.catalog, _, err = j.catalog.Apply(j.catalog.Index+1, catalog.Mutation{Recording: j.sourceID, Purge: true})
	j.subject = slices.IndexFunc(j.recordings(), func(r *catalog.Recording) bool { return r.ID == id })
	j.store.catalog.Store(j.catalog)
	return err
}

func (j *joining) purge() error { return j.store.RemoveRecording(j.sourceID) }

func (j *joining) verify() {
	if j.check(); len(j.lost) > 0 {
		j.t.Fatalf("lost %v", j.lost)
	}
}

func (j *joining) verifyDone() {
	for path := range j.image() {
		if strings.Contains(path, incomingDir) && !strings.HasSuffix(path, "/") || strings.HasPrefix(path, fmt.Sprintf("%s/%d/", recordingsDir, j.sourceID)) {
			j.t.Fatalf("%s is left", path)
		}
	}
	j.extend()
	must(j.t, j.reconcile())
	j.fill(1)
	j.check()
}

func TestSegmentMigrationSurvivesEveryInterruption(t *testing.T) {
	t.Parallel()
	type j = *joining
	// Whichever side gets there first moves the files.
	sourceFirst := []func(j) error{j.give, j.take, j.decidePurge, j.purge}
	destinationFirst := []func(j) error{j.take, j.give, j.decidePurge, j.purge}
	for what, c := range map[string]struct {
		ontoEnd bool
		level   catalog.SyncLevel
		steps   []func(j) error
	}{
		"in front, source first":          {false, catalog.SyncNone, sourceFirst},
		"in front, destination first":     {false, catalog.SyncData, destinationFirst},
		"onto the end, source first":      {true, catalog.SyncData, sourceFirst},
		"onto the end, destination first": {true, catalog.SyncNone, destinationFirst},
	} {
		t.Run(what, errand[j]{
			begin: func(t *testing.T) j { return newJoining(t, c.level, c.ontoEnd) },
			steps: c.steps,
			calls: []crashfs.Op{crashfs.Mkdir, crashfs.SyncDir, crashfs.Rename, crashfs.Remove},
		}.run)
	}
}
