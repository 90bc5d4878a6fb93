package store

import (
	"errors"
	"os"
	"slices"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// repairingSuffix names an empty file that stands from when damage is found in a segment until its
// repair is synced. Start-up scans only the tail, and would otherwise take the segment for whole.
const repairingSuffix = ".repairing"

// Repair writes another member's copy of a damaged batch in place. It reports whether the batch
// after it is damaged too, and so wanted next.
func (l *Log) Repair(b batch.Batch) (more bool, err error) {
	h := b.Header()
	l.mu.Lock()
	recording, failure := l.recording, l.failure
	at := slices.IndexFunc(l.damage, func(d Damage) bool { return d.Position == h.First })
	var d Damage
	if at >= 0 {
		d = l.damage[at]
	}
	l.mu.Unlock()
	end, owned := recording.Owns(h)
	fitsPlace := d.offset > 0 || h.StartsSegment
	switch {
	case failure != nil || at < 0:
		return false, failure
	case !owned || !fitsPlace:
		return false, fault.New(fault.Conflict, "the batch at position %d of span %d does not belong to recording %d",
			h.First, h.Span, recording.ID)
	case h.StartsSegment && d.offset > 0:
		// The damage runs on into a missing file, so the one before it is now whole.
		if err := l.withSegment(d.segment, vfs.File.Sync); err != nil {
			return false, l.fail(err)
		}
	}
	previous := d.segment
	if h.StartsSegment {
		d.segment, d.offset = h.First, 0
	}
	if err := l.markRepair(d.segment); err != nil {
		return false, err
	}
	if previous != d.segment {
		if err := l.unmarkRepaired(previous, h.First); err != nil {
			return false, err
		}
	}

	file, err := l.store.fs.OpenFile(l.path(d.segment, segmentSuffix), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return false, err
	}
	defer file.Close()
	if err := file.WriteAll(d.offset, b); err != nil {
		return false, err
	}
	following := Damage{Position: end, segment: d.segment, offset: d.offset + int64(len(b))}
	more, segment := l.enterRepair(following)
	if more {
		more, err = l.unreadableAt(segment, following)
		if err != nil {
			return false, err
		}
	}
	if !more {
		if err := errors.Join(file.Sync(), l.store.fs.SyncDir(l.dir)); err != nil {
			return false, l.fail(err)
		}
		if err := l.unmarkRepaired(d.segment, h.First); err != nil {
			return false, err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.damage = slices.DeleteFunc(l.damage, func(d Damage) bool {
		return d.Position == h.First
	})
	if more {
		// The next repair must sync this file. An entry that start-up made for the same position may name
		// another one, so this entry takes its place.
		l.damage = slices.DeleteFunc(l.damage, func(d Damage) bool { return d.Position == end })
		l.damage = append(l.damage, following)
	}
	return more, nil
}

// enterRepair makes the segment list cover a repaired batch. It reports whether the log claims that
// the same segment goes on after it.
func (l *Log) enterRepair(following Damage) (goesOn bool, segment Segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := SegmentAt(l.segments, following.segment)
	if at < 0 || l.segments[at].First != following.segment {
		at++
		l.segments = slices.Insert(l.segments, at, Segment{First: following.segment})
	}
	l.segments[at].Size = max(l.segments[at].Size, following.offset)
	l.layout++ // readers may have buffered the bad bytes
	return following.Position < l.segmentEnd(at), l.segments[at]
}

func (l *Log) markRepair(first batch.Position) error {
	path := l.path(first, repairingSuffix)
	if sizeOf(l.store.fs, path) >= 0 {
		return nil
	}
	marker, err := l.store.fs.OpenFile(path, os.O_WRONLY|os.O_CREATE)
	if vfs.OutOfSpace(err) {
		return nil // an overwrite needs no room, and is better done unmarked than not at all
	} else if err != nil {
		return err
	}
	return errors.Join(marker.Close(), l.syncDir())
}

// unmarkRepaired leaves the mark on a segment that has other damage than that at repaired.
func (l *Log) unmarkRepaired(first, repaired batch.Position) error {
	other := func(d Damage) bool { return d.segment == first && d.Position != repaired }
	if slices.ContainsFunc(l.Damage(), other) {
		return nil
	}
	return l.unmarkRepair(first)
}

func (l *Log) unmarkRepair(first batch.Position) error {
	_ = l.store.fs.RemoveAll(l.path(first, repairingSuffix)) // a mark that stays only costs the next start a scan
	return l.syncDir()
}

func (l *Log) syncDir() error {
	if err := l.store.fs.SyncDir(l.dir); err != nil {
		return l.fail(err)
	}
	return nil
}

// resumeRepairs syncs what the last process had repaired, and notes the damage that it left.
func (l *Log) resumeRepairs() error {
	markers, err := listFiles(l.store.fs, l.dir, repairingSuffix)
	if err != nil {
		return err
	}
	for _, marker := range markers {
		// If the marked file was never made, the one before it ends short.
		at, whole := SegmentAt(l.segments, marker.First), true
		if at >= 0 && marker.First < l.tail.End {
			whole, err = l.recheck(l.segments[at], l.segmentEnd(at))
		}
		if whole {
			err = l.unmarkRepair(marker.First)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recheck syncs a segment that was being repaired, reads it again, and notes the damage that is left.
// Like a reader it counts a bad sector as damage, since that may be why the repair never finished.
func (l *Log) recheck(segment Segment, end batch.Position) (whole bool, err error) {
	if err := l.reload(segment, 0); err != nil && !errors.Is(err, syscall.EIO) {
		return false, err
	}
	if err := l.withSegment(segment.First, vfs.File.Sync); err != nil {
		return false, err
	}
	found, err := l.findDamage(segment, end)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range found {
		if !l.hasDamage(d.Position) {
			l.damage = append(l.damage, d)
		}
	}
	return err == nil && len(found) == 0, err
}

// findDamage reads a segment up to end, and returns where each unreadable stretch begins.
func (l *Log) findDamage(segment Segment, end batch.Position) (found []Damage, err error) {
	file, err := l.store.fs.OpenFile(l.path(segment.First, segmentSuffix), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for scan := (scanner{file: file, position: segment.First}); scan.position < end; {
		_, _, err := scan.next(l.recording, segment.Size)
		if err == nil {
			continue
		}
		if !unreadable(err) && !errors.Is(err, syscall.EIO) {
			return found, err
		}
		found = append(found, Damage{Position: scan.position, segment: segment.First, offset: scan.offset})
		if !scan.skipToHeader(l.recording, segment.Size) {
			break
		}
	}
	return found, nil
}
