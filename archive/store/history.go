package store

import (
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Files may go to the cold store at any moment. So whatever counts both parts of a history takes them in one look.

// History returns the segments of the cold part, and the files that follow them.
func (l *Log) History() (cold iter.Seq[catalog.UploadedSegment], files []Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	cold = slices.Values([]catalog.UploadedSegment(nil))
	if r := l.recording; r.HasColdPart() {
		cold = l.store.Applied().UploadedSegments(r.ID, r.ColdPart())
	}
	return cold, slices.Clone(l.segments)
}

// HistoryBytes is Bytes with the cold part, at the size that its segments had.
func (l *Log) HistoryBytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recording.ColdBytes + totalSize(l.segments)
}

// NewestSegment is where the last of the log's files begins, or the log's end if it has none.
func (l *Log) NewestSegment() batch.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail.Base
}
