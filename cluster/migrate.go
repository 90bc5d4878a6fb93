package cluster

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// moveRequest asks a member to have stopped recordings whole, synced and indexed.
type moveRequest struct {
	asOf
	Recordings []catalog.RecordingID `json:"recordings"`
}

func (m *member) prepareMove(ctx context.Context, request moveRequest) (api.None, error) {
	for _, id := range request.Recordings {
		log, err := m.logAsOf(ctx, request.Index, id)
		if err == nil {
			err = log.PrepareMove()
		}
		if err != nil {
			return api.None{}, err
		}
	}
	return api.None{}, nil
}

func (e *epoch) migrateSegments(r *http.Request, request api.Migrate) (model.Recording, error) {
	e.moving.Lock()
	defer e.moving.Unlock()
	ctx := r.Context()
	return e.operate(r, request.Once, func(destination *catalog.Recording, mutation catalog.Mutation) error {
		source, err := e.usable(ctx, request.Source)
		if err == nil {
			err = destination.CheckMigration(source)
		}
		if err != nil {
			return err
		}
		migrate := &catalog.Migrate{Source: source.ID, SourceChecked: source.Extent(), Checked: destination.Extent()}
		if source.Stop == destination.Start {
			err = e.readyToMove(ctx, source)
		} else if err = e.readyToMove(ctx, source, destination); err == nil {
			migrate.Producers, err = e.producersAtStop(ctx, destination)
		}
		if err == nil {
			err = e.checkTimeGoesOn(ctx, source, destination)
		}
		if err == nil {
			migrate.SourceProducers, err = e.producersAtStop(ctx, source)
		}
		if err != nil {
			return err
		}
		mutation.Migrate = migrate
		return e.commit(ctx, mutation)
	})
}

// checkTimeGoesOn refuses a migration after which a message would be older than the one before it.
// Searches by time and age limits rest on their order.
func (e *epoch) checkTimeGoesOn(ctx context.Context, source, destination *catalog.Recording) error {
	front, back := destination, source
	if source.Stop == destination.Start {
		front, back = source, destination
	}
	_, frontEnds, frontErr := e.timesOf(ctx, front.ID)
	backBegins, _, backErr := e.timesOf(ctx, back.ID)
	if err := cmp.Or(frontErr, backErr); err != nil {
		return err
	}
	if backBegins != 0 && backBegins < frontEnds {
		return fault.New(fault.Conflict, "recording %d ends at %s and recording %d begins earlier, at %s, so time would go back; "+
			"leave them apart, or replay the one into a new recording", front.ID, formatTime(frontEnds), back.ID, formatTime(backBegins))
	}
	return nil
}

func (e *epoch) timesOf(ctx context.Context, id catalog.RecordingID) (oldest, newest batch.Time, err error) {
	s, _, err := e.whole(ctx, id)
	if err != nil {
		return 0, 0, err
	}
	return s.Log().Times()
}

func (e *epoch) producersAtStop(ctx context.Context, r *catalog.Recording) ([]byte, error) {
	log, err := e.logAsOf(ctx, 0, r.ID)
	if err != nil {
		return nil, err
	}
	return log.ProducersAt(r.Stop)
}

// readyToMove returns once one majority holds all the recordings: a member keeps segments that
// come after another recording's only if it has those too.
func (e *epoch) readyToMove(ctx context.Context, recordings ...*catalog.Recording) error {
	request := moveRequest{asOf: asOf{e.store.Applied().Index}}
	for _, r := range recordings {
		if err := e.secure(ctx, r.ID, r.Stop); err != nil {
			return err
		}
		request.Recordings = append(request.Recordings, r.ID)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ready, enough := map[catalog.MemberID]bool{}, false
	var cause error = errEpochEnded
	for a := range poll(ctx, e.member, e.raft.Servers(), stageLimit, api.PrepareMovePath, e.prepareMove, request) {
		if ready[a.from.ID] = a.err == nil; a.err != nil {
			cause = a.err
		}
		if !enough && e.withMajority(func(id catalog.MemberID) bool { return ready[id] }) {
			// The others get a moment too, which spares them a copy.
			enough = true
			defer time.AfterFunc(surveyGrace, cancel).Stop()
		}
	}
	if !enough {
		return fault.New(fault.Unavailable, "a majority is not ready to move recording %d: %v", recordings[0].ID, cause)
	}
	return nil
}
