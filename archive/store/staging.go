package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// stagingDir is the operator's. Its files are read and copied, and never changed.
const stagingDir = "staging"

// offerDirs are where a segment to attach may lie. The log's own folder is among them, since a segment
// that was just detached stays there until the next sweep.
var offerDirs = []string{".", detachedDir, stagingDir, fetchedDir}

// Staging checks and syncs the segments below a recording's start, newest first, ready for a
// catalog.Attach. What it has done lasts across restarts, and shows in the log only once the start
// is lowered. It is for one goroutine.
type Staging struct {
	log       *Log
	recording *catalog.Recording
	staged    []batch.Position // first positions, newest first
	offered   []offer          // newest first
}

// offer is a file that may be a wanted segment.
type offer struct {
	first batch.Position
	dir   string
}

// Staging looks at what is staged, and at what lies in the "detached" and "staging" folders.
func (l *Log) Staging() (*Staging, error) {
	l.mu.Lock()
	s := &Staging{log: l, recording: l.recording}
	l.mu.Unlock()
	pairs, err := l.listIncoming()
	// An earlier try may have ended before its last sync, and a leader counts what is listed here as durable.
	unsynced := l.store.fs.SyncDir(filepath.Join(l.dir, incomingDir))
	if unsynced != nil && !errors.Is(unsynced, fs.ErrNotExist) {
		pairs = nil
		err = errors.Join(err, unsynced)
	}
	pairs = slices.DeleteFunc(pairs, func(p indexed) bool {
		doomed := s.recording.IsDeleted(p.first) && filepath.Base(filepath.Dir(p.segment)) == detachedDir
		return doomed || !p.endsAsIn(s.recording)
	})
	for _, pair := range runBefore(pairs, 0, s.recording.Start) {
		s.staged = append(s.staged, pair.first)
	}
	for _, dir := range offerDirs {
		files, failure := listFiles(l.store.fs, filepath.Join(l.dir, dir), segmentSuffix)
		for _, file := range files {
			s.offered = append(s.offered, offer{file.First, dir})
		}
		err = errors.Join(err, failure)
	}
	slices.SortStableFunc(s.offered, func(a, b offer) int { return cmp.Compare(b.first, a.first) })
	return s, err
}

// Staged lists the first positions of the segments that are ready, newest first.
func (s *Staging) Staged() []batch.Position { return s.staged }

// Reached is the position down to which all is ready.
func (s *Staging) Reached() batch.Position {
	if len(s.staged) == 0 {
		return s.recording.Start
	}
	return s.staged[len(s.staged)-1]
}

// Measure returns the size of the staged segments from the one that begins at first on, and the time
// of that one's last message.
func (s *Staging) Measure(first batch.Position) (bytes int64, oldestEnds batch.Time, err error) {
	for _, staged := range s.staged {
		if staged < first {
			break
		}
		state, err := s.stateOf(staged)
		if err != nil {
			return 0, 0, err
		}
		bytes, oldestEnds = bytes+state.Size, state.Last().Time
	}
	return bytes, oldestEnds, nil
}

// stateOf reads a staged segment's index file.
func (s *Staging) stateOf(first batch.Position) (sidecar.State, error) {
	path := segmentPath(filepath.Join(s.log.dir, incomingDir), first, sidecarSuffix)
	content, err := vfs.ReadFile(s.log.store.fs, path)
	if err != nil {
		return sidecar.State{}, err
	}
	return sidecar.Decode(content)
}

// Lowest is the lowest position for which there is a file, checked or not.
func (s *Staging) Lowest() batch.Position {
	if len(s.offered) == 0 {
		return s.Reached()
	}
	return min(s.Reached(), s.offered[len(s.offered)-1].first)
}

// AddLocal stages the next older segment from this directory's own files. The error is
// fault.NotFound if it is missing, fault.Conflict if it is foreign, or fault.Damaged.
func (s *Staging) AddLocal() (err error) {
	for len(s.offered) > 0 && s.offered[0].first >= s.Reached() {
		s.offered = s.offered[1:]
	}
	var tried []string
	for _, o := range s.offered[:min(len(s.offered), len(offerDirs))] {
		if slices.Contains(tried, o.dir) {
			continue
		}
		tried = append(tried, o.dir)
		failure := s.addOffer(o)
		if failure == nil {
			return nil
		}
		err = cmp.Or(err, failure)
	}
	return cmp.Or(err, s.missing())
}

func (s *Staging) missing() error {
	return fault.New(fault.NotFound, "the segment of recording %d that ends at position %d is missing; copy it into %s",
		s.recording.ID, s.Reached(), filepath.Join(s.log.dir, stagingDir)).At(s.Reached())
}

