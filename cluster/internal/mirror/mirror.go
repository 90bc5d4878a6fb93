// Package mirror copies recordings from other clusters. A replication is an entry in the catalog, and
// whichever member leads runs a copier for it.
package mirror

import (
	"context"
	"maps"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

// Mirror is this member's part in that work. Its exported fields are set before any method is called,
// and not changed afterwards. A method that takes an epoch is for the leader.
type Mirror struct {
	Self        *peer.Self
	Store       *store.Store
	Plane       *plane.Plane
	Credentials Credentials
	IDs         ids.Source
	Log         zerolog.Logger

	// MaxRecordings and MaxChannelSize are the settings of those names.
	MaxRecordings  int
	MaxChannelSize int64

	mu    sync.Mutex // guards views, and is held over nothing else
	views api.SourceViews
}

// Views returns what each copier last heard from its source. It is empty unless this member leads.
func (m *Mirror) Views() api.SourceViews {
	m.mu.Lock()
	defer m.mu.Unlock()
	views := api.SourceViews{}
	maps.Copy(views, m.views)
	return views
}

// View is Views for one replication.
func (m *Mirror) View(replication catalog.Index) api.SourceView {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.views[replication]
}

// AnswerSourceViews is Views for another member, which is making a status.
func (m *Mirror) AnswerSourceViews(context.Context, api.None) (api.SourceViews, error) {
	return m.Views(), nil
}

func (m *Mirror) updateView(replication catalog.Index, update func(*api.SourceView)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.views == nil {
		m.views = api.SourceViews{}
	}
	view := m.views[replication]
	update(&view)
	m.views[replication] = view
}

func (m *Mirror) dropView(replication catalog.Index) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.views, replication)
}

// RunCopiers is a leader's duty. It keeps one copier going for each running replication in the
// catalog, which is all that it takes for them to resume after a restart or a failover.
func (m *Mirror) RunCopiers(e *epoch.Epoch) {
	type running struct {
		replication catalog.Index
		stop        func() // returns once the copier has
	}
	copiers := map[catalog.RecordingID]running{}
	for !e.Ended() {
		changed := m.Plane.Changed.Next()
		c := m.Plane.Reconciled()
		for id, copier := range copiers {
			r, err := c.Recording(id)
			stillWanted := err == nil && r.Replicating() && r.Replication.ID == copier.replication
			if !stillWanted {
				copier.stop()
				delete(copiers, id)
			}
		}
		for r := range c.Recordings.With(catalog.IsReplicating) {
			if _, started := copiers[r.ID]; !started {
				copiers[r.ID] = running{replication: r.Replication.ID, stop: m.startCopier(e, r)}
			}
		}
		select {
		case <-changed:
		case <-e.Context().Done():
		}
	}
	for _, copier := range copiers {
		copier.stop()
	}
}

// Stop ends the replication into a recording, or clears one that has failed.
func Stop(ctx context.Context, e *epoch.Epoch, r *catalog.Recording, mutation catalog.Mutation) error {
	switch {
	case r.Replication == nil:
		return fault.New(fault.NotFound, "recording %d is no copy; list the replications to see which are", r.ID)
	case r.Replicating() && !r.Stopped:
		return e.Stop(ctx, r, mutation)
	case r.Replicating() || r.Replication.State == catalog.ReplicationFailed:
		mutation.Note = &catalog.ReplicationNote{ID: r.Replication.ID, End: catalog.ReplicationStopped}
		return e.Commit(ctx, mutation)
	}
	return nil
}
