package store

import (
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ReopenLog is OpenLog for a stopped recording whose log was whole and checkpointed when it was last
// closed. Nothing has been written since, so it spares the disk a sync.
func (s *Store) ReopenLog(recording *catalog.Recording, witness Witness) (*Log, error) {
	l := &Log{store: s, dir: s.RecordingDir(recording.ID)}
	unfinished, err := l.open(recording, recording.Stop, witness)
	if err == nil && unfinished && len(l.segments) > 0 {
		err = l.resumeRepairs()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open recording %d: %w", recording.ID, err), l.Close())
	}
	return l, nil
}

// OnlyLostFront reports whether ReopenLog suits a later state of a stopped recording, since all that has happened to
// it is that files at its front are no longer wanted.
func OnlyLostFront(previous, next *catalog.Recording) bool {
	sameEnd := next.Stopped && next.Stop == previous.Stop && next.LastSpan().ID == previous.LastSpan().ID
	return sameEnd && next.Tag == previous.Tag && !gained(previous, next)
}

// LooksWhole reports whether a recording's folder has segments of so many bytes in all, and no unfinished
// repair. It opens no file.
func (s *Store) LooksWhole(id catalog.RecordingID, bytes int64) bool {
	dir := s.RecordingDir(id)
	entries, err := listFolder(s.fs, dir)
	if err != nil {
		return false
	}
	segments, segmentsErr := filesAmong(entries, segmentSuffix)
	markers, markersErr := filesAmong(entries, repairingSuffix)
	return segmentsErr == nil && markersErr == nil && len(markers) == 0 && totalSize(segments) == bytes
}

// Bytes is the size of the log's segments.
func (l *Log) Bytes() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return totalSize(l.segments)
}

func totalSize(segments []Segment) (bytes int64) {
	for _, segment := range segments {
		bytes += segment.Size
	}
	return bytes
}
