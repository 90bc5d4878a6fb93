package store

import (
	"path/filepath"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// sweepStepTime is about how long a sweep keeps the log from being cut, synced or closed.
const sweepStepTime = 250 * time.Millisecond

// Sweep moves segments below the recording's start out of the log's folder, and deletes those that
// were purged or left to the cold store. It is apart from Reconcile because deleting is slow and
// appends need not wait for it.
func (l *Log) Sweep() error {
	for {
		if _, done, err := l.sweepStep(); done || err != nil {
			return err
		}
	}
}

// SweepUntil is Sweep for a caller that works in turns. Unless it is done, it returns soon after the
// deadline, with the first position of the segment that is next.
func (l *Log) SweepUntil(deadline time.Time) (next batch.Position, done bool, err error) {
	for {
		next, done, err = l.sweepStep()
		if done || err != nil || time.Now().After(deadline) {
			return next, done, err
		}
	}
}

// sweepStep looks at the recording and its files afresh, since both may have changed since the last step.
func (l *Log) sweepStep() (next batch.Position, done bool, err error) {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	recording := l.recording
	failure := l.failure
	intact := len(l.damage) == 0
	l.mu.Unlock()
	if failure != nil {
		return 0, false, failure
	}
	if err := l.store.handOverMoved(recording); err != nil {
		return 0, false, err
	}

	next, done, err = l.sweepFolder(l.dir, func(segment Segment) (bool, error) {
		if segment.First >= recording.LocalStart() {
			return false, nil
		}
		return true, l.sweepSegment(recording, segment.First)
	})
	if !done || err != nil {
		return next, false, err
	}
	detached := filepath.Join(l.dir, detachedDir)
	next, done, err = l.sweepFolder(detached, func(segment Segment) (bool, error) {
		// A member that was away during an attach gets those segments from a peer.
		attached := intact && segment.First >= recording.Start &&
			sizeOf(l.store.fs, l.path(segment.First, segmentSuffix)) >= segment.Size
		if !attached && !isUnwanted(recording, segment.First) {
			return false, nil
		}
		return true, l.store.fs.RemoveAll(segmentPath(detached, segment.First, segmentSuffix))
	})
	if !done || err != nil {
		return next, false, err
	}
	return 0, true, l.sweepSetAside(recording)
}

// sweepFolder offers a folder's segments to sweep, in order, until it has taken one and the step's time is up.
func (l *Log) sweepFolder(
	dir string, sweep func(Segment) (taken bool, err error),
) (next batch.Position, done bool, err error) {
	segments, err := listFiles(l.store.fs, dir, segmentSuffix)
	if err != nil {
		return 0, false, err
	}
	began := time.Now()
	for i, segment := range segments {
		taken, err := sweep(segment)
		if err != nil {
			return 0, false, err
		}
		if taken && i+1 < len(segments) && time.Since(began) > sweepStepTime {
			return segments[i+1].First, false, nil
		}
	}
	return 0, true, nil
}

// isUnwanted reports whether no member is to keep the segment that begins at a position.
func isUnwanted(recording *catalog.Recording, first batch.Position) bool {
	return recording.IsDeleted(first) || recording.IsCold(first)
}

// sweepSegment takes one segment below the local start out of the log's folder.
func (l *Log) sweepSegment(recording *catalog.Recording, first batch.Position) error {
	if err := l.store.fs.RemoveAll(l.path(first, sidecarSuffix)); err != nil {
		return err
	}
	if isUnwanted(recording, first) {
		return l.store.fs.RemoveAll(l.path(first, segmentSuffix))
	}
	return l.moveSegment(first, filepath.Join(l.dir, detachedDir))
}

// moveSegment syncs as it goes: whoever copies a detached segment away relies on it being on disk.
func (l *Log) moveSegment(first batch.Position, dir string) error {
	if err := l.withSegment(first, vfs.File.Sync); err != nil {
		return l.fail(err)
	}
	if err := l.makeDir(dir); err != nil {
		return err
	}
	path := l.path(first, segmentSuffix)
	if err := l.store.fs.Rename(path, filepath.Join(dir, filepath.Base(path))); err != nil {
		return err
	}
	if err := l.store.fs.SyncDir(dir); err != nil {
		return l.fail(err)
	}
	return nil
}
