package segments

import (
	"context"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	markEvery = time.Second
	// markTurn is how long one recording's marks are counted before they are committed.
	markTurn = markEvery / 2
)

// KeepMarking is a leader's duty. It notes in the catalog where each new segment of an exposed recording begins,
// so that a search for a byte position has no more than a segment to read.
func (f *Files) KeepMarking(e *epoch.Epoch) {
	ctx := e.Context()
	log := f.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	isNeeded := func() bool { return f.Plane.Reconciled().Recordings.Count(catalog.IsExposedAndActive) > 0 }
	for wait.Tick(ctx, markEvery) && f.Plane.Changed.Await(ctx, isNeeded) == nil {
		for r := range f.Plane.Reconciled().Recordings.With(catalog.IsExposedAndActive) {
			if err := f.mark(ctx, e, r.ID); err != nil && !e.Ended() && !overtaken(err) {
				log.Warn().Err(err).Uint64("recording", uint64(r.ID)).Msg("cannot count the byte positions yet")
			}
		}
	}
}

func (f *Files) mark(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) error {
	replica, err := f.Plane.Replica(id)
	if err != nil {
		return err
	}
	defer replica.Release()
	view := replica.View()
	a := view.Recording.Aeron
	if !view.Leading {
		return nil
	}
	marked := a.Floor.Position
	if len(a.Marks) > 0 {
		marked = max(marked, a.Marks[len(a.Marks)-1].Position)
	}

	var marking catalog.Marking
	began := time.Now()
	for _, segment := range replica.Log().Segments() {
		if segment.First <= marked {
			continue
		}
		if segment.First > view.Readable() || len(marking.Marks) > 0 && time.Since(began) > markTurn {
			break
		}
		at, err := replica.ByteAt(segment.First)
		if err != nil {
			return err
		}
		marking.Marks = append(marking.Marks, catalog.Mark{Position: segment.First, Byte: at})
		marking.Span = view.Recording.CursorAt(segment.First).Span
	}
	if len(marking.Marks) == 0 {
		return nil
	}
	marking.Marks = catalog.WithMarks(nil, marking.Marks...)
	return e.Commit(ctx, catalog.Mutation{Recording: id, Aeron: &catalog.AeronChange{Mark: &marking}})
}
