package segments

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
)

// AnswerStage gets segments ready for an attach, for one turn, and says how far this member has got.
func (f *Files) AnswerStage(ctx context.Context, request api.Stage) (api.Staged, error) {
	replica, err := f.replicaAsOf(ctx, request.AsOf, request.Recording)
	if err != nil {
		return api.Staged{}, err
	}
	defer replica.Release()
	log := replica.Log()
	if request.Discard {
		// A later leader may be counting on what is staged.
		if f.Store.Applied().Epoch.Number > request.Index {
			return api.Staged{}, epoch.ErrEnded
		}
		return api.Staged{}, log.Unstage()
	}
	staging, err := log.Staging()
	if err != nil {
		return api.Staged{}, err
	}

	var problem *fault.Error
	if err := f.stageForOneTurn(ctx, request, staging); err != nil {
		problem = fault.From(fmt.Errorf("%s: %w", f.Self.Name, err), fault.Unavailable)
	}
	return api.Staged{
		Staged: staging.Staged(), Reached: staging.Reached(), Lowest: staging.Lowest(), Problem: problem,
	}, nil
}

func (f *Files) stageForOneTurn(ctx context.Context, request api.Stage, staging *store.Staging) error {
	if request.To == nil {
		return nil
	}
	began := time.Now()
	for staging.Reached() > *request.To && time.Since(began) < epoch.CopyTurn {
		if err := f.stageNext(ctx, request, staging); err != nil {
			return err
		}
	}
	return nil
}

// stageNext takes the next older segment from this member's own files, or else from the holder's.
func (f *Files) stageNext(ctx context.Context, request api.Stage, staging *store.Staging) error {
	notHere := staging.AddLocal()
	if notHere == nil {
		return nil
	}
	next := slices.IndexFunc(request.Held, func(first batch.Position) bool { return first < staging.Reached() })
	if next < 0 {
		return notHere
	}
	if err := f.fetch(ctx, request, request.Held[next], staging); err != nil {
		return fault.New(fault.Unavailable, "copy a segment from %s: %v", request.Holder.Name(), err)
	}
	return nil
}

func (f *Files) fetch(ctx context.Context, request api.Stage, first batch.Position, into *store.Staging) error {
	holder, seated := f.Raft.Servers().Find(request.Holder)
	if !seated {
		return errors.New("it has left the cluster")
	}
	segment, err := f.Self.FetchStaged(ctx, holder, request.Recording, first)
	if err != nil {
		return err
	}
	defer segment.Close()
	return into.Add(first, segment)
}

// OpenStaged opens a segment that this member has staged, for another member to copy.
func (f *Files) OpenStaged(ctx context.Context, id catalog.RecordingID, first batch.Position) (vfs.File, error) {
	replica, err := f.replicaAsOf(ctx, api.AsOf{}, id)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	file, err := replica.Log().OpenStaged(first)
	if err != nil {
		return nil, fault.From(err, fault.NotFound)
	}
	return file, nil
}
