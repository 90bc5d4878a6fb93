package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	setAsideDir = "set-aside"
	// lostSuffix names bytes that were acknowledged and cannot be read.
	lostSuffix = ".bytes"
	// cutSuffix names a tail that is not known to have been acknowledged. Ordinary failovers leave
	// those, so a recording keeps only the newest maxCutBytes of them.
	cutSuffix   = ".cut"
	maxCutBytes = 256 << 20
	// keptSuffix names messages that only this site had. Nothing but an operator deletes them.
	keptSuffix = ".kept"
)

// KeptFolder is where, within a data directory, the messages lie that a cut was to keep. It is outside the
// recording's own folder, so that it outlasts a purge.
func KeptFolder(id catalog.RecordingID) string {
	return filepath.Join(setAsideDir, strconv.FormatUint(uint64(id), 10))
}

// keepsCut reports whether the catalog wants all that lies beyond the log's end kept.
func (l *Log) keepsCut() bool {
	return slices.ContainsFunc(l.recording.Cuts, func(c catalog.Cut) bool { return c.Kept && c.Position == l.tail.End })
}

// setAsideKept does that, whatever else explains the cut. It moves whole segments, of which there may be any number. It
// begins with the last, so that after a crash the rest still follow the log.
func (l *Log) setAsideKept(segments []Segment) error {
	beyond := l.beyondEnd(segments)
	if len(beyond) == 0 || !l.keepsCut() {
		return nil
	}
	fsys := l.store.fs
	dir := filepath.Join(l.store.dir, KeptFolder(l.recording.ID))
	if err := errors.Join(vfs.MakeDir(fsys, filepath.Dir(dir)), vfs.MakeDir(fsys, dir)); err != nil {
		return err
	}
	for _, rest := range slices.Backward(beyond) {
		// The span keeps a later history's tail from taking this one's name.
		name := fmt.Sprintf("%020d+%d-%d%s", rest.First, rest.offset, l.spanAt(rest), keptSuffix)
		if rest.offset > 0 {
			return l.setAsideIn(dir, rest, name) // it is the log's last segment, so no other comes after it here
		}
		if err := l.withSegment(rest.First, vfs.File.Sync); err != nil {
			return err
		}
		if err := fsys.Rename(l.path(rest.First, segmentSuffix), filepath.Join(dir, name)); err != nil {
			return err
		}
		if err := errors.Join(fsys.SyncDir(dir), fsys.SyncDir(l.dir)); err != nil {
			return err
		}
	}
	return nil
}

// spanAt returns the span that a stretch's first batch names, or 0 if that cannot be read.
func (l *Log) spanAt(rest stretch) batch.SpanID {
	header := make([]byte, batch.HeaderSize)
	if file, err := l.store.fs.OpenFile(l.path(rest.First, segmentSuffix), os.O_RDONLY); err == nil {
		_, _ = file.ReadAt(header, rest.offset)
		_ = file.Close() // read-only
	}
	h, _ := batch.ReadHeader(header)
	return h.Span
}

// setAsideLost keeps what is about to be cut although it was acknowledged. If no peer has those
// messages, an operator may still get some of them out.
func (l *Log) setAsideLost(segments []Segment) error {
	if l.keepsCut() {
		return nil // setAsideKept will
	}
	for _, rest := range l.beyondEnd(segments) {
		if err := l.setAside(rest, fmt.Sprintf("%020d+%d%s", rest.First, rest.offset, lostSuffix)); err != nil {
			return err
		}
	}
	return nil
}

// setAsideCut keeps the front of a tail that is about to be cut, in case another disk has lied about
// it. A member must start on a full disk, so there it keeps nothing.
func (l *Log) setAsideCut(segments []Segment, span batch.SpanID) error {
	if l.keepsCut() {
		return nil // setAsideKept will keep all of it
	}
	room := int64(maxCutBytes)
	var kept []stretch
	for _, rest := range l.beyondEnd(segments) {
		rest.Size = min(rest.Size, rest.offset+room)
		room -= rest.Size - rest.offset
		if rest.Size > rest.offset {
			kept = append(kept, rest)
		}
	}
	if err := l.trimCuts(room); err != nil {
		return err
	}
	for _, rest := range kept {
		name := fmt.Sprintf("%020d+%d-%d%s", rest.First, rest.offset, span, cutSuffix)
		err := l.setAside(rest, name)
		if vfs.OutOfSpace(err) || errors.Is(err, syscall.EFBIG) {
			return l.store.fs.RemoveAll(filepath.Join(l.dir, setAsideDir, name))
		} else if err != nil {
			return err
		}
	}
	return nil
}

// trimCuts deletes earlier tails, those at the lowest positions first, until the rest fit in room.
func (l *Log) trimCuts(room int64) error {
	dir := filepath.Join(l.dir, setAsideDir)
	names, err := l.listSetAside()
	for _, name := range slices.Backward(names) {
		if err != nil || !strings.HasSuffix(name, cutSuffix) {
			continue
		}
		room -= sizeOf(l.store.fs, filepath.Join(dir, name))
		if room < 0 {
			err = l.store.fs.RemoveAll(filepath.Join(dir, name))
		}
	}
	return err
}

// sweepSetAside deletes what was cut from segments that have since been deleted themselves.
func (l *Log) sweepSetAside(recording *catalog.Recording) error {
	names, err := l.listSetAside()
	for _, name := range names {
		digits, _, _ := strings.Cut(name, "+")
		first, unknown := strconv.ParseUint(digits, 10, 64)
		if err == nil && unknown == nil && recording.IsDeleted(batch.Position(first)) {
			err = l.store.fs.RemoveAll(filepath.Join(l.dir, setAsideDir, name))
		}
	}
	return err
}

// listSetAside returns the files' names, in order.
func (l *Log) listSetAside() (names []string, err error) {
	entries, err := l.store.fs.ReadDir(filepath.Join(l.dir, setAsideDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	slices.Sort(names)
	return names, err
}

func (l *Log) setAside(rest stretch, name string) error {
	return l.setAsideIn(filepath.Join(l.dir, setAsideDir), rest, name)
}

func (l *Log) setAsideIn(dir string, rest stretch, name string) error {
	fsys := l.store.fs
	path := l.path(rest.First, segmentSuffix)
	err := vfs.MakeDir(fsys, dir)
	if err == nil {
		err = copyStretch(fsys, path, rest, filepath.Join(dir, name))
	}
	if err == nil {
		err = fsys.SyncDir(dir)
	}
	if err != nil {
		return fmt.Errorf("set aside the end of %s: %w", path, err)
	}
	return nil
}

func copyStretch(fsys vfs.FS, source string, rest stretch, target string) error {
	in, err := fsys.OpenFile(source, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := fsys.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	content := io.NewSectionReader(in, rest.offset, rest.Size-rest.offset)
	_, err = io.CopyBuffer(&fileWriter{file: out}, content, make([]byte, readSize))
	if err == nil {
		err = out.Sync()
	}
	return errors.Join(err, out.Close())
}
