package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// incomingDir holds segments on their way into a log, from an attach or a migration. An index file
// there says that its segment is whole and synced, so that taking it in costs two renames.
const incomingDir = "incoming"

// indexed is a segment file and an index file that describes all of it.
type indexed struct {
	first, end     batch.Position
	last           batch.Header
	segment, index string // paths
}

func segmentPath(dir string, first batch.Position, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", first, suffix))
}

// listIndexed pairs the index files in dir with segments in dir or elsewhere, in order.
func listIndexed(fsys vfs.FS, dir, elsewhere string) (pairs []indexed, err error) {
	indexes, err := listFiles(fsys, dir, sidecarSuffix)
	for _, index := range indexes {
		pair := indexed{first: index.First, index: segmentPath(dir, index.First, sidecarSuffix)}
		content, _ := vfs.ReadFile(fsys, pair.index)
		state, err := sidecar.Decode(content)
		if err != nil || state.Base != index.First {
			continue
		}
		pair.end, pair.last = state.End, state.Last()
		for _, place := range []string{dir, elsewhere} {
			pair.segment = segmentPath(place, index.First, segmentSuffix)
			if sizeOf(fsys, pair.segment) == state.Size {
				pairs = append(pairs, pair)
				break
			}
		}
	}
	return pairs, err
}

// sizeOf is -1 for a file that cannot be opened.
func sizeOf(fsys vfs.FS, path string) int64 {
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return -1
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return -1
	}
	return info.Size()
}

// firstHeader returns the header that a file begins with, if that is intact.
func firstHeader(fsys vfs.FS, path string) (batch.Header, bool) {
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return batch.Header{}, false
	}
	defer file.Close()
	return headerAt(file, 0)
}

func headerAt(file vfs.File, offset int64) (h batch.Header, intact bool) {
	front := make([]byte, batch.HeaderSize)
	read, _ := file.ReadAt(front, offset)
	h, err := batch.ReadHeader(front[:read])
	return h, err == nil
}

// isStranger reports whether a file begins with an intact batch that the recording does not own.
func isStranger(fsys vfs.FS, path string, recording *catalog.Recording) bool {
	h, intact := firstHeader(fsys, path)
	_, owned := recording.Owns(h)
	return intact && !owned
}

func (p indexed) endsAsIn(recording *catalog.Recording) bool {
	end, owned := recording.Owns(p.last)
	return owned && end == p.end
}

// runBefore returns the pairs that lead up to end without a gap, newest first, none below floor.
func runBefore(pairs []indexed, floor, end batch.Position) (run []indexed) {
	for _, pair := range slices.Backward(pairs) {
		if pair.end == end && pair.first >= floor {
			run = append(run, pair)
			end = pair.first
		}
	}
	return run
}

// runFrom returns the pairs that go on from first in the recording's history. A cut may lie in the last.
func (l *Log) runFrom(pairs []indexed, first batch.Position, recording *catalog.Recording) (run []indexed) {
	for _, pair := range pairs {
		if pair.first != first || isStranger(l.store.fs, pair.segment, recording) {
			continue
		}
		run = append(run, pair)
		first = pair.end
		if !pair.endsAsIn(recording) {
			break
		}
	}
	return run
}

// listIncoming returns what waits to enter the log. A checked segment may still lie where it was detached.
func (l *Log) listIncoming() ([]indexed, error) {
	return listIndexed(l.store.fs, filepath.Join(l.dir, incomingDir), filepath.Join(l.dir, detachedDir))
}

// moveAll renames pairs into dir, in order and durably. A segment goes before its index file.
func (s *Store) moveAll(pairs []indexed, dir string) error {
	if len(pairs) == 0 {
		return nil
	}
	if err := vfs.MakeDir(s.fs, dir); err != nil {
		return err
	}
	changed := []string{dir}
	for _, pair := range pairs {
		for _, path := range []string{pair.segment, pair.index} {
			if err := s.fs.Rename(path, filepath.Join(dir, filepath.Base(path))); err != nil {
				return err
			}
			if !slices.Contains(changed, filepath.Dir(path)) {
				changed = append(changed, filepath.Dir(path))
			}
		}
	}
	for _, folder := range changed {
		if err := s.fs.SyncDir(folder); err != nil {
			return err
		}
	}
	return nil
}

// handOver takes a move's files out of their former recording's folder. Either side may get to it
// first: the one that is about to take them in, or the one that is about to sweep them away.
func (s *Store) handOver(move catalog.Move, to *catalog.Recording) error {
	if move.From == 0 {
		return nil
	}
	s.handing.Lock()
	defer s.handing.Unlock()
	incoming := filepath.Join(s.RecordingDir(to.ID), incomingDir)
	pairs, err := listIndexed(s.fs, s.RecordingDir(move.From), incoming)
	if err != nil {
		return err
	}
	run := runBefore(pairs, max(move.First, to.DeletedBelow), move.End)
	slices.Reverse(run) // so that what a crash leaves behind still ends where the move does
	return s.moveAll(run, incoming)
}

// handOverMoved is handOver for every move out of a recording.
func (s *Store) handOverMoved(from *catalog.Recording) (err error) {
	newest := s.Applied()
	if newest == nil || from.DeletedBelow == 0 {
		return nil
	}
	for to := range newest.Recordings.MovedFrom(from.ID) {
		for _, move := range to.Moves {
			if move.From == from.ID && move.End <= from.DeletedBelow && err == nil {
				err = s.handOver(move, to)
			}
		}
	}
	return err
}

