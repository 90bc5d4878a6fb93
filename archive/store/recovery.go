package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"strings"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// OpenLog recovers a recording's log. It scans what was not known to be synced, and cuts a torn or
// disowned tail. The caller says up to where it had acknowledged, if it knows.
func (s *Store) OpenLog(recording *catalog.Recording, acknowledged batch.Position, witness Witness) (*Log, error) {
	if s.Rebuilding() {
		return nil, fault.New(fault.Unavailable, "the catalog is being rebuilt")
	}
	l := &Log{store: s, dir: s.RecordingDir(recording.ID)}
	_, err := l.open(recording, acknowledged, witness)
	if err == nil && len(l.segments) > 0 {
		// A killed process may have renamed an index file, and not synced that or its segment's name.
		err = errors.Join(s.fs.SyncDir(l.dir), l.resumeRepairs())
	}
	if errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("recover recording %d: %w; the disk is failing, so mend or replace it",
			recording.ID, err)
	} else if err != nil {
		return nil, fmt.Errorf("recover recording %d: %w", recording.ID, err)
	}
	if recording.SyncLevel != catalog.SyncNone {
		// What a killed process wrote may not have been synced yet.
		if err := l.Checkpoint(); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// open recovers the log, and reports whether a move, an attach or a repair may be unfinished. If none is, it lists
// the folder only once, since for a new or small recording the listings cost more than the reading.
func (l *Log) open(
	recording *catalog.Recording, acknowledged batch.Position, witness Witness,
) (unfinished bool, err error) {
	entries, err := listFolder(l.store.fs, l.dir)
	if err != nil {
		return false, err
	}
	if len(recording.Moves) > 0 || slices.ContainsFunc(entries, showsUnfinishedWork) {
		return true, l.recoverAndAdopt(recording, acknowledged, witness)
	}
	l.flushing.Lock()
	defer l.flushing.Unlock()
	return false, l.recoverFrom(recording, entries, acknowledged, witness)
}

func showsUnfinishedWork(entry fs.DirEntry) bool {
	return entry.Name() == incomingDir || strings.HasSuffix(entry.Name(), repairingSuffix)
}

// recover rebuilds the log's state from its files: from the newest index file that still holds,
// forwards to the first batch that is not valid. It cuts everything after that.
func (l *Log) recover(recording *catalog.Recording, acknowledged batch.Position, witness Witness) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	found := &Log{store: l.store, dir: l.dir, recording: recording}
	if err := found.adoptFront(); err != nil {
		return err
	}
	entries, err := listFolder(l.store.fs, l.dir)
	if err != nil {
		return err
	}
	return l.recoverFrom(recording, entries, acknowledged, witness)
}

// recoverFrom is recover for files that are in place and listed. The caller holds flushing.
func (l *Log) recoverFrom(
	recording *catalog.Recording, entries []fs.DirEntry, acknowledged batch.Position, witness Witness,
) error {
	onDisk, indexesOnDisk, err := filesFrom(entries, recording.Start)
	if err != nil {
		return err
	}
	found := &Log{store: l.store, dir: l.dir, recording: recording}
	cutInColdPart, err := found.accountForColdCut(onDisk, indexesOnDisk, witness)
	if err != nil {
		return err
	}
	var segments, indexes []Segment
	if cutInColdPart {
		acknowledged = 0 // every file is to go, and the witness has heard why
	} else {
		segments = notBelow(onDisk, recording.LocalStart())
		indexes = notBelow(indexesOnDisk, recording.LocalStart())
		onDisk, indexesOnDisk = segments, indexes // the cold part's files are left to the sweep
	}
	vouched, err := found.resume(segments, indexes)
	if err != nil {
		return err
	}
	vouched = max(vouched, found.syncedByRoll(segments))
	stop := found.scanTail(segments, l.opening())
	if !unreadable(stop) {
		return stop
	}

	end := found.tail.End
	if err := found.accountForCut(segments, expectation{vouched, acknowledged, l.End()}, witness); err != nil {
		return err
	}
	if err := found.setAsideKept(segments); err != nil {
		return err
	}
	found.findMissingSegments(indexes)

	l.mu.Lock()
	kept := slices.DeleteFunc(l.damage, func(d Damage) bool {
		return d.Position < recording.LocalStart() || d.Position >= end || found.hasDamage(d.Position)
	})
	l.recording = recording
	l.segments = found.segments
	l.tail = found.tail
	l.sealed = found.sealed
	l.damage = append(found.damage, kept...)
	l.synced, l.saved = found.saved, found.saved
	if l.rollAt > end {
		l.rollAt = 0 // that segment is cut off, and other messages will take its place
	}
	l.layout++
	l.mu.Unlock()
	l.paced = pacedRange{}
	if err := errors.Join(l.closeFile(), l.cutFiles(onDisk, indexesOnDisk)); err != nil {
		return err
	}
	if recording.SyncLevel != catalog.SyncNone {
		// Sync looks only at the last segment, and only through the appender's file.
		for _, c := range append(slices.Clone(l.sealed), l.checkpointOf(&l.tail)) {
			if c.end > l.saved && err == nil {
				err = l.save(c)
			}
		}
	} else if l.saved < end {
		l.store.flusher.notify(l, true)
	}
	return err
}

