package store

import (
	"errors"
	"os"
	"sort"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
)

const (
	// Below minExtent a copy is as cheap as sendfile. maxExtent keeps a receiver's buffer in cache.
	minExtent = 32 << 10
	maxExtent = 256 << 10
)

// Chunk is whole batches of one span that together hold the messages from From to End. The first
// and the last batch may hold others too. The bytes are in Data, or else in File.
type Chunk struct {
	Span      batch.SpanID
	Stamped   batch.SpanID // the span that the batches name, if they were migrated
	From, End batch.Position
	Data      []byte

	File           *os.File
	Offset, Length int64
}

// Reader reads a log forwards. It holds no lock between calls, so it never slows the writer, and
// the page cache serves it while it keeps up. It is for one goroutine.
type Reader struct {
	log    *Log
	cursor catalog.Cursor
	reach  reach
	cold   coldRead

	scanner scanner // no file until the first read, or after an error
	segment batch.Position
	layout  uint64
	index   sidecar.Index // of a sealed segment, loaded when needed
}

// view is what a reader needs of the log for one read.
type view struct {
	recording *catalog.Recording
	layout    uint64
	segment   Segment
	end       batch.Position // of the segment
	index     sidecar.Index  // only for the last segment
}

// NewReader returns a reader at a cursor. Close it after use. In a recording's cold part it waits for the cold store,
// so no lock may be held over its reads.
func (l *Log) NewReader(from catalog.Cursor) *Reader { return &Reader{log: l, cursor: from} }

// NewLocalReader is NewReader for this member's files alone. It gets fault.Purged in the cold part.
func (l *Log) NewLocalReader(from catalog.Cursor) *Reader {
	return &Reader{log: l, cursor: from, reach: onlyFiles}
}

// Cursor is where the next chunk will begin.
func (r *Reader) Cursor() catalog.Cursor { return r.cursor }

// Next returns the next messages below limit, with their checksums verified. The chunk is empty if
// there are none yet, and lasts until the next call. A reader whose history was purged, truncated or
// lost gets that fault, and damage is fault.Damaged. The next call then tries again.
func (r *Reader) Next(limit batch.Position) (Chunk, error) { return r.next(limit, false) }

// NextUnchecked is Next for a receiver that verifies checksums itself. It may return a range of a
// file instead of data.
func (r *Reader) NextUnchecked(limit batch.Position) (Chunk, error) { return r.next(limit, true) }

func (r *Reader) next(limit batch.Position, unchecked bool) (Chunk, error) {
	for {
		chunk, err := r.read(limit, unchecked)
		if err == nil {
			if chunk.End > chunk.From {
				r.cursor = catalog.Cursor{Position: chunk.End, Span: chunk.Span}
			}
			return chunk, nil
		}
		if errors.Is(err, ErrColdIsSlow) {
			return Chunk{}, err // the reading ahead goes on
		}
		r.Close()
		if !errors.Is(err, errMoved) {
			return Chunk{}, err
		}
	}
}

func (r *Reader) look() (v view, logEnd batch.Position, err error) {
	l, position := r.log, r.cursor.Position
	l.mu.Lock()
	defer l.mu.Unlock()
	if errors.Is(l.failure, ErrLogClosed) {
		return v, 0, ErrLogClosed
	}
	if err := l.recording.CheckCursor(r.cursor); err != nil {
		return v, 0, err
	}
	if position < l.recording.Start {
		return v, 0, l.recording.ErrStartsLater(position)
	}
	if local := l.recording.LocalStart(); position < local && r.reach == onlyFiles {
		return v, 0, fault.New(fault.Purged, "the files of recording %d now begin at position %d, after %d",
			l.recording.ID, local, position).At(local)
	}
	v = view{recording: l.recording, layout: l.layout, segment: Segment{First: l.recording.LocalStart()}}
	at := SegmentAt(l.segments, position)
	v.end = l.segmentEnd(at)
	if at >= 0 {
		v.segment = l.segments[at]
	}
	if at == len(l.segments)-1 {
		v.index = l.tail.Index
	}
	return v, l.tail.End, nil
}