// adoptFront takes in the segments that lead up to the log's first. Whatever is then still missing
// lies at the start, where it shows as damage and is fetched from a peer.
func (l *Log) adoptFront() error {
	for _, move := range l.recording.Moves {
		if err := l.store.handOver(move, l.recording); err != nil {
			return err
		}
	}
	if err := l.removeReplaced(); err != nil {
		return err
	}
	pairs, err := l.listIncoming()
	if err != nil || len(pairs) == 0 {
		return err
	}
	segments, _, err := l.listFromStart()
	if err != nil {
		return err
	}
	if len(segments) == 0 {
		return l.store.moveAll(l.runFrom(pairs, l.recording.LocalStart(), l.recording), l.dir)
	}
	pairs = slices.DeleteFunc(pairs, func(p indexed) bool { return !p.endsAsIn(l.recording) })
	return l.store.moveAll(runBefore(pairs, l.recording.LocalStart(), segments[0].First), l.dir)
}

// removeReplaced deletes segments that were purged, and whose positions a migration filled again,
// while this member was away. They lie before good ones, so no cut of the tail reaches them.
func (l *Log) removeReplaced() error {
	if len(l.recording.Moves) == 0 {
		return nil
	}
	segments, _, err := l.listFromStart()
	if err != nil {
		return err
	}
	fsys := l.store.fs
	beforeOwn := false // whether a later segment belongs to the recording
	for _, segment := range slices.Backward(segments) {
		if l.beginsAsOwned(segment) {
			beforeOwn = true
			continue
		}
		path := l.path(segment.First, segmentSuffix)
		moved := slices.ContainsFunc(l.recording.Moves, func(m catalog.Move) bool {
			return m.First <= segment.First && segment.First < m.End
		})
		if beforeOwn && moved && isStranger(fsys, path, l.recording) {
			err := errors.Join(fsys.RemoveAll(l.path(segment.First, sidecarSuffix)), fsys.RemoveAll(path))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// recoverAndAdopt is recover, and then takes in the segments that go on from the log's end. That has
// to come second, since only a log that has been cut shows where it ends.
func (l *Log) recoverAndAdopt(recording *catalog.Recording, acknowledged batch.Position, witness Witness) error {
	if err := l.recover(recording, acknowledged, witness); err != nil {
		return err
	}
	pairs, err := l.listIncoming()
	if err != nil {
		return err
	}
	if run := l.runFrom(pairs, l.End(), recording); len(run) > 0 {
		// Recovery trusts all that lies before an index file, so that must be synced before theirs arrive.
		if err := l.Checkpoint(); err != nil {
			return err
		}
		if err := l.store.moveAll(run, l.dir); err != nil {
			return err
		}
		if err := l.recover(recording, l.End(), witness); err != nil {
			return err
		}
	}
	return l.settleIncoming(recording)
}

// settleIncoming clears away what the log did not take in. A migrated segment that was detached
// meanwhile goes where a sweep will find it. What is staged for an attach stays staged.
func (l *Log) settleIncoming(recording *catalog.Recording) error {
	fsys := l.store.fs
	incoming := filepath.Join(l.dir, incomingDir)
	detached := filepath.Join(l.dir, detachedDir)
	pairs, err := listIndexed(fsys, incoming, incoming)
	for _, pair := range pairs {
		if err == nil && !recording.IsDeleted(pair.first) && pair.first < recording.Start {
			err = vfs.MakeDir(fsys, detached)
			if err == nil {
				err = errors.Join(fsys.Rename(pair.segment, segmentPath(detached, pair.first, segmentSuffix)),
					fsys.SyncDir(detached))
			}
		}
	}
	if err != nil {
		return err
	}
	return l.clearIncoming(func(first batch.Position) bool {
		if first >= recording.Start {
			return true
		}
		// An index file is of no use once the detached segment that it describes has been deleted.
		return recording.IsDeleted(first) && sizeOf(fsys, segmentPath(incoming, first, segmentSuffix)) < 0
	})
}

func (l *Log) clearIncoming(unwanted func(first batch.Position) bool) error {
	dir := filepath.Join(l.dir, incomingDir)
	for _, suffix := range []string{sidecarSuffix, segmentSuffix} {
		files, err := listFiles(l.store.fs, dir, suffix)
		for _, file := range files {
			if err == nil && unwanted(file.First) {
				err = l.store.fs.RemoveAll(segmentPath(dir, file.First, suffix))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// gained reports whether a recording has got segments from outside since an earlier state.
func gained(previous, next *catalog.Recording) bool {
	if next.LocalStart() < previous.LocalStart() {
		return true
	}
	if len(next.Moves) == 0 {
		return false
	}
	newest := next.Moves[len(next.Moves)-1]
	return !slices.ContainsFunc(previous.Moves, func(m catalog.Move) bool { return m.Index == newest.Index })
}

// PrepareMove syncs a stopped recording and completes its index files, ready for a catalog.Migrate.
// It fails unless all of the recording's files are here.
func (l *Log) PrepareMove() error {
	l.mu.Lock()
	recording := l.recording
	l.mu.Unlock()
	if err := errors.Join(l.Checkpoint(), l.CheckIndexes()); err != nil {
		return err
	}
	if _, err := l.stateBefore(l.End()); err != nil {
		return err
	}
	pairs, err := listIndexed(l.store.fs, l.dir, l.dir)
	reached := recording.Stop
	if run := runBefore(pairs, recording.LocalStart(), recording.Stop); len(run) > 0 {
		reached = run[len(run)-1].first
	}
	if err == nil && (reached != recording.LocalStart() || len(l.Damage()) > 0) {
		err = fault.New(fault.Unavailable, "%s does not hold all of recording %d intact yet", l.dir, recording.ID)
	}
	return err
}
