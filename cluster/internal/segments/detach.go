package segments

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Detach raises the start of the mutation's recording to the segment that holds a position. Each member
// then moves the files below that into its detached folder.
func (f *Files) Detach(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, before batch.Position) error {
	const deleteFiles = false
	return f.raiseStart(ctx, e, mutation, before, deleteFiles)
}

// AwaitDetached returns once this member has moved a recording's detached files, and the others that are
// up have had a moment longer for theirs. It heeds epoch.InTurns. A failure to move them shows in status.
func (f *Files) AwaitDetached(ctx context.Context, id catalog.RecordingID) error {
	replica, err := f.replicaAsOf(ctx, f.asOfNow(), id)
	if err == nil {
		defer replica.Release()
	}
	for done := false; !done && err == nil; {
		var reached batch.Position
		reached, done, err = replica.Log().SweepUntil(time.Now().Add(epoch.CopyTurn))
		if err == nil && !done && epoch.IsInTurns(ctx) {
			return fault.New(fault.OutcomeUnknown, "the segments of recording %d are detached, but their files "+
				"have been moved only up to position %d so far; detach them again to wait", id, reached).At(reached)
		}
	}
	f.Calls.GatherDetached(ctx, f.Raft.Servers(), f.Store.Applied()) // each answers once it has moved its own
	return nil
}

// Purge is Detach, except that the files are deleted.
func (f *Files) Purge(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, before batch.Position) error {
	const deleteFiles = true
	return f.raiseStart(ctx, e, mutation, before, deleteFiles)
}

// Truncate commits a truncation, at a moment when no detach is between its look at the recording's end
// and its commit. That detach would otherwise go through for a position that is no longer there.
func (f *Files) Truncate(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation) error {
	if !f.trimming.Take(ctx) {
		return f.Self.CutShort(ctx)
	}
	defer f.trimming.Release()
	if mutation.Truncate.Byte == nil {
		mutation.Truncate = f.withAeronStop(mutation.Recording, *mutation.Truncate)
	}
	// The turn is kept until the outcome is known, even if the caller has given up.
	return e.Commit(e.Context(), mutation)
}

// withAeronStop adds the new stop position in bytes, if the recording has such positions. It goes without if that
// cannot be read, since truncating is one way to be rid of damage.
func (f *Files) withAeronStop(id catalog.RecordingID, truncate catalog.Truncate) *catalog.Truncate {
	r := f.Store.Applied().Recordings.Get(id)
	if r == nil || r.Aeron == nil || truncate.At >= r.Stop {
		return &truncate
	}
	replica, err := f.Plane.Replica(id)
	if err != nil {
		return &truncate
	}
	defer replica.Release()
	if stop, err := replica.ByteAt(truncate.At); err == nil {
		truncate.Byte = &stop
	}
	return &truncate
}

func (f *Files) raiseStart(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, before batch.Position, deleteFiles bool,
) error {
	if !f.trimming.Take(ctx) {
		return f.Self.CutShort(ctx)
	}
	defer f.trimming.Release()

	replica, view, err := e.Whole(ctx, mutation.Recording)
	if err != nil {
		return err
	}
	defer replica.Release()
	r, log := view.Recording, replica.Log()
	start, err := rules.DetachUpTo(r, committed(log, view.Commit), before, view.Commit)
	if err != nil {
		return err
	}
	if !deleteFiles && start > r.Start {
		if err := f.checkDetachable(log, r.ID); err != nil {
			return err
		}
	}
	mutation.Detach, err = detachTo(e, replica, r, start)
	if err != nil {
		return err
	}
	mutation.Detach.Delete = deleteFiles
	return e.Commit(ctx, mutation)
}

// PurgeAsSourceDid returns the purge that takes a standby's recording as near as it can get to its source's start.
// It is nil if no whole segment lies below that. The standby's copier calls it, so that nothing is being appended.
func PurgeAsSourceDid(
	ctx context.Context, e *epoch.Epoch, id catalog.RecordingID, start batch.Position,
) (*catalog.Detach, error) {
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	r, log := view.Recording, replica.Log()
	if end := log.End(); start < end {
		start, err = rules.DetachUpTo(r, committed(log, end), start, end)
	}
	if err != nil || start == r.Start {
		return nil, err
	}
	detach, err := detachTo(e, replica, r, start)
	if err != nil {
		return nil, err
	}
	detach.Delete = true
	return detach, nil
}

// checkDetachable lets a full disk pass, since detaching is one way to make room on it.
func (f *Files) checkDetachable(log *store.Log, id catalog.RecordingID) error {
	err := log.CheckDetachable()
	if err == nil || vfs.OutOfSpace(err) {
		return nil
	}
	return fault.New(fault.Conflict, "%s cannot move segments into the detached folder of recording %d (%v); "+
		"keep that folder on the data directory's filesystem, and copy from it", f.Self.Name, id, err)
}

// detachTo gathers what the catalog must remember of the messages below a new start.
func detachTo(
	e *epoch.Epoch, replica *plane.Replica, r *catalog.Recording, start batch.Position,
) (*catalog.Detach, error) {
	log := replica.Log()
	producers, err := log.ProducersAt(start, e.Absent(replica))
	if err != nil {
		return nil, err
	}
	newest, err := log.TimeBefore(start)
	if err != nil {
		return nil, err
	}
	detach := &catalog.Detach{To: r.CursorAt(start), Producers: producers, Newest: newest}
	if r.Aeron == nil || start <= r.Aeron.Floor.Position {
		return detach, nil
	}
	floor, err := replica.ByteAt(start)
	detach.Byte = &floor
	return detach, err
}

// AnswerDetached says which detached segments this member has, once it has moved them.
func (f *Files) AnswerDetached(ctx context.Context, request api.AsOf) (api.Detached, error) {
	c, err := f.Plane.Await(ctx, request.Index)
	if err != nil {
		return nil, err
	}
	_ = f.Plane.Sweep() // the plane tries again, and reports a failure
	files := api.Detached{}
	for _, r := range rules.WithDetached(c) {
		files[r.ID], err = f.Store.Detached(r)
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}
