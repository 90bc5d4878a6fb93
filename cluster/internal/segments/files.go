// Package segments changes and checks which files a recording has: it detaches, attaches, migrates,
// expires and verifies segments. The leader decides and commits, and every member does its share when
// the leader asks.
package segments

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
)

// Files is this member's part in that work. Its exported fields are set before any method is called,
// and not changed afterwards. A method that takes an epoch is for the leader.
type Files struct {
	Self  *peer.Self
	Calls *peer.Calls
	Raft  *consensus.Node
	Store *store.Store
	Plane *plane.Plane
	Clock *clock.Clock
	Log   zerolog.Logger
	Cold  *Cold // nil without a cold store

	moving   wait.Turn // taken while segments are attached or migrated
	trimming wait.Turn // taken while a recording's start is raised, or its end is lowered
	surveys  surveys
}

// AwaitTurnToMove comes before AttachTurn and Migrate, and before the recordings that they are given
// are looked up, since another move may change those. The caller calls done afterwards.
func (f *Files) AwaitTurnToMove(ctx context.Context) (done func(), err error) {
	if !f.moving.Take(ctx) {
		return nil, f.Self.CutShort(ctx)
	}
	return f.moving.Release, nil
}

// asOfNow makes the other members wait until their files reflect all that this one has applied.
func (f *Files) asOfNow() api.AsOf { return api.AsOf{Index: f.Store.Applied().Index} }

// replicaAsOf returns this member's copy of a recording once its files reflect a catalog entry. The caller
// must release it.
func (f *Files) replicaAsOf(ctx context.Context, asOf api.AsOf, id catalog.RecordingID) (*plane.Replica, error) {
	if _, err := f.Plane.Await(ctx, asOf.Index); err != nil {
		return nil, err
	}
	return f.Plane.Replica(id)
}
