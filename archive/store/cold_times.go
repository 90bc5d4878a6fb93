package store

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// The catalog has the first and the last time of each object. So only a time or a position in the middle of one
// needs the cold store.

// coldPositionAt is PositionAt within a recording's cold part. It returns that part's end if all of it is older.
func (l *Log) coldPositionAt(recording *catalog.Recording, t batch.Time) (batch.Position, error) {
	s := l.store
	low, high := recording.Start, recording.LocalStart()
	var found *catalog.ObjectRow
	for low < high {
		row, err := s.listedAt(recording.ID, low+(high-low)/2)
		if err != nil {
			return 0, err
		}
		if row.Object.Newest >= t {
			found, high = row, row.First
		} else {
			low = row.End
		}
	}
	if found == nil || found.Object.Oldest >= t {
		return high, nil
	}
	if _, err := s.rowAt(recording.ID, found.First); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(s.coldLife, coldPatience)
	defer cancel()
	position, err := s.cold.FindTime(ctx, found.Object, t)
	if err != nil {
		return 0, s.explainCold(ctx, recording.ID, found.First, err)
	}
	return min(position, found.End), nil // the object may go on with messages that a cut has dropped
}

// coldTimeAt is TimeAt within a recording's cold part.
func (l *Log) coldTimeAt(recording *catalog.Recording, position batch.Position) (batch.Time, error) {
	row, err := l.store.listedAt(recording.ID, position)
	if err != nil {
		return 0, err
	}
	if row.First == position {
		return row.Object.Oldest, nil
	}
	b, err := l.BatchAt(position)
	if err != nil {
		return 0, err
	}
	return b.Header().Time, nil
}

// coldTimeBefore is TimeBefore for a segment of the cold part. If a cut has shortened that, it is the time at which
// the segment once ended, which errs on the side of keeping it.
func (l *Log) coldTimeBefore(recording *catalog.Recording, end batch.Position) (batch.Time, error) {
	if end == recording.LocalFrom {
		return recording.ColdNewest, nil
	}
	row, err := l.store.listedAt(recording.ID, end-1)
	if err != nil {
		return 0, err
	}
	return row.Object.Newest, nil
}

func endsColdSegment(recording *catalog.Recording, end batch.Position) bool {
	return recording.Start < end && end <= recording.LocalFrom
}
