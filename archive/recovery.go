package archive

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	detachedDir = "detached"
	setAsideDir = "set-aside"
)

// Witness is told what a log is about to do to its tail, while the evidence is still on disk. An
// error from it leaves the files as they are.
type Witness interface {
	// Lost means that the valid data ends short of what was once synced or acknowledged.
	Lost(end batch.Position) error
	// Disowned means that the catalog orders everything from end on to be cut.
	Disowned(end batch.Position) error
}

// OpenLog recovers a recording's log. It scans what was not known to be synced, and cuts a torn or
// disowned tail. The caller says up to where it had acknowledged, if it knows.
func (s *Store) OpenLog(recording *catalog.Recording, acknowledged batch.Position, witness Witness) (*Log, error) {
	if s.Rebuilding() {
		return nil, fault.New(fault.Unavailable, "the catalog is being rebuilt")
	}
	l := &Log{store: s, dir: s.recordingDir(recording.ID)}
	if err := l.recoverAndAdopt(recording, acknowledged, witness); errors.Is(err, syscall.EIO) {
		return nil, fmt.Errorf("recover recording %d: %w; the disk is failing, so mend or replace it", recording.ID, err)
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

// Reconcile makes the log match a newer state of the recording, and Sweep then clears away what
// fell off its front. Both are safe to repeat.
func (l *Log) Reconcile(next *catalog.Recording, witness Witness) error {
	l.mu.Lock()
	previous, end, failure := l.recording, l.tail.End, l.failure
	last := l.tail.Last()
	clipped, owned := next.Owns(last)
	tailStands := last.Count == 0 && end == next.Start || owned && clipped == end && l.tail.Base >= next.Start
	frontStands, grown := next.Start == previous.Start, gained(previous, next)
	if tailStands && frontStands && !grown {
		l.recording = next
	}
	l.mu.Unlock()

	var err error
	switch {
	case failure != nil:
		return failure
	case grown:
		// Only an index file leads recovery to the tail if the new front is not here yet. And files
		// that were left below the old start must not pass for that front.
		if err = errors.Join(l.Checkpoint(), l.Sweep()); err == nil {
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
	position := previous.Start
	for position < end {
		was, wasUntil := previous.SpanAt(position)
		is, isUntil := next.SpanAt(position)
		if is.ID == 0 || is.ID != was.ID {
			break
		}
		position = min(wasUntil, isUntil, end)
	}
	if position == previous.Start {
		return 0 // they share no message, and the start may have been lowered
	}
	return position
}

func (l *Log) raiseStart(next *catalog.Recording) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recording = next
	l.segments = slices.DeleteFunc(l.segments, func(s Segment) bool { return s.First < next.Start })
	l.sealed = slices.DeleteFunc(l.sealed, func(c checkpoint) bool { return c.end <= next.Start })
	l.damage = slices.DeleteFunc(l.damage, func(d Damage) bool { return d.Position < next.Start })
	l.synced, l.saved = max(l.synced, next.Start), max(l.saved, next.Start)
}

// Sweep moves segments below the recording's start out of the log's folder, and deletes those that
// were purged. It is apart from Reconcile because deleting is slow and appends need not wait for it.
func (l *Log) Sweep() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	recording, failure, intact := l.recording, l.failure, len(l.damage) == 0
	l.mu.Unlock()
	if failure != nil {
		return failure
	}
	if err := l.store.handOverMoved(recording); err != nil {
		return err
	}
	fsys, detached := l.store.fs, filepath.Join(l.dir, detachedDir)
	segments, err := listFiles(fsys, l.dir, segmentSuffix)
	for _, segment := range segments {
		if err != nil || segment.First >= recording.Start {
			break
		}
		path := l.path(segment.First, segmentSuffix)
		if err = fsys.RemoveAll(l.path(segment.First, sidecarSuffix)); err == nil && segment.First < recording.DeletedBelow {
			err = fsys.RemoveAll(path)
		} else if err == nil {
			err = l.moveSegment(segment.First, detached)
		}
	}
	if err != nil {
		return err
	}
	segments, err = listFiles(fsys, detached, segmentSuffix)
	for _, segment := range segments {
		// A member that was away during an attach gets those segments from a peer.
		attached := intact && segment.First >= recording.Start && sizeOf(fsys, l.path(segment.First, segmentSuffix)) >= segment.Size
		if err == nil && (segment.First < recording.DeletedBelow || attached) {
			err = fsys.RemoveAll(segmentPath(detached, segment.First, segmentSuffix))
		}
	}
	return err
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

// recover rebuilds the log's state from its files: from the newest index file that still holds,
// forwards to the first batch that is not valid. It cuts everything after that.
func (l *Log) recover(recording *catalog.Recording, acknowledged batch.Position, witness Witness) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	found := &Log{store: l.store, dir: l.dir, recording: recording}
	if err := found.adoptFront(); err != nil {
		return err
	}
	segments, indexes, err := found.listFromStart()
	if err != nil {
		return err
	}
	vouched, err := found.resume(segments, indexes)
	if err != nil {
		return err
	}
	if l.opening() {
		if err := found.dropUnvouchedPages(segments); err != nil {
			return err
		}
	}
	vouched = max(vouched, found.syncedByRoll(segments))
	stop := found.scanTail(segments)
	if !unreadable(stop) {
		return stop
	}

	end := found.tail.End
	if recording.Stopped {
		acknowledged = min(acknowledged, recording.Stop)
	}
	// Only a disowned batch explains a short log. A clipped one may have been cut long ago, with
	// more acknowledged after it since.
	disowned := errors.Is(stop, errDisowned)
	lost := end < vouched || end < acknowledged && !disowned
	disowned = disowned || end < max(found.tail.Last().End(), l.End()) || recording.Stopped && end == recording.Stop
	if lost {
		if err = witness.Lost(end); err == nil {
			err = found.setAside(segments)
		}
	} else if disowned {
		err = witness.Disowned(end)
	}
	if err != nil {
		return err
	}
	found.findMissingSegments(indexes)

	l.mu.Lock()
	kept := slices.DeleteFunc(l.damage, func(d Damage) bool {
		return d.Position < recording.Start || d.Position >= end || found.hasDamage(d.Position)
	})
	l.recording, l.segments, l.tail, l.sealed, l.damage = recording, found.segments, found.tail, found.sealed, append(found.damage, kept...)
	l.synced, l.saved = found.saved, found.saved
	l.layout++
	l.mu.Unlock()
	l.paced = pacedRange{}
	if err := errors.Join(l.closeFile(), l.cutFiles(segments, indexes)); err != nil {
		return err
	}
	if recording.SyncLevel != catalog.SyncNone {
		// Sync looks only at the last segment, and only through the appender's file.
		for _, c := range append(slices.Clone(l.sealed), checkpointOf(&l.tail)) {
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
	below := func(s Segment) bool { return s.First < l.recording.Start }
	if segments, err = listFiles(l.store.fs, l.dir, segmentSuffix); err == nil {
		indexes, err = listFiles(l.store.fs, l.dir, sidecarSuffix)
	}
	return slices.DeleteFunc(segments, below), slices.DeleteFunc(indexes, below), err
}

// resume takes the log's state from the newest index file whose last batch is still there. It
// returns the end that any index file says was synced.
func (l *Log) resume(segments, indexes []Segment) (vouched batch.Position, err error) {
	if l.tail, err = emptyState(l.recording); err != nil {
		return 0, err
	}
	for _, index := range slices.Backward(indexes) {
		state, ok := l.loadSidecar(l.recording, index.First)
		if !ok {
			continue
		}
		vouched = max(vouched, state.End)
		last, intact := state.Last(), false
		_, err := l.scanSegment(l.recording, Segment{index.First, state.Size}, sidecar.Entry{Position: last.First, Offset: state.Size - int64(last.Size)},
			func(batch.Batch, batch.Position) { intact = true })
		if !unreadable(err) {
			return 0, err
		}
		if intact {
			l.tail, l.segments = state, slices.Clone(segments[:segmentAt(segments, index.First)+1])
			l.segments[len(l.segments)-1].Size = state.Size
			break
		}
	}
	l.saved = l.tail.End
	return vouched, nil
}

func (l *Log) opening() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recording == nil
}

// dropUnvouchedPages has the scan read from the disk. The last process may have stopped because a
// sync failed, and the pages that it lost are then still in the cache.
func (l *Log) dropUnvouchedPages(segments []Segment) error {
	for _, segment := range segments {
		if segment.First < l.tail.Base || segment == (Segment{l.tail.Base, l.tail.Size}) {
			continue
		}
		if err := l.withSegment(segment.First, func(f vfs.File) error {
			if f.OS() == nil {
				return nil
			}
			return vfs.DropCache(f.OS())
		}); err != nil {
			return err
		}
	}
	return nil
}

// syncedByRoll returns the end that the segments themselves vouch for: above level 0, all before a
// segment was synced when it was made.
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
func (l *Log) scanTail(segments []Segment) error {
	stop := io.EOF
	for _, segment := range segments[max(len(l.segments)-1, 0):] {
		from := sidecar.Entry{Position: l.tail.End}
		switch {
		case l.tail.Size > 0 && segment.First == l.tail.Base:
			from.Offset = l.tail.Size
		case segment.First != l.tail.End:
			return stop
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
		if unreadable, err := l.unreadableAt(segment, Damage{Position: entry.Position, offset: entry.Offset}); unreadable || err != nil {
			continue
		}
		l.damage = append(l.damage, Damage{Position: l.tail.End, segment: segment.First, offset: offset})
		if offset == 0 {
			l.segments = append(l.segments, segment)
		}
		saved.Producers.Clip(entry.Position)
		saved.Index, saved.Size, saved.End = saved.Index[:i], entry.Offset, entry.Position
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
	err := remove(indexes, sidecarSuffix, func(s Segment) bool { return s.First >= l.saved })
	if err == nil {
		err = remove(segments, segmentSuffix, func(s Segment) bool { return s.First > l.tail.Base || l.tail.Size == 0 })
	}
	if err == nil && changed {
		err = fsys.SyncDir(l.dir)
	}
	if at := segmentAt(segments, l.tail.Base); err == nil && l.tail.Size > 0 && segments[at].Size > l.tail.Size {
		err = l.withSegment(l.tail.Base, func(f vfs.File) error { return errors.Join(f.Truncate(l.tail.Size), f.Sync()) })
	}
	return err
}

// setAside keeps what is about to be cut although it was acknowledged. If no peer has those
// messages, an operator may still get some of them out.
func (l *Log) setAside(segments []Segment) error {
	fsys, dir := l.store.fs, filepath.Join(l.dir, setAsideDir)
	for _, segment := range segments {
		var from int64
		if segment.First == l.tail.Base {
			from = l.tail.Size
		}
		if segment.First < l.tail.Base || from >= segment.Size {
			continue
		}
		path := l.path(segment.First, segmentSuffix)
		err := vfs.MakeDir(fsys, dir)
		if err == nil {
			err = copyFrom(fsys, path, from, filepath.Join(dir, fmt.Sprintf("%020d+%d.bytes", segment.First, from)))
		}
		if err == nil {
			err = fsys.SyncDir(dir)
		}
		if err != nil {
			return fmt.Errorf("set aside the unreadable end of %s: %w", path, err)
		}
	}
	return nil
}

func copyFrom(fsys vfs.FS, source string, offset int64, target string) error {
	in, err := fsys.OpenFile(source, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := fsys.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	buffer := make([]byte, readSize)
	for written := int64(0); err == nil; {
		read, readErr := in.ReadAt(buffer, offset+written)
		if err = out.WriteAll(written, buffer[:read]); err == nil {
			written, err = written+int64(read), readErr
		}
	}
	if errors.Is(err, io.EOF) {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}
