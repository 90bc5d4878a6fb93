package epoch

import (
	"context"
	"maps"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

const (
	// A sync that took shortSync or less has left too little behind to be worth another while appends go on.
	shortSync     = 20 * time.Millisecond
	maxSyncsAhead = 4
)

// Roll is Stop that starts the recording's successor in the same mutation, whose Roll it completes. It returns the
// recording as it has ended, which may be by another request's roll or stop. It heeds InTurns.
func (e *Epoch) Roll(ctx context.Context, r *catalog.Recording, mutation catalog.Mutation) (*catalog.Recording, error) {
	if err := e.syncAhead(ctx, r.ID); err != nil {
		return nil, err
	}
	if mutation.Roll == nil {
		mutation.Roll = &catalog.Roll{}
	}
	if err := e.Stop(ctx, r, mutation); err != nil {
		return nil, err
	}
	return e.plane.Reconciled().Recording(r.ID)
}

// syncAhead does the slow part of a roll while appends go on, so that producers wait only for the last of them.
func (e *Epoch) syncAhead(ctx context.Context, id catalog.RecordingID) error {
	replica, err := e.plane.Replica(id)
	if err != nil {
		return err
	}
	defer replica.Release()
	replica.Log().RecallProducers(maps.Keys(replica.Connected()))
	for range maxSyncsAhead {
		began := time.Now()
		if err := e.SyncOnMajority(ctx, id, replica.View().Commit); err != nil {
			return err
		}
		if time.Since(began) <= shortSync {
			break
		}
	}
	return nil
}

// rollAt completes a roll for a span that was sealed at a position.
func rollAt(roll catalog.Roll, replica *plane.Replica, span batch.SpanID, end batch.Position) *catalog.Roll {
	replica.Log().RecallProducers(maps.Keys(replica.Connected()))
	ending := replica.Log().Ending()
	roll.Span, roll.At = span, end
	roll.Producers, roll.Newest, roll.Bytes = ending.Producers, ending.Newest, ending.Bytes
	return &roll
}

// NewestDay is Catalog.CarriedOn once that day is stopped, blocked or has started in this epoch.
func (e *Epoch) NewestDay(ctx context.Context, id catalog.RecordingID, tag batch.Tag) (*catalog.Recording, error) {
	c, err := e.plane.Await(ctx, e.store.Applied().Index)
	if err != nil {
		return nil, ErrEnded
	}
	for {
		newest, err := c.CarriedOn(id, tag)
		if err != nil {
			return nil, err
		}
		c, err = e.AwaitTakeover(ctx, newest.ID)
		if err != nil {
			return nil, err
		}
		if now := c.Recordings.Get(newest.ID); now != nil && !now.Rolled() {
			return now, nil
		}
	}
}