func (l *Log) listFromStart() (segments, indexes []Segment, err error) {
	entries, err := listFolder(l.store.fs, l.dir)
	if err != nil {
		return nil, nil, err
	}
	return filesFrom(entries, l.recording.LocalStart())
}

// filesFrom is listFromStart for a folder that has been listed.
func filesFrom(entries []fs.DirEntry, start batch.Position) (segments, indexes []Segment, err error) {
	segments, err = filesAmong(entries, segmentSuffix)
	if err == nil {
		indexes, err = filesAmong(entries, sidecarSuffix)
	}
	return notBelow(segments, start), notBelow(indexes, start), err
}

// notBelow returns the files, which are in order, from a position on.
func notBelow(files []Segment, start batch.Position) []Segment {
	return files[sort.Search(len(files), func(i int) bool { return files[i].First >= start }):]
}

// resume takes the log's state from the newest index file whose last batch is still there. It
// returns the end that any index file says was synced.
func (l *Log) resume(segments, indexes []Segment) (vouched batch.Position, err error) {
	l.tail, err = emptyState(l.recording)
	if err != nil {
		return 0, err
	}
	for _, index := range slices.Backward(indexes) {
		state, ok := l.loadSidecar(l.recording, index.First)
		if !ok {
			continue
		}
		vouched = max(vouched, state.End)
		last, intact := state.Last(), false
		lastEntry := sidecar.Entry{Position: last.First, Offset: state.Size - int64(last.Size)}
		_, err := l.scanSegment(l.recording, Segment{index.First, state.Size}, lastEntry,
			func(batch.Batch, batch.Position) { intact = true })
		if !unreadable(err) {
			return 0, err
		}
		if intact {
			l.tail, l.segments = state, slices.Clone(segments[:SegmentAt(segments, index.First)+1])
			l.segments[len(l.segments)-1].Size = state.Size
			break
		}
	}
	l.saved = l.tail.End
	return vouched, nil
}

// opening reports whether this is the log's first recovery in this process.
func (l *Log) opening() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recording == nil
}

// reload makes what a scan reads from an offset on the same as what the next sync leaves on the disk.
// The last process may have stopped because a sync failed, with the lost pages still in the cache.
func (l *Log) reload(segment Segment, from int64) error {
	opened, err := l.store.fs.OpenFile(l.path(segment.First, segmentSuffix), os.O_RDWR)
	if err != nil {
		return err
	}
	file := opened.OS()
	if file == nil {
		return opened.Close()
	}
	err = vfs.DropCache(file)
	if err == nil {
		// Pages that sendfile lent to a socket are not dropped, even after the process has gone.
		_, err = io.Copy(io.NewOffsetWriter(file, from), io.NewSectionReader(file, from, segment.Size-from))
	}
	if vfs.OutOfSpace(err) {
		err = nil // filling a hole takes room, and a member must start on a full disk
	}
	return errors.Join(err, opened.Close())
}

