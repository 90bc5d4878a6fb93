// Package mirror copies from other clusters: single recordings for replications, and all of its source for a standby.
// Each is an entry in the catalog, and whichever member leads runs a job for it (jobs.go). The jobs reach their source
// (source.go), hold its retention back (lease.go) and write (window.go) in the same way. They differ in what they
// write: a replication makes batches of its own, under this cluster's ids, and a standby keeps the source's.
package mirror

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
)

// Mirror is this member's part in that work. Its exported fields are set before any method is called,
// and not changed afterwards. A method that takes an epoch is for the leader.
type Mirror struct {
	Self        *peer.Self
	Store       *store.Store
	Plane       *plane.Plane
	Credentials Credentials
	Raft        *consensus.Node
	Clock       *clock.Clock
	Files       *segments.Files
	IDs         ids.Source
	Log         zerolog.Logger

	// These are the settings of the same names.
	MaxRecordings    int
	MaxChannelSize   int64
	ReplicationLease time.Duration

	mu    sync.Mutex // guards the views, and is held over nothing else
	views api.SourceViews
	site  siteView
	// writing is held by a standby's copier while it changes a recording, and by a forced promotion throughout.
	writing wait.Turn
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

// Stop ends the replication into a recording, in whichever day it has got to, or clears one that has failed.
func Stop(ctx context.Context, e *epoch.Epoch, r *catalog.Recording, mutation catalog.Mutation) error {
	for {
		mutation.Recording = r.ID
		if err := stopInDay(ctx, e, r, mutation); err != nil {
			return err
		}
		// A stop shares the seal of a roll that is under way, and then has stopped nothing.
		newest, err := e.NewestDay(ctx, r.ID, r.Tag)
		if err != nil {
			return fault.From(err, fault.OutcomeUnknown)
		}
		isSame := newest.Replication != nil && newest.Replication.ID == r.Replication.ID
		hasMoved := r.Replication.State == catalog.ReplicationRolled || isSame
		if newest.ID == r.ID || !hasMoved {
			return nil
		}
		r = newest
	}
}

func stopInDay(ctx context.Context, e *epoch.Epoch, r *catalog.Recording, mutation catalog.Mutation) error {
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