func (s *Staging) addOffer(o offer) error {
	s.log.staging.Lock()
	defer s.log.staging.Unlock()
	path := segmentPath(filepath.Join(s.log.dir, o.dir), o.first, segmentSuffix)
	if o.dir == detachedDir && !s.recording.IsDeleted(o.first) {
		// No sweep will touch it, so it can wait where it is.
		return s.admit(o.first, path, path)
	}
	file, err := s.log.store.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	return s.copyIn(o.first, io.NewSectionReader(file, 0, 1<<62), path)
}

// Add stages the next older segment from another member's copy.
func (s *Staging) Add(first batch.Position, content io.Reader) error {
	s.log.staging.Lock()
	defer s.log.staging.Unlock()
	return s.copyIn(first, content, "another member's segment")
}

func (s *Staging) copyIn(first batch.Position, content io.Reader, name string) error {
	fsys := s.log.store.fs
	dir := filepath.Join(s.log.dir, incomingDir)
	path := segmentPath(dir, first, segmentSuffix)
	// An earlier index file must be gone for good, or a power loss could leave it vouching for half a copy.
	oldIndex := segmentPath(dir, first, sidecarSuffix)
	if err := errors.Join(vfs.MakeDir(fsys, dir), fsys.RemoveAll(oldIndex), fsys.SyncDir(dir)); err != nil {
		return err
	}
	file, err := fsys.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(&fileWriter{file: file}, content, make([]byte, readSize))
	err = errors.Join(err, file.Close())
	if err == nil {
		err = s.admit(first, path, name)
	}
	if err != nil {
		_ = fsys.RemoveAll(path) // without an index file it counts for nothing
	}
	return err
}

type fileWriter struct {
	file   vfs.File
	offset int64
}

func (w *fileWriter) Write(data []byte) (int, error) {
	if err := w.file.WriteAll(w.offset, data); err != nil {
		return 0, err
	}
	w.offset += int64(len(data))
	return len(data), nil
}

// admit checks every batch of a file, syncs it, and writes the index file that marks it as staged.
func (s *Staging) admit(first batch.Position, path, name string) error {
	fsys := s.log.store.fs
	dir := filepath.Join(s.log.dir, incomingDir)
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	state := sidecar.State{End: first}
	size := sizeOf(fsys, path)
	for reading := (scanner{file: file, position: first}); err == nil; {
		var b batch.Batch
		var end batch.Position
		b, end, err = reading.next(s.recording, size)
		if err == nil {
			state.Add(b, end, catalog.Unbounded)
		}
	}
	switch {
	case errors.Is(err, batch.ErrNewer):
		return fault.New(fault.NewerFormat, "%s: %v; run a later release", name, err)
	case !unreadable(err):
		return err
	case s.recording.FrontForgotten && first < s.recording.Spans[0].First:
		return fault.New(fault.Conflict, "%s cannot be checked: recording %d has forgotten its history below "+
			"position %d; take it away", name, s.recording.ID, s.recording.Spans[0].First)
	case isStranger(fsys, path, s.recording) || errors.Is(err, errDisowned) || state.End > s.Reached():
		return fault.New(fault.Conflict, "%s is foreign: it is not part of the history of recording %d; take it away",
			name, s.recording.ID)
	case !errors.Is(err, io.EOF) || size == 0:
		return fault.New(fault.Damaged, "%s is damaged at position %d; replace it with a good copy",
			name, state.End).At(state.End)
	case state.End < s.Reached():
		return s.missing()
	}
	if err := errors.Join(file.Sync(), fsys.SyncDir(filepath.Dir(path)), vfs.MakeDir(fsys, dir)); err != nil {
		return err
	}
	if err := vfs.ReplaceFile(fsys, segmentPath(dir, first, sidecarSuffix), state.Encode()); err != nil {
		return err
	}
	s.staged = append(s.staged, first)
	return nil
}

// OpenStaged opens a staged segment, for another member's Add.
func (l *Log) OpenStaged(first batch.Position) (vfs.File, error) {
	file, err := l.store.fs.OpenFile(segmentPath(filepath.Join(l.dir, incomingDir), first, segmentSuffix), os.O_RDONLY)
	if err != nil {
		return l.store.fs.OpenFile(segmentPath(filepath.Join(l.dir, detachedDir), first, segmentSuffix), os.O_RDONLY)
	}
	return file, nil
}

// Unstage forgets what is staged, and deletes the copies that were made for it.
func (l *Log) Unstage() error {
	l.staging.Lock()
	defer l.staging.Unlock()
	l.mu.Lock()
	start := l.recording.Start
	l.mu.Unlock()
	return l.clearIncoming(func(first batch.Position) bool { return first < start })
}
