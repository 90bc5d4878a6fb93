package offline

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// timeline answers questions about a recording's times from its rows, and from its objects where those cannot.
type timeline struct {
	ctx       context.Context
	backup    *Backup
	recording *catalog.Recording
}

func (l timeline) End() batch.Position { return l.recording.Settled() }

func (l timeline) rowAt(position batch.Position) (*catalog.ObjectRow, error) {
	if row := l.backup.Catalog.Objects.At(l.recording.ID, position); row != nil {
		return row, nil
	}
	return nil, errNoObject(l.recording.ID, position)
}

func errNoObject(id catalog.RecordingID, position batch.Position) *fault.Error {
	return fault.New(fault.Damaged, "the backup names no object for position %d of recording %d", position, id).At(position)
}

func (l timeline) TimeAt(position batch.Position) (batch.Time, error) {
	row, err := l.rowAt(position)
	switch {
	case err != nil:
		return 0, err
	case position == row.Object.First:
		return row.Object.Oldest, nil
	case position == row.Object.End-1:
		return row.Object.Newest, nil
	}
	b, err := l.backup.objects.BatchAt(l.ctx, row.Object, position)
	if err != nil {
		return 0, err
	}
	return b.Header().Time, nil
}

func (l timeline) TimeBefore(end batch.Position) (batch.Time, error) {
	if end <= l.recording.Start {
		return 0, nil
	}
	row, err := l.rowAt(end - 1)
	if err != nil {
		return 0, err
	}
	return row.Object.Newest, nil // or earlier, if the row is clipped
}

func (l timeline) Times() (oldest, newest batch.Time, err error) {
	if l.End() == l.recording.Start {
		return 0, 0, nil
	}
	if oldest, err = l.TimeAt(l.recording.Start); err != nil {
		return 0, 0, err
	}
	newest, err = l.TimeBefore(l.End())
	return oldest, newest, err
}

// PositionAt goes through the rows in order, since the times of a clipped one may overlap those of the next.
func (l timeline) PositionAt(t batch.Time) (batch.Position, error) {
	if err := l.checkTimeOrder(); err != nil {
		return 0, err
	}
	for row := range l.backup.Catalog.Objects.From(l.recording.ID, l.recording.Start) {
		position, err := l.backup.objects.FindTime(l.ctx, row.Object, t)
		if err != nil || position < row.End {
			return min(max(position, l.recording.Start), l.End()), err
		}
	}
	return l.End(), nil
}

func (l timeline) checkTimeOrder() error {
	if len(l.recording.Moves) == 0 {
		return nil
	}
	var newest batch.Time
	for row := range l.backup.Catalog.Objects.From(l.recording.ID, l.recording.Start) {
		if row.Object.Oldest < newest {
			return fault.New(fault.Conflict, "a migration has made time go back at position %d of recording %d, "+
				"so a time has no one place in it; read it by position", row.First, l.recording.ID).At(row.First)
		}
		if newest = row.Object.Newest; row.Clipped() {
			newest = row.Object.Oldest
		}
	}
	return nil
}
