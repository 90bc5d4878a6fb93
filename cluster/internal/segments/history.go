package segments

import (
	"context"
	"math"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// List returns a recording's segments that hold committed messages, those of its cold part too.
func List(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) ([]model.Segment, error) {
	replica, view, err := e.Whole(ctx, id)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	return committed(replica.Log(), view.Commit), nil
}

func committed(log *store.Log, commit batch.Position) []model.Segment {
	segments, _ := oldestCommitted(log, commit, math.MaxInt)
	return segments
}

// oldestCommitted is committed, except that it ends after so many cold segments, and reports whether there are more.
func oldestCommitted(log *store.Log, commit batch.Position, mostCold int) (segments []model.Segment, more bool) {
	segments = []model.Segment{}
	cold, files := log.History()
	for s := range cold {
		if len(segments) == mostCold {
			return segments, true
		}
		segments = append(segments, model.Segment{First: s.First, End: s.End, Bytes: s.Bytes, Cold: true})
	}
	return append(segments, plane.CommittedSegments(files, commit)...), false
}