func (r *Reader) read(limit batch.Position, unchecked bool) (Chunk, error) {
	from := r.cursor.Position
	v, logEnd, err := r.look()
	if err != nil || from >= limit {
		return Chunk{From: from, End: from}, err
	}
	if coldEnd := r.reach.objectsUntil(v.recording); from < coldEnd {
		return r.readCold(v.recording, min(limit, coldEnd))
	}
	r.cold.close()
	if from >= logEnd {
		return Chunk{From: from, End: from}, nil
	}
	span, spanEnd := v.recording.SpanAt(from)
	limit = min(limit, spanEnd, v.end)
	s := &r.scanner
	sameFile := s.file != nil && r.layout == v.layout && r.segment == v.segment.First
	if !sameFile || s.position != from {
		if err := r.seek(v); err != nil {
			return Chunk{}, r.explain(v, err)
		}
	}
	chunk := Chunk{Span: span.ID, Stamped: span.Stamped, From: from, End: from}
	if unchecked && s.position == from && r.takeExtent(v, limit, &chunk) {
		return chunk, nil
	}
	for chunk.End < limit && (chunk.Data == nil || s.buffered()) {
		b, end, err := s.next(v.recording, v.segment.Size)
		switch {
		case err != nil && chunk.Data != nil:
			return chunk, nil // the next call meets the error again
		case err != nil:
			return Chunk{}, r.explain(v, err)
		case end <= from:
			continue
		case chunk.Data == nil:
			chunk.Data = b
		default:
			chunk.Data = chunk.Data[:len(chunk.Data)+len(b)]
		}
		chunk.End = min(end, limit)
	}
	return chunk, nil
}

// seek puts the scanner at a batch at or shortly before the cursor.
func (r *Reader) seek(v view) error {
	r.closeFile()
	r.segment, r.layout = v.segment.First, v.layout
	entry := sidecar.Entry{Position: v.segment.First}
	if r.cursor.Position > entry.Position {
		if nearer, found := r.indexFor(v).Floor(r.cursor.Position); found {
			entry = nearer
		}
	}
	r.scanner.offset = entry.Offset
	r.scanner.position = entry.Position
	var err error
	r.scanner.file, err = r.log.store.refusingFS().OpenFile(r.log.path(r.segment, segmentSuffix), os.O_RDONLY)
	return err
}

func (r *Reader) indexFor(v view) sidecar.Index {
	if v.index != nil {
		return v.index
	}
	if r.index == nil {
		r.index = append(sidecar.Index{}, r.log.indexOf(v.segment.First)...)
	}
	return r.index
}

// takeExtent skips the scanner over a range whose ends the index gives, without reading it.
func (r *Reader) takeExtent(v view, limit batch.Position, chunk *Chunk) bool {
	s := &r.scanner
	if v.segment.Size-s.offset < minExtent || s.file.OS() == nil {
		return false
	}
	index := r.indexFor(v)
	to := sidecar.Entry{Position: v.end, Offset: v.segment.Size}
	if v.index == nil || limit < v.end || to.Offset-s.offset > maxExtent {
		// A sealed segment's last stretch is always read, since only that shows a missing file after it.
		next := sort.Search(len(index), func(i int) bool { return index[i].Offset > s.offset })
		beyond := sort.Search(len(index), func(i int) bool {
			tooLong := i > next && index[i].Offset-s.offset > maxExtent
			return index[i].Position > limit || tooLong
		})
		if beyond <= next {
			return false
		}
		to = index[beyond-1]
	}
	if to.Offset-s.offset < minExtent || to.Offset > v.segment.Size {
		return false
	}
	if info, err := s.file.Stat(); err != nil || info.Size() < to.Offset {
		return false // the file is short, and an ordinary read will report where
	}
	chunk.End, chunk.File, chunk.Offset, chunk.Length = to.Position, s.file.OS(), s.offset, to.Offset-s.offset
	s.offset = to.Offset
	s.position = to.Position
	s.ahead = nil
	return true
}

// explain turns a failed read into damage, unless the files changed under it.
func (r *Reader) explain(v view, err error) error {
	if errors.Is(err, batch.ErrNewer) {
		return fault.New(fault.NewerFormat, "recording %d at position %d: %v", v.recording.ID, r.scanner.position, err)
	}
	if !unreadable(err) && !errors.Is(err, syscall.EIO) {
		return err
	}
	damage := Damage{Position: r.scanner.position, segment: r.segment, offset: r.scanner.offset}
	return r.log.noteDamage(damage, v.layout)
}

// Close releases the reader's file and its last chunk. A later read opens the file again.
func (r *Reader) Close() {
	r.cold.close()
	r.closeFile()
	if len(r.scanner.buffer) == readSize {
		scanBuffers.Put((*[readSize]byte)(r.scanner.buffer))
	}
	r.scanner.buffer = nil
}

func (r *Reader) closeFile() {
	if r.scanner.file != nil {
		_ = r.scanner.file.Close() // read-only
	}
	r.scanner = scanner{buffer: r.scanner.buffer}
	r.index = nil
}
