package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// readSize covers a client's largest ordinary batch.
const readSize = 256 << 10

// scanBuffers serves the short-lived readers that feed a follower, a turn for each recording.
var scanBuffers = sync.Pool{New: func() any { return new([readSize]byte) }}

// errDisowned marks an intact batch whose positions the catalog gives to another span.
var errDisowned = errors.New("the catalog disowns the batch")

// scanner reads a segment's batches forwards, checking each.
type scanner struct {
	file     vfs.File
	offset   int64          // of the next batch
	position batch.Position // that the next batch must begin at
	buffer   []byte
	ahead    []byte // the part of buffer from offset on
}

// next returns the next valid batch and its end. The batch lasts until a call that finds too little
// in ahead. Reading stops at size. The error is io.EOF exactly there, and otherwise one of package
// batch's, errDisowned or the file's.
func (s *scanner) next(recording *catalog.Recording, size int64) (batch.Batch, batch.Position, error) {
	b, rest, err := batch.Next(s.ahead)
	for errors.Is(err, batch.ErrShort) {
		err = s.fill(size)
		if err == nil {
			b, rest, err = batch.Next(s.ahead)
		} else if errors.Is(err, io.EOF) && len(s.ahead) > 0 {
			return nil, 0, batch.ErrShort
		}
	}
	if err != nil {
		return nil, 0, err
	}
	h := b.Header()
	end, owned := recording.Owns(h)
	if !owned && supersedes(recording, h, s.position) {
		return nil, 0, errDisowned
	}
	if !owned || h.First != s.position || h.StartsSegment != (s.offset == 0) {
		return nil, 0, batch.ErrDamaged
	}
	s.offset += int64(len(b))
	s.position = end
	s.ahead = rest
	return b, end, nil
}

// supersedes reports whether a stop or a later span explains a batch that the recording does not
// own, found where position should be. Any other is a stray from the disk's past.
func supersedes(recording *catalog.Recording, h batch.Header, position batch.Position) bool {
	owner, _ := recording.SpanAt(position)
	known := h.Tag == recording.Tag || slices.ContainsFunc(recording.Spans, func(s catalog.Span) bool {
		return s.Tag == h.Tag
	})
	// Another site's spans may have lower ids than those that they replace here, and then a cut says so.
	cut, wasCut := recording.FilesCutSince(h.Span)
	endedSince := owner.ID == 0 || owner.ID > h.Span || wasCut && cut.Position <= position
	return known && h.First >= position && endedSince
}

// buffered reports whether next can go on without moving the batches that it has returned.
func (s *scanner) buffered() bool {
	h, err := batch.ReadHeader(s.ahead)
	return err == nil && h.Size <= len(s.ahead)
}

func (s *scanner) fill(size int64) error {
	want := int64(readSize)
	if h, err := batch.ReadHeader(s.ahead); err == nil {
		want = max(want, int64(h.Size))
	}
	want = min(want, size-s.offset)
	kept := len(s.ahead)
	if want <= int64(kept) {
		return io.EOF
	}
	tooSmall := int64(cap(s.buffer)) < want
	wasteful := cap(s.buffer) > 4*readSize && want <= readSize // it was grown for one large batch
	if tooSmall || wasteful {
		if want > readSize/8 && want <= readSize {
			s.buffer = scanBuffers.Get().(*[readSize]byte)[:]
		} else {
			s.buffer = make([]byte, max(want, min(2*want, readSize)))
		}
	}
	copy(s.buffer, s.ahead)
	read, err := s.file.ReadAt(s.buffer[kept:want], s.offset+int64(kept))
	s.ahead = s.buffer[:kept+read]
	if read > 0 {
		return nil
	}
	return err
}

// unreadable tells bytes that are missing or wrong from a failure to read them at all.
func unreadable(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errDisowned) ||
		errors.Is(err, batch.ErrShort) || errors.Is(err, batch.ErrDamaged)
}

// scanSegment passes each valid batch from offset on to visit. It returns why it stopped, and where.
func (l *Log) scanSegment(
	recording *catalog.Recording, segment Segment, from sidecar.Entry, visit func(batch.Batch, batch.Position),
) (int64, error) {
	path := l.path(segment.First, segmentSuffix)
	file, err := l.store.fs.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return from.Offset, err
	}
	defer file.Close()
	for s := (scanner{file: file, offset: from.Offset, position: from.Position}); ; {
		b, end, err := s.next(recording, segment.Size)
		if errors.Is(err, batch.ErrNewer) {
			return s.offset, fault.New(fault.NewerFormat,
				"%s holds a batch with a newer format version than this release reads; run a later release", path)
		} else if err != nil {
			return s.offset, err
		}
		visit(b, end)
	}
}

// listFiles returns the files in dir that are named after a position and end in suffix, in order.
func listFiles(fsys vfs.FS, dir, suffix string) ([]Segment, error) {
	entries, err := listFolder(fsys, dir)
	if err != nil {
		return nil, err
	}
	return filesAmong(entries, suffix)
}