// syncedByRoll returns how far the log must once have been synced, judging by its segments alone. Above
// level 0, a segment is made only after all that comes before it has been synced.
func (l *Log) syncedByRoll(segments []Segment) batch.Position {
	for _, segment := range slices.Backward(segments) {
		if l.recording.SyncLevel == catalog.SyncNone || segment.First <= l.tail.End {
			break
		}
		if unreadable, err := l.unreadableAt(segment, Damage{Position: segment.First}); err == nil && !unreadable {
			return segment.First
		}
	}
	return 0
}

// scanTail adds every valid batch after the resumed state, and returns why it stopped. It reads all
// of them, because a power loss can leave a hole with good data after it.
func (l *Log) scanTail(segments []Segment, opening bool) error {
	stop := io.EOF
	for _, segment := range segments[max(len(l.segments)-1, 0):] {
		from := sidecar.Entry{Position: l.tail.End}
		switch {
		case l.tail.Size > 0 && segment.First == l.tail.Base:
			from.Offset = l.tail.Size
		case segment.First != l.tail.End:
			return stop
		}
		if from.Offset > 0 && from.Offset == segment.Size {
			continue // the index file covers it all, and resume has just read its last batch
		}
		if opening && from.Offset < segment.Size {
			if err := l.reload(segment, from.Offset); err != nil {
				return err
			}
		}
		var offset int64
		for resumed := true; resumed; {
			offset, stop = l.scanSegment(l.recording, segment, from, l.add)
			resumed = errors.Is(stop, batch.ErrDamaged) && l.skipSyncedDamage(segment, offset)
			from = sidecar.Entry{Position: l.tail.End, Offset: l.tail.Size}
		}
		if !errors.Is(stop, io.EOF) || offset == 0 {
			return stop
		}
	}
	return stop
}

// skipSyncedDamage carries a scan past damage that the segment's index file shows to have been
// synced, and notes it for repair. A scan gets there when the end of that file is being cut, and
// must not take the good data in between with it.
func (l *Log) skipSyncedDamage(segment Segment, offset int64) bool {
	content, _ := vfs.ReadFile(l.store.fs, l.path(segment.First, sidecarSuffix))
	saved, err := sidecar.Decode(content)
	if err != nil || saved.Base != segment.First {
		return false
	}
	for i, entry := range saved.Index {
		if entry.Offset <= offset {
			continue
		}
		unreadable, err := l.unreadableAt(segment, Damage{Position: entry.Position, offset: entry.Offset})
		if unreadable || err != nil {
			continue
		}
		l.damage = append(l.damage, Damage{Position: l.tail.End, segment: segment.First, offset: offset})
		if offset == 0 {
			l.segments = append(l.segments, segment)
		}
		saved.Producers.Clip(entry.Position)
		saved.Index = saved.Index[:i]
		saved.Size = entry.Offset
		saved.End = entry.Position
		l.tail = saved
		return true
	}
	return false
}

// cutFiles removes whatever lies beyond the log's end. It syncs the cut, or a power loss could put
// the old tail back behind new data.
func (l *Log) cutFiles(segments, indexes []Segment) error {
	fsys, changed := l.store.fs, false
	remove := func(files []Segment, suffix string, stale func(Segment) bool) error {
		for _, file := range slices.Backward(files) {
			if stale(file) {
				changed = true
				if err := fsys.RemoveAll(l.path(file.First, suffix)); err != nil {
					return err
				}
			}
		}
		return nil
	}
	empty := l.tail.Size == 0
	err := remove(indexes, sidecarSuffix, func(s Segment) bool { return empty || s.First >= l.saved })
	if err == nil {
		err = remove(segments, segmentSuffix, func(s Segment) bool { return empty || s.First > l.tail.Base })
	}
	if err == nil && changed {
		err = fsys.SyncDir(l.dir)
	}
	if at := SegmentAt(segments, l.tail.Base); err == nil && !empty && segments[at].Size > l.tail.Size {
		err = l.withSegment(l.tail.Base, func(f vfs.File) error {
			return errors.Join(f.Truncate(l.tail.Size), f.Sync())
		})
	}
	return err
}
