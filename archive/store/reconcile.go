package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const detachedDir = "detached"

// Reconcile makes the log match a newer state of the recording, and Sweep then clears away what
// fell off its front. Both are safe to repeat.
func (l *Log) Reconcile(next *catalog.Recording, witness Witness) error {
	l.mu.Lock()
	previous := l.recording
	end := l.tail.End
	failure := l.failure
	last := l.tail.Last()
	clipped, owned := next.Owns(last)
	emptyAtStart := last.Count == 0 && end == next.LocalStart()
	lastBatchStands := owned && clipped == end && l.tail.Base >= next.LocalStart()
	// A standby may be given the producers' state as of a position that it has not reached, and then never reach it.
	otherState := next.ProducersAt != previous.ProducersAt || !bytes.Equal(next.Producers, previous.Producers)
	newCount := next.ProducersAt < previous.ProducersAt || emptyAtStart && otherState
	tailStands := (emptyAtStart || lastBatchStands) && !newCount
	frontStands := next.LocalStart() == previous.LocalStart()
	grown := gained(previous, next)
	if tailStands && frontStands && !grown {
		l.recording = next
	}
	l.mu.Unlock()

	var err error
	switch {
	case failure != nil:
		return failure
	case grown:
		// The new first segments may not be here yet. Recovery cannot then scan from the start, so it needs
		// a checkpoint to find the tail. The sweep keeps it from taking files that were left below the old
		// start for those segments.
		err = errors.Join(l.Checkpoint(), l.Sweep())
		if err == nil {
			err = l.recoverAndAdopt(next, sharedHistory(previous, next, end), witness)
		}
	case !tailStands:
		err = l.recover(next, sharedHistory(previous, next, end), witness)
	case !frontStands:
		l.raiseStart(next)
	}
	if err == nil && next.DeletedBelow > previous.DeletedBelow {
		// What was staged is of no use any more, since an attach names the DeletedBelow that it checked.
		err = l.clearIncoming(func(first batch.Position) bool { return first < next.DeletedBelow })
	}
	if err == nil && next.LocalFrom > previous.LocalFrom {
		err = l.clearIncoming(next.IsCold) // an attach or a migration was overtaken before this member got to it
	}
	if err == nil && next.Stopped && next.SyncLevel == catalog.SyncNone {
		err = l.closeFile()
	} else if err == nil && next.Stopped {
		err = errors.Join(l.Sync(), l.closeFile())
	}
	if err != nil {
		return l.fail(fmt.Errorf("reconcile recording %d: %w", next.ID, err))
	}
	return nil
}

// sharedHistory returns how far, up to end, two states of a recording give each position to the same span.
func sharedHistory(previous, next *catalog.Recording, end batch.Position) batch.Position {
	start := max(previous.LocalStart(), next.LocalStart()) // the spans below it may have been folded
	position := start
	for position < end {
		was, wasUntil := previous.SpanAt(position)
		is, isUntil := next.SpanAt(position)
		if is.ID == 0 || is.ID != was.ID {
			break
		}
		position = min(wasUntil, isUntil, end)
	}
	if position == start {
		return 0 // they share no message, and the start may have been lowered
	}
	return position
}

func (l *Log) raiseStart(next *catalog.Recording) {
	start := next.LocalStart()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recording = next
	l.segments = slices.DeleteFunc(l.segments, func(s Segment) bool { return s.First < start })
	l.sealed = slices.DeleteFunc(l.sealed, func(c checkpoint) bool { return c.end <= start })
	l.damage = slices.DeleteFunc(l.damage, func(d Damage) bool { return d.Position < start })
	l.synced = max(l.synced, start)
	l.saved = max(l.saved, start)
}

// CheckDetachable tries what Sweep does to a detached segment, with an empty file.
func (l *Log) CheckDetachable() error {
	const name = "probe.tmp"
	fsys := l.store.fs
	detached := filepath.Join(l.dir, detachedDir)
	from := filepath.Join(l.dir, name)
	to := filepath.Join(detached, name)
	err := errors.Join(vfs.MakeDir(fsys, l.dir), vfs.MakeDir(fsys, detached))
	if err != nil {
		return err
	}
	probe, err := fsys.OpenFile(from, os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	err = errors.Join(probe.Close(), fsys.Rename(from, to))
	return errors.Join(err, fsys.RemoveAll(from), fsys.RemoveAll(to))
}

// Detached lists the first positions of a recording's detached segments that this directory has.
func (s *Store) Detached(recording *catalog.Recording) ([]batch.Position, error) {
	own := s.RecordingDir(recording.ID)
	var firsts []batch.Position
	// The log's own folder comes first, so that a file that Sweep is moving is seen in one of the two.
	for _, dir := range []string{own, filepath.Join(own, detachedDir)} {
		files, err := listFiles(s.fs, dir, segmentSuffix)
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			if file.First < recording.Start && !recording.IsDeleted(file.First) {
				firsts = append(firsts, file.First)
			}
		}
	}
	slices.Sort(firsts)
	return slices.Compact(firsts), nil
}
