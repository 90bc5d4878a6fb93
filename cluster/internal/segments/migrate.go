package segments

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// stragglerGrace is how long a move waits for the other members once a majority is ready. One that
// gets ready in time is spared a copy.
const stragglerGrace = 500 * time.Millisecond

// Migrate moves all segments of a stopped recording to the front or the back of the destination.
func (f *Files) Migrate(
	ctx context.Context, e *epoch.Epoch, destination *catalog.Recording, mutation catalog.Mutation,
	sourceID catalog.RecordingID,
) error {
	source, err := e.Usable(ctx, sourceID)
	if err != nil {
		return err
	}
	if err := destination.CheckMigration(source); err != nil {
		return err
	}
	migrate := &catalog.Migrate{Source: source.ID, SourceChecked: source.Extent(), Checked: destination.Extent()}

	front, back := source, destination
	if source.Stop == destination.Start {
		err = f.readyToMove(ctx, e, source)
		if err == nil {
			err = syncBacklog(ctx, e, destination.ID)
		}
	} else {
		// A member keeps segments that come after another recording's only if it has those too.
		front, back = destination, source
		err = f.readyToMove(ctx, e, source, destination)
	}
	if err != nil {
		return err
	}
	if err := checkTimeGoesOn(ctx, e, front.ID, back.ID); err != nil {
		return err
	}

	if front == destination {
		migrate.Producers, err = f.producersAtStop(destination)
		if err != nil {
			return err
		}
	}
	migrate.SourceProducers, err = f.producersAtStop(source)
	if err != nil {
		return err
	}
	mutation.Migrate = migrate
	return e.Commit(ctx, mutation)
}

func checkTimeGoesOn(ctx context.Context, e *epoch.Epoch, front, back catalog.RecordingID) error {
	_, frontEnds, err := timesOf(ctx, e, front)
	if err != nil {
		return err
	}
	backBegins, _, err := timesOf(ctx, e, back)
	if err != nil {
		return err
	}
	return rules.CheckTimeGoesOn(front, back, frontEnds, backBegins)
}

func timesOf(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) (oldest, newest batch.Time, err error) {
	replica, _, err := e.Whole(ctx, id)
	if err != nil {
		return 0, 0, err
	}
	defer replica.Release()
	return replica.Log().Times()
}

func (f *Files) producersAtStop(r *catalog.Recording) ([]byte, error) {
	replica, err := f.Plane.Replica(r.ID)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	return replica.Log().ProducersAt(r.Stop, nil)
}

// readyToMove returns once the leader and one majority have all the recordings whole, synced and indexed.
func (f *Files) readyToMove(ctx context.Context, e *epoch.Epoch, recordings ...*catalog.Recording) error {
	request := api.PrepareMove{AsOf: f.asOfNow()}
	for _, r := range recordings {
		if err := e.SyncOnMajority(ctx, r.ID, r.Stop); err != nil {
			return err
		}
		request.Recordings = append(request.Recordings, r.ID)
	}

	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	ready := map[catalog.MemberID]bool{}
	enough := func() bool { return e.Quorum.Holds(func(id catalog.MemberID) bool { return ready[id] }) }
	var cause error = epoch.ErrEnded
	for reply := range f.Calls.PrepareMove.Poll(ctx, f.Raft.Servers(), stageLimit, request) {
		if reply.Err != nil {
			cause = reply.Err
			continue
		}
		ready[reply.From.ID] = true
		if enough() {
			grace := time.AfterFunc(stragglerGrace, giveUp)
			defer grace.Stop()
		}
	}
	if !enough() {
		return fault.New(fault.Unavailable, "a majority is not ready to move recording %d: %v", recordings[0].ID, cause)
	}
	return nil
}

// AnswerPrepareMove returns once this member has the recordings whole, synced and indexed.
func (f *Files) AnswerPrepareMove(ctx context.Context, request api.PrepareMove) (api.None, error) {
	for _, id := range request.Recordings {
		replica, err := f.replicaAsOf(ctx, request.AsOf, id)
		if err != nil {
			return api.None{}, err
		}
		err = replica.Log().PrepareMove()
		replica.Release()
		if err != nil {
			return api.None{}, err
		}
	}
	return api.None{}, nil
}
