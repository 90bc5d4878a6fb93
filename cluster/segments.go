package cluster

import (
	"context"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// whole returns a recording's stream once this leader holds all of it. It may have been elected
// while still copying a stopped recording.
func (e *epoch) whole(ctx context.Context, id catalog.RecordingID) (*plane.Replica, *plane.View, error) {
	if _, err := e.usable(ctx, id); err != nil {
		return nil, nil, err
	}
	s, err := e.plane.Replica(id)
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, leaderWait)
	defer cancel()
	v, err := s.Await(ctx, func(v *plane.View) bool { return v.Held >= v.Commit })
	return s, v, err
}

// committedSegments lists the segments that hold committed messages.
func committedSegments(s *plane.Replica, v *plane.View) []model.Segment {
	segments := []model.Segment{}
	for _, file := range s.Log().Segments() {
		if file.First >= v.Commit {
			break
		}
		if n := len(segments); n > 0 {
			segments[n-1].End = file.First
		}
		segments = append(segments, model.Segment{First: file.First, End: v.Commit, Bytes: file.Size})
	}
	return segments
}

func (e *epoch) segments(r *http.Request, _ api.None) ([]model.Segment, error) {
	id, err := recordingID(r)
	if err == nil {
		_, err = e.confirm(r.Context())
	}
	if err != nil {
		return nil, err
	}
	s, v, err := e.whole(r.Context(), id)
	if err != nil {
		return nil, err
	}
	return committedSegments(s, v), nil
}

func (e *epoch) detachSegments(r *http.Request, request api.At) (model.Recording, error) {
	return e.detachRequest(r, request, false)
}

func (e *epoch) purgeSegments(r *http.Request, request api.At) (model.Recording, error) {
	return e.detachRequest(r, request, true)
}

func (e *epoch) detachRequest(r *http.Request, request api.At, purge bool) (model.Recording, error) {
	if request.Position == nil {
		return model.Recording{}, errNoPosition
	}
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		e.detaching.Lock()
		defer e.detaching.Unlock()
		err := e.detach(r.Context(), mutation, *request.Position, purge)
		if err == nil && !purge {
			// The caller will copy the files next. The leader moves all of its own first, and the
			// others answer this once they have. A failure shows in status.
			_ = e.plane.Sweep()
			e.gatherDetached(r.Context())
		}
		return err
	})
}

// detach raises a recording's start to the first position of the segment that holds before.
func (e *epoch) detach(ctx context.Context, mutation catalog.Mutation, before batch.Position, purge bool) error {
	s, v, err := e.whole(ctx, mutation.Recording)
	if err != nil {
		return err
	}
	r := v.Recording
	if before < r.Start || before > v.Commit {
		return outOfRange(r, before, v.Commit)
	}
	start := r.Start
	for _, segment := range committedSegments(s, v) {
		if segment.First <= before {
			start = segment.First
		}
	}
	if !purge && start > r.Start {
		if err := s.Log().CheckDetachable(); err != nil && !vfs.OutOfSpace(err) {
			return fault.New(fault.Conflict, "%s cannot move segments into the detached folder of recording %d (%v); "+
				"keep that folder on the data directory's filesystem, and copy from it", e.config.Name, r.ID, err)
		}
	}
	if mutation.Detach, err = detachTo(s.Log(), r, start); err != nil {
		return err
	}
	mutation.Detach.Delete = purge
	return e.commit(ctx, mutation)
}

// detachTo gathers what the catalog must remember of the messages below a new start.
func detachTo(log *store.Log, r *catalog.Recording, start batch.Position) (*catalog.Detach, error) {
	producers, err := log.ProducersAt(start)
	if err != nil {
		return nil, err
	}
	newest, err := log.TimeBefore(start)
	return &catalog.Detach{To: r.CursorAt(start), Producers: producers, Newest: newest}, err
}

func outOfRange(r *catalog.Recording, position, end batch.Position) error {
	return fault.New(fault.OutOfRange, "position %d is out of range for recording %d; use one from %d to %d",
		position, r.ID, r.Start, end).At(min(max(position, r.Start), end))
}

func (e *epoch) deleteDetached(r *http.Request, once api.Once) (model.Recording, error) {
	return e.operate(r, once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.DeleteDetached = true
		return e.commit(r.Context(), mutation)
	})
}