// listFolder takes a missing folder for an empty one.
func listFolder(fsys vfs.FS, dir string) ([]fs.DirEntry, error) {
	entries, err := fsys.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// filesAmong is listFiles for a folder that has been listed.
func filesAmong(entries []fs.DirEntry, suffix string) ([]Segment, error) {
	var files []Segment
	for _, entry := range entries {
		digits, matches := strings.CutSuffix(entry.Name(), suffix)
		first, parseErr := strconv.ParseUint(digits, 10, 64)
		if !matches || parseErr != nil || len(digits) != 20 {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // swept since the listing
		} else if err != nil {
			return nil, err
		}
		files = append(files, Segment{batch.Position(first), info.Size()})
	}
	return files, nil
}

// emptyState is the log where its files begin.
func emptyState(recording *catalog.Recording) (sidecar.State, error) {
	table, err := producers.Decode(recording.Producers)
	table.Clip(recording.ProducersAt)
	start := recording.LocalStart()
	return sidecar.State{Base: start, End: start, Producers: table}, err
}

// loadSidecar returns a segment's saved state, if it is intact and the catalog still agrees with it.
func (l *Log) loadSidecar(recording *catalog.Recording, first batch.Position) (sidecar.State, bool) {
	content, err := vfs.ReadFile(l.store.fs, l.path(first, sidecarSuffix))
	if err != nil {
		return sidecar.State{}, false
	}
	state, err := sidecar.Decode(content)
	end, owned := recording.Owns(state.Last())
	agrees := state.Base == first && owned && end == state.End
	if err != nil || !agrees {
		return sidecar.State{}, false
	}
	if state.End <= recording.ProducersAt {
		empty, err := emptyState(recording)
		state.Producers = empty.Producers
		return state, err == nil
	}
	return state, true
}

// stateBefore returns the log's state at the end of the segments that lie before a segment's first
// position. It rebuilds the index files that it needs and finds missing or damaged.
func (l *Log) stateBefore(first batch.Position) (sidecar.State, error) {
	l.mu.Lock()
	recording, layout := l.recording, l.layout
	at := SegmentAt(l.segments, max(first, 1)-1)
	isBoundary := l.segmentEnd(at) == first
	previous := recording.LocalStart()
	if at >= 0 {
		previous = l.segments[at].First
	}
	var pending []byte
	byEnd := func(c checkpoint, end batch.Position) int { return cmp.Compare(c.end, end) }
	if i, found := slices.BinarySearchFunc(l.sealed, first, byEnd); found {
		pending = l.sealed[i].content
	}
	l.mu.Unlock()
	switch {
	case first <= recording.LocalStart():
		return emptyState(recording)
	case !isBoundary:
		return sidecar.State{}, errMoved
	case pending != nil:
		return sidecar.Decode(pending)
	}
	if saved, ok := l.loadSidecar(recording, previous); ok && saved.End == first {
		return saved, nil
	}
	return l.rebuildBefore(first, recording, layout)
}

// rebuildBefore scans on from the last index file before first that is whole.
func (l *Log) rebuildBefore(first batch.Position, recording *catalog.Recording, layout uint64) (sidecar.State, error) {
	segments := l.Segments()
	earlier := segments[:SegmentAt(segments, first-1)+1]
	state, err := emptyState(recording)
	if err != nil {
		return state, err
	}
	endOf := func(i int) batch.Position {
		if i+1 < len(earlier) {
			return earlier[i+1].First
		}
		return first
	}
	rebuildFrom := len(earlier)
	for ; rebuildFrom > 0; rebuildFrom-- {
		saved, ok := l.loadSidecar(recording, earlier[rebuildFrom-1].First)
		if ok && saved.End == endOf(rebuildFrom-1) {
			state = saved
			break
		}
	}
	for i := rebuildFrom; i < len(earlier) && state.End == earlier[i].First; i++ {
		_, err := l.scanSegment(recording, earlier[i], sidecar.Entry{Position: state.End},
			func(b batch.Batch, end batch.Position) {
				state.Add(b, end, recording.ProducersAt)
			})
		if !unreadable(err) {
			return state, err
		}
		if state.End == endOf(i) {
			l.restoreSidecar(&state, layout)
		}
	}
	if state.End != first {
		return state, l.noteDamage(Damage{Position: state.End, segment: state.Base, offset: state.Size}, layout)
	}
	return state, nil
}

// restoreSidecar writes a rebuilt index file. If it cannot, the next use rebuilds it again.
func (l *Log) restoreSidecar(state *sidecar.State, layout uint64) {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	current := l.layout == layout && state.End <= l.saved
	l.mu.Unlock()
	if current {
		_ = vfs.ReplaceFile(l.store.watched(), l.path(state.Base, sidecarSuffix), l.encode(state))
	}
}
