package service

import (
	"cmp"
	"context"
	"iter"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Replicate begins to copy a recording from another cluster.
func (s *Service) Replicate(ctx context.Context, caller Caller, request api.Replicate) (api.Replicating, error) {
	if err := cmp.Or(caller.Needs(access.Admin), mirror.CheckRequest(request)); err != nil {
		return api.Replicating{}, err
	}
	mutation := mutationFor(caller, "replicate", 0, request)
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (api.Replicating, error) {
			earlier, done, err := c.Repeated(mutation)
			if err != nil {
				return api.Replicating{}, err
			}
			if done {
				return s.replicatingAlready(ctx, e, earlier.Recording, request)
			}
			into, until, err := s.Mirror.Begin(ctx, e, mutation, request)
			if err != nil {
				return api.Replicating{}, err
			}
			described, err := s.describeAfterChange(ctx, e, into)
			return api.Replicating{Recording: described, Until: until}, err
		})
}

// replicatingAlready answers a retry. The catalog does not keep the first answer, so how far the copy
// is to get is worked out again.
func (s *Service) replicatingAlready(
	ctx context.Context, e *epoch.Epoch, into catalog.RecordingID, request api.Replicate,
) (api.Replicating, error) {
	described, err := s.describeAfterChange(ctx, e, s.dayBeingCopied(into))
	if err != nil {
		return api.Replicating{}, err
	}
	out := api.Replicating{Recording: described}
	replication := described.Replication
	switch {
	case replication == nil: // the copy has been purged since
	case replication.Until != nil:
		out.Until = *replication.Until
	// Otherwise the request has merged with one that follows, and wants what the source has by now.
	case replication.Lag != nil:
		out.Until = described.End + batch.Position(*replication.Lag)
	case replication.State == catalog.ReplicationRunning && !request.Follow:
		return api.Replicating{}, fault.New(fault.OutcomeUnknown, "the source has not answered yet")
	default:
		out.Until = described.End
	}
	return out, nil
}

// dayBeingCopied returns the day that the replication into a recording has moved to, or else the recording.
func (s *Service) dayBeingCopied(id catalog.RecordingID) catalog.RecordingID {
	c := s.Plane.Reconciled()
	r, err := c.Recording(id)
	if err != nil || r.Replication == nil || r.Replication.State != catalog.ReplicationRolled {
		return id
	}
	return c.NewestDay(r).ID
}

// Replications describes the recordings that are, or were, copied from another cluster.
func (s *Service) Replications(ctx context.Context, caller Caller) (iter.Seq[model.Recording], error) {
	return s.List(ctx, caller, Listing{CopiesOnly: true})
}

// StopReplication ends the replication into a recording.
func (s *Service) StopReplication(
	ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Admin, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "stop replication", id, once)
	stop := func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) error {
		return mirror.Stop(ctx, e, r, mutation)
	}
	stopped, err := s.change(ctx, caller, mutation, stop)
	if day := s.dayBeingCopied(id); err == nil && day != id {
		return s.Describe(ctx, caller, day)
	}
	return stopped, err
}
