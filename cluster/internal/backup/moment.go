package backup

import (
	"context"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// A restore point is the cluster at one moment, that at which its round began. Otherwise it could have a trade without
// its order, or only snapshots of messages that it lacks. The cluster moves on during the uploads, so the round enters
// them in its own copy of that moment's catalog too, and makes the manifest of that.

const (
	// momentsTried bounds how often a round begins again, because something was deleted before it was uploaded.
	momentsTried = 3
	// catalogReadings bounds the search for a moment at which the recordings stand still while their ends are read.
	catalogReadings = 20
)

// moment is a catalog, and where its recordings ended then.
type moment struct {
	began catalog.Index
	// ends has the recordings that had something to upload.
	ends map[catalog.RecordingID]batch.Position

	mu      sync.Mutex
	catalog *catalog.Catalog // with the objects that have been uploaded since
	entries catalog.Index    // how many of those have entered the cluster's catalog
}

// fixMoment sets the goals of a full round's tasks at one moment.
func (r *round) fixMoment(ctx context.Context) {
	m := &moment{}
	for range catalogReadings {
		m.catalog = r.look(func(changed *catalog.Recording) { r.enqueue(ctx, changed) })
		m.ends = r.readEnds(m.catalog)
		if sameRecordings(m.catalog, r.keeper.Store.Applied()) {
			break
		}
	}
	m.began, r.began = m.catalog.Index, m.catalog.Index
	for id, end := range m.ends {
		r.tasks[id].goal = end
		r.leader.board.expect(id, m.catalog.Recordings.Get(id).Uploaded(), end)
	}
	r.leader.moment.Store(m)
}

func sameRecordings(earlier, later *catalog.Catalog) bool {
	for range later.ChangedSince(earlier) {
		return false
	}
	return true
}

// readEnds returns where the tasks' recordings end, all at one moment.
func (r *round) readEnds(c *catalog.Catalog) map[catalog.RecordingID]batch.Position {
	ends := map[catalog.RecordingID]batch.Position{}
	for id, t := range r.tasks {
		recording := c.Recordings.Get(id)
		if recording == nil || r.failed[id] != nil {
			continue
		}
		ends[id] = t.goal
		if recording.Stopped {
			ends[id] = recording.Stop
		}
	}
	for _, commit := range r.keeper.Plane.CommitsAtOnce(c) {
		if goal, wanted := ends[commit.Recording]; wanted {
			ends[commit.Recording] = max(goal, commit.At)
		}
	}
	return ends
}

// enter adds an object that is in the store, even if the cluster has purged its messages since. One that does not fit
// the moment is left out, and overtaken tells if that matters. Like the next two methods, it allows a nil moment.
func (m *moment) enter(upload catalog.Upload) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	mutation := catalog.Mutation{Epoch: m.catalog.Epoch.Number, Cold: &catalog.ColdChange{Upload: &upload}}
	m.catalog, _, _ = m.catalog.Apply(m.catalog.LogIndex()+1, mutation)
}

// noteEntry counts an upload that the cluster's catalog has taken.
func (m *moment) noteEntry() {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.entries++
}

// current returns the moment's catalog with the uploads so far.
func (m *moment) current() *catalog.Catalog {
	if m == nil {
		return &catalog.Catalog{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.catalog
}

// point returns the catalog for the manifest, given the cluster's. It comes after the uploads.
func (m *moment) point(now *catalog.Catalog) *catalog.Catalog {
	if onlyUploads := now.Index == m.began+m.entries; onlyUploads {
		return now // which the next round can tell to be unchanged
	}
	c := *m.current()
	c.Index = now.Index // manifests are in order of index, and a long round has written others on its way
	return &c
}

// overtaken returns the recordings that could not be uploaded as they were, since they were purged, cut or moved first.
func (m *moment) overtaken() (recordings []*catalog.Recording) {
	c := m.current()
	for id, end := range m.ends {
		r := c.Recordings.Get(id)
		whole := r.Uploaded() == end && !c.Objects.HasGap(r)
		if !whole && !isSpareSnapshot(c, r) {
			recordings = append(recordings, r)
		}
	}
	return recordings
}

// isSpareSnapshot reports whether a recording is a snapshot that nobody would load: unfinished, or not the newest.
func isSpareSnapshot(c *catalog.Catalog, r *catalog.Recording) bool {
	if !rules.IsSnapshot(r) {
		return false
	}
	for later := range c.Recordings.Within(catalog.Scope{Channel: r.Channel, After: r.ID}) {
		if later.Stopped {
			return true
		}
	}
	return !r.Stopped
}

// snapshotsFirst orders a queue, since a snapshot is purged as soon as two later ones are saved.
func (r *round) snapshotsFirst() {
	var snapshots, others []*task
	for _, t := range r.queue {
		if recording := r.backlog.seen.Recordings.Get(t.id); recording != nil && rules.IsSnapshot(recording) {
			snapshots = append(snapshots, t)
		} else {
			others = append(others, t)
		}
	}
	r.queue = append(snapshots, others...)
}
