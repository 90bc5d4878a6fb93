package store

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// ReopenLog is OpenLog for a stopped recording whose log was whole and checkpointed when it was last
// closed. Nothing has been written since, so it spares the disk a sync.
func (s *Store) ReopenLog(recording *catalog.Recording, witness Witness) (*Log, error) {
	l := &Log{store: s, dir: s.RecordingDir(recording.ID)}
	if err := l.reopen(recording, witness); err != nil {
		return nil, errors.Join(fmt.Errorf("open recording %d: %w", recording.ID, err), l.Close())
	}
	return l, nil
}

// reopen lists the folder only once if that shows no unfinished work, since for a small recording the listings
// cost more than the reading.
func (l *Log) reopen(recording *catalog.Recording, witness Witness) error {
	entries, err := listFolder(l.store.fs, l.dir)
	if err != nil {
		return err
	}
	if len(recording.Moves) > 0 || slices.ContainsFunc(entries, showsUnfinishedWork) {
		err := l.recoverAndAdopt(recording, recording.Stop, witness)
		if err != nil || len(l.segments) == 0 {
			return err
		}
		return l.resumeRepairs()
	}
	segments, indexes, err := filesFrom(entries, recording.Start)
	if err != nil {
		return err
	}
	l.flushing.Lock()
	defer l.flushing.Unlock()
	return l.recoverFrom(recording, segments, indexes, recording.Stop, witness)
}

func showsUnfinishedWork(entry fs.DirEntry) bool {
	return entry.Name() == incomingDir || strings.HasSuffix(entry.Name(), repairingSuffix)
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
