package store

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// PositionAt returns the position of the first message stamped at or after t, or the log's end.
func (l *Log) PositionAt(t batch.Time) (batch.Position, error) {
	segments := l.Segments()
	recording := l.current() // second, so that it accounts for every file that the list lacks
	if err := l.checkTimeOrder(recording, segments); err != nil {
		return 0, err
	}
	if recording.HasColdPart() && t <= recording.ColdNewest {
		return l.coldPositionAt(recording, t)
	}
	if len(segments) == 0 {
		return l.End(), nil
	}
	after := sort.Search(len(segments), func(i int) bool {
		index := l.indexOf(segments[i].First)
		return len(index) == 0 || index[0].Time >= t
	})
	from := segments[max(after-1, 0)].First
	for _, entry := range l.indexOf(from) {
		if entry.Time < t {
			from = entry.Position
		}
	}
	reader := l.NewReader(catalog.Cursor{Position: from})
	defer reader.Close()
	for {
		chunk, err := reader.Next(catalog.Unbounded)
		if err != nil || chunk.End == chunk.From {
			return chunk.End, err
		}
		for data := chunk.Data; len(data) > 0; {
			h := batch.Batch(data).Header()
			if h.Time >= t {
				return h.First, nil
			}
			data = data[h.Size:]
		}
	}
}

// checkTimeOrder refuses a search by time in a log where time goes back. It can do that only where
// migrated segments meet others, which shows as a change of tag.
func (l *Log) checkTimeOrder(recording *catalog.Recording, segments []Segment) error {
	for i, span := range recording.Spans {
		if i == 0 || span.Tag == recording.Spans[i-1].Tag {
			continue
		}
		at := SegmentAt(segments, span.First)
		beginsFile := at >= 0 && segments[at].First == span.First
		if span.First <= recording.Start || !beginsFile && !recording.IsCold(span.First) {
			continue
		}
		before, beforeErr := l.TimeBefore(span.First)
		after, afterErr := l.TimeAt(span.First)
		if err := cmp.Or(beforeErr, afterErr); err != nil {
			return err
		}
		if after < before {
			return fault.New(fault.Conflict,
				"a migration has made time go back at position %d of recording %d, "+
					"so a time has no one place in it; read it by position",
				span.First, recording.ID).At(span.First)
		}
	}
	return nil
}

// TimeAt returns the time of the message at a position. The first of a segment needs no read.
func (l *Log) TimeAt(first batch.Position) (batch.Time, error) {
	if recording := l.current(); recording.IsCold(first) {
		return l.coldTimeAt(recording, first)
	}
	// Asked about the middle of the newest segment, indexOf would scan all of it for an index.
	beginsSegment := slices.ContainsFunc(l.Segments(), func(s Segment) bool { return s.First == first })
	if beginsSegment {
		if index := l.indexOf(first); len(index) > 0 && index[0].Position == first {
			return index[0].Time, nil
		}
	}
	reader := l.NewReader(catalog.Cursor{Position: first})
	defer reader.Close()
	chunk, err := reader.Next(first + 1)
	if err != nil {
		return 0, err
	}
	if len(chunk.Data) == 0 {
		return 0, errMoved
	}
	return batch.Batch(chunk.Data).Header().Time, nil
}

// TimeBefore returns the time of the last message of the segment that ends at a position.
func (l *Log) TimeBefore(end batch.Position) (batch.Time, error) {
	l.mu.Lock()
	recording, last, isTail := l.recording, l.tail.Last(), l.tail.End == end
	l.mu.Unlock()
	if endsColdSegment(recording, end) {
		return l.coldTimeBefore(recording, end)
	}
	if isTail {
		return last.Time, nil
	}
	state, err := l.stateBefore(end)
	if recording = l.current(); endsColdSegment(recording, end) {
		return l.coldTimeBefore(recording, end) // the file has gone meanwhile, and its state would pass for very old
	}
	return state.Last().Time, err
}

// Times returns the times of the history's first and last message, or zeros if it has none.
func (l *Log) Times() (oldest, newest batch.Time, err error) {
	l.mu.Lock()
	start := l.recording.Start
	end := l.tail.End
	newest = cmp.Or(l.tail.Last().Time, l.recording.ColdNewest)
	l.mu.Unlock()
	if start == end {
		return 0, 0, nil
	}
	oldest, err = l.TimeAt(start)
	return oldest, newest, err
}

// segmentAge is for how long one segment takes messages under an age limit. A segment is deleted
// when its last message expires, so this bounds how long its first one is overdue.
func segmentAge(limits catalog.Retention) time.Duration {
	if limits.MaxAge == 0 {
		return math.MaxInt64
	}
	return max(limits.MaxAge/20, time.Second)
}
