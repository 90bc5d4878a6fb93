package service

import (
	"cmp"
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Roll ends an active recording and starts its successor at the same position, and describes that one. The request
// names the day that is to end, so no retry can roll twice, with or without a request id.
func (s *Service) Roll(
	ctx context.Context, caller Caller, id catalog.RecordingID, once api.Once,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(caller, "roll", id, once)
	mutation.Roll = &catalog.Roll{}
	return leadConfirmed(paced(ctx, caller), s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (model.Recording, error) {
			earlier, done, err := c.Repeated(mutation)
			if err != nil {
				return model.Recording{}, err
			}
			successor := earlier.Recording
			if !done {
				if successor, err = roll(ctx, e, c, mutation); err != nil {
					return model.Recording{}, err
				}
			}
			return s.describeAfterChange(ctx, e, successor)
		})
}

// roll returns the successor. Requests that meet share one roll.
func roll(
	ctx context.Context, e *epoch.Epoch, c *catalog.Catalog, mutation catalog.Mutation,
) (catalog.RecordingID, error) {
	r, err := c.Recording(mutation.Recording)
	if err != nil {
		return 0, err
	}
	// Whatever the catalog would refuse must be found now. After the seal, it would cost the epoch.
	_, tooOld := mutation.Within(c.Format())
	if err := cmp.Or(tooOld, checkNoSnapshot(r), r.CheckRollable()); err != nil {
		return 0, err
	}
	r, err = e.Usable(ctx, r.ID)
	if err == nil && !r.Stopped {
		r, err = e.Roll(ctx, r, mutation)
	}
	switch {
	case err != nil:
		return 0, err
	case !r.Rolled():
		return 0, fault.New(fault.Stopped, "recording %d was stopped before it could roll; extend it first", r.ID)
	}
	return r.Next, nil
}

func checkNoSnapshot(r *catalog.Recording) error {
	if rules.IsSnapshot(r) {
		return fault.New(fault.Conflict, "recording %d holds a snapshot, which has no days; roll its channel instead", r.ID)
	}
	return nil
}

// RollDaily sets or ends the schedule of a recording's chain, and describes the newest day.
func (s *Service) RollDaily(
	ctx context.Context, caller Caller, id catalog.RecordingID, request api.Daily,
) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Write, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	if request.Off == (request.At != "" || request.Zone != "") {
		return model.Recording{}, fault.New(fault.Invalid, "give either a time of day and a zone, or off")
	}
	mutation := mutationFor(caller, "roll daily", id, request)
	mutation.Daily = &catalog.Daily{}
	return s.change(ctx, caller, mutation, func(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) (err error) {
		if !request.Off {
			*mutation.Daily, err = epoch.Schedule(request.At, request.Zone, s.Clock.Now())
		}
		if err := cmp.Or(err, checkNoSnapshot(r)); err != nil {
			return err
		}
		return e.Commit(ctx, mutation)
	})
}

// NewestDay describes the day in which a recording goes on, which is itself unless it has rolled.
func (s *Service) NewestDay(ctx context.Context, caller Caller, id catalog.RecordingID) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) (model.Recording, error) {
			newest, err := e.NewestDay(ctx, id, 0)
			if err != nil {
				return model.Recording{}, err
			}
			return s.Monitor.Describe(newest, e.WhyBlocked(newest.ID)), nil
		})
}
