package segments

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// surveyLife is how long an unfinished survey waits for its request to be repeated.
const surveyLife = time.Minute

// survey is a count of a native recording's byte positions, from its start.
type survey struct {
	request  api.Expose
	geometry catalog.Geometry
	// marks has the beginning of each segment so far, or else only where the count began.
	marks    []catalog.Mark
	reached  catalog.Mark
	cursor   catalog.Cursor // at reached
	pausedAt time.Time
}

// surveys keeps those that are between two turns. The zero value is empty.
type surveys struct {
	mu     sync.Mutex // guards paused, and is held over nothing else
	paused map[catalog.RecordingID]*survey
}

// take returns the survey of an earlier turn of a request, or else a new one.
func (all *surveys) take(r *catalog.Recording, request api.Expose, geometry catalog.Geometry) *survey {
	all.mu.Lock()
	defer all.mu.Unlock()
	abandoned := func(_ catalog.RecordingID, s *survey) bool { return time.Since(s.pausedAt) > surveyLife }
	maps.DeleteFunc(all.paused, abandoned)
	s := all.paused[r.ID]
	if s == nil || s.request != request {
		s = &survey{request: request, geometry: geometry}
		s.begin(r)
		return s
	}
	delete(all.paused, r.ID)
	return s
}

func (all *surveys) pause(id catalog.RecordingID, s *survey) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.paused == nil {
		all.paused = map[catalog.RecordingID]*survey{}
	}
	s.pausedAt = time.Now()
	all.paused[id] = s
}

// Expose shows the mutation's native recording to Aeron clients. It reads all of the recording first, to see that
// each message fits and to mark where each segment begins. It heeds epoch.InTurns.
func (f *Files) Expose(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, request api.Expose) error {
	mutation.Aeron = &catalog.AeronChange{}
	if _, err := mutation.Within(f.Store.Applied().Format()); err != nil {
		return err
	}
	replica, view, err := e.Whole(ctx, mutation.Recording)
	if err != nil {
		return err
	}
	defer replica.Release()
	geometry, done, err := rules.Exposure(view.Recording, request)
	if done || err != nil {
		return err
	}

	s := f.surveys.take(view.Recording, request, geometry)
	for {
		caughtUp, err := s.count(ctx, replica, replica.View().Readable(), time.Now().Add(epoch.CopyTurn))
		if caughtUp {
			caughtUp, err = f.commitSurvey(ctx, e, replica, s, mutation)
		}
		if caughtUp || err != nil {
			return err
		}
		if epoch.IsInTurns(ctx) {
			defer f.surveys.pause(mutation.Recording, s)
			return fault.New(fault.Unavailable, "recording %d has been read up to position %d so far; "+
				"expose it again to go on", mutation.Recording, s.reached.Position).At(s.reached.Position)
		}
	}
}

// commitSurvey counts the last messages and commits, while no longer one can be added and neither end of the
// recording can be cut. It reports false if the survey has had to begin again.
func (f *Files) commitSurvey(
	ctx context.Context, e *epoch.Epoch, replica *plane.Replica, s *survey, mutation catalog.Mutation,
) (done bool, err error) {
	if !f.trimming.Take(ctx) {
		return false, f.Self.CutShort(ctx)
	}
	defer f.trimming.Release()
	bound := s.geometry
	end, release := replica.BindProducers(bound)
	defer release()
	if _, err := replica.Await(ctx, func(v *plane.View) bool { return v.Readable() >= end }); err != nil {
		return false, err
	}
	if caughtUp, err := s.count(ctx, replica, end, time.Now().Add(epoch.CopyTurn)); !caughtUp || s.geometry != bound {
		return false, err
	}
	entry, found := rules.Exposed(replica.View().Recording, s.geometry, s.marks, s.reached)
	if !found {
		s.begin(replica.View().Recording)
		return false, nil
	}
	mutation.Aeron.Expose = &entry
	// The producers stay bound until the outcome is known, even if the caller has given up.
	return true, e.Commit(e.Context(), mutation)
}

// begin makes the recording's present start the byte position 0.
func (s *survey) begin(r *catalog.Recording) {
	s.reached = catalog.Mark{Position: r.Start}
	s.cursor = r.CursorAt(r.Start)
	s.marks = []catalog.Mark{s.reached}
}

// count goes on until it has reached a position, or it is time to pause, or it must begin again.
func (s *survey) count(
	ctx context.Context, replica *plane.Replica, until batch.Position, pause time.Time,
) (caughtUp bool, err error) {
	tap := replica.NewTap(s.cursor)
	defer tap.Close()
	for {
		view := replica.View()
		chunk, err := tap.Read(view)
		overtaken := errors.Is(err, fault.Purged) || errors.Is(err, fault.Truncated) || errors.Is(err, fault.Lost)
		switch {
		case overtaken && !view.Retired:
			s.begin(replica.View().Recording)
			return false, nil
		case errors.Is(err, store.ErrColdIsSlow) && ctx.Err() == nil:
			continue // past the pause too, since the next turn would begin the same request again
		case errors.Is(err, fault.Damaged) && view.Recording.IsCold(s.cursor.Position):
			return false, err
		case errors.Is(err, fault.Damaged):
			return false, fault.New(fault.Unavailable, "%v", err) // it is being repaired
		case err != nil:
			return false, err
		case chunk.End == chunk.From:
			return s.reached.Position >= until, nil
		}

		geometry, err := rules.WithRoomFor(longestIn(chunk), s.geometry, s.request)
		if err != nil {
			return false, err
		}
		if geometry != s.geometry {
			s.geometry = geometry
			s.begin(view.Recording)
			return false, nil
		}
		if err := s.add(chunk); err != nil {
			return false, err
		}
		if s.reached.Position >= until || ctx.Err() != nil || time.Now().After(pause) {
			return s.reached.Position >= until, context.Cause(ctx)
		}
	}
}

// add counts a chunk, which lies within one segment.
func (s *survey) add(chunk store.Chunk) error {
	h := batch.Batch(chunk.Data).Header()
	if h.StartsSegment && h.First == chunk.From && s.marks[len(s.marks)-1] != s.reached {
		s.marks = append(s.marks, s.reached)
	}
	end, err := layout.Find(s.geometry, chunk.Data, s.reached, chunk.End, layout.Endless)
	s.reached = end.Mark
	s.cursor = catalog.Cursor{Position: chunk.End, Span: chunk.Span}
	return err
}

// longestIn returns the length of a chunk's longest message, if that could be too long for any term.
func longestIn(chunk store.Chunk) (longest int) {
	for _, b := range batch.Split(nil, chunk.Data) {
		if len(b) <= catalog.MinTermLength/8 {
			continue
		}
		// A truncation may have dropped the last ones.
		body := b.Body()
		for position := b.Header().First; position < chunk.End && len(body) > 0; position++ {
			var message []byte
			message, body, _ = body.Next()
			longest = max(longest, len(message))
		}
	}
	return longest
}
