package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	segmentSuffix = ".seg"
	sidecarSuffix = ".idx"
)

// Segment is one file of a log.
type Segment struct {
	First batch.Position `json:"first"`
	Size  int64          `json:"size"`
}

// Log is one recording's segments. Stamp, Append, Reconcile, Repair and Close are for one caller at
// a time. The rest may be called by anyone meanwhile.
type Log struct {
	store *Store
	dir   string

	// The lock order is syncing, then flushing, then mu.

	// syncing orders calls of Sync, since the kernel reports a write error to only one of them.
	syncing sync.Mutex
	// flushing keeps a checkpoint from describing files while they are cut.
	flushing sync.Mutex
	paced    pacedRange
	staging  sync.Mutex // held while a segment is staged

	mu        sync.Mutex // never held during I/O
	recording *catalog.Recording
	segments  []Segment
	tail      sidecar.State
	file      vfs.File       // the last segment, opened by the first append
	sealed    []checkpoint   // of segments that are full but not yet synced
	synced    batch.Position // <= tail.End
	saved     batch.Position // the end that the newest index file vouches for, <= synced
	layout    uint64         // changes whenever offsets that a reader holds may be stale
	rollAt    batch.Position // a batch that is stamped here begins a segment
	damage    []Damage
	failure   error

	parts [][]byte // the appender's scratch space
}

// ErrLogClosed is the answer of a Log after Close.
var ErrLogClosed = fault.New(fault.Unavailable, "the recording's log is closed")

func (l *Log) path(first batch.Position, suffix string) string {
	return segmentPath(l.dir, first, suffix)
}

// End is the position after the last message written.
func (l *Log) End() batch.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail.End
}

// Synced is the position below which the log survives a power loss.
func (l *Log) Synced() batch.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.synced
}

// Segments lists the log's files in order.
func (l *Log) Segments() []Segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.segments)
}

// BytesFrom estimates how much of the log lies at or after a position.
func (l *Log) BytesFrom(position batch.Position) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	var total int64
	end := l.tail.End
	for _, segment := range slices.Backward(l.segments) {
		if position >= end {
			break
		}
		share := float64(end-max(position, segment.First)) / float64(max(end-segment.First, 1))
		total += int64(share * float64(segment.Size))
		end = segment.First
	}
	return total
}

// SegmentAt returns the index of the last segment that begins at or before a position, or -1.
func SegmentAt(segments []Segment, position batch.Position) int {
	return sort.Search(len(segments), func(i int) bool { return segments[i].First > position }) - 1
}

// Stamp gives batches their places at the end of the log, in the recording's last span, ready for
// Append. Their time is now, or the log's latest if the clock has gone back.
func (l *Log) Stamp(batches []batch.Batch, now batch.Time) { l.stamp(batches, now, false) }

// Restamp is Stamp for batches from another recording, which keep their times if those do not go back.
func (l *Log) Restamp(batches []batch.Batch) { l.stamp(batches, 0, true) }

// EndSegment makes the next batch begin a segment, so that all up to the end that it returns can be
// deleted. It is for the caller of Stamp.
func (l *Log) EndSegment() batch.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rollAt = l.tail.End
	return l.rollAt
}

// KeepSegmentOpen takes EndSegment back, once the deletion that it was for is either in the catalog or never will be.
func (l *Log) KeepSegmentOpen() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rollAt = 0
}

func (l *Log) stamp(batches []batch.Batch, now batch.Time, keepTimes bool) {
	l.mu.Lock()
	recording := l.recording
	end := l.tail.End
	size := l.tail.Size
	rollAt := l.rollAt
	now = max(now, recording.Gone.Newest, l.tail.Last().Time, recording.ColdNewest)
	began := now
	if len(l.tail.Index) > 0 {
		began = l.tail.Index[0].Time
	}
	l.mu.Unlock()
	span := recording.LastSpan()
	cuts := recording.Cuts
	maxAge := segmentAge(recording.Retention)
	// The batch after a cut begins a segment. One may have begun there before the cut, and a detach that
	// is under way relies on that boundary.
	atCut := len(cuts) > 0 && cuts[len(cuts)-1].Position == end
	if atCut || rollAt == end || recording.SealedAt == end {
		size = 0
	}
	for _, b := range batches {
		h := b.Header()
		if keepTimes {
			now = max(now, h.Time)
		}
		h.First = end
		h.Span = span.ID
		h.Tag = span.Tag
		h.Time = now
		full := size+int64(h.Size) > recording.SegmentSize
		old := time.Duration(now-began) > maxAge
		h.StartsSegment = size == 0 || full || old
		if h.StartsSegment {
			size, began = 0, now
		}
		b.Stamp(h)
		end = h.End()
		size += int64(h.Size)
	}
}

// Append writes batches to the page cache. The caller has checked their checksums. It refuses with
// fault.Conflict a batch that does not follow the log or that the catalog disowns. After any error
// End tells how many were written.
func (l *Log) Append(batches []batch.Batch) error {
	for len(batches) > 0 {
		run := 1
		for run < len(batches) && !batches[run].Header().StartsSegment {
			run++
		}
		if err := l.appendToSegment(batches[:run]); err != nil {
			return err
		}
		batches = batches[run:]
	}
	return nil
}

// FitCopies is Stamp for batches from a standby's source, and returns the refusal that Append would give. They keep
// their bytes, except that the first begins a segment if this log has ended its last one and the source's has not.
func (l *Log) FitCopies(batches []batch.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := batches[0].Header(); !h.StartsSegment && (l.tail.Size == 0 || l.rollAt == l.tail.End) {
		h.StartsSegment = true
		batches[0].Stamp(h)
	}
	return checkContinues(l.recording, l.tail.End, l.tail.Size, batches)
}

// checkContinues is for a log that ends at a position, and at an offset in its last segment.
func checkContinues(recording *catalog.Recording, end batch.Position, offset int64, batches []batch.Batch) error {
	hasSegment := offset > 0 || batches[0].Header().StartsSegment
	for _, b := range batches {
		h := b.Header()
		next, owned := recording.Owns(h)
		if !owned || h.First != end || !hasSegment {
			return fault.New(fault.Conflict, "the batch at position %d of span %d does not continue recording %d at %d",
				h.First, h.Span, recording.ID, end)
		}
		end = next
	}
	return nil
}

func (l *Log) appendToSegment(batches []batch.Batch) error {
	l.mu.Lock()
	recording := l.recording
	file := l.file
	end := l.tail.End
	offset := l.tail.Size
	failure := l.failure
	l.mu.Unlock()
	if failure != nil {
		return failure
	}
	if err := checkContinues(recording, end, offset, batches); err != nil {
		return err
	}
	first := batches[0].Header()
	l.parts = l.parts[:0]
	for _, b := range batches {
		l.parts = append(l.parts, b)
	}
	defer clear(l.parts)

	var err error
	wasClosed := file == nil
	if first.StartsSegment {
		offset = 0
		file, err = l.createSegment(first.First)
	} else if file == nil {
		file, err = l.reopenSegment()
	}
	if err != nil {
		return err
	}
	if err := file.WriteAll(offset, l.parts...); err != nil {
		return l.undoWrite(file, first, offset, err)
	}
	l.enter(file, batches)
	if (wasClosed || first.StartsSegment) && l.store.tooManyTails() {
		_ = l.closeFile() // a write error would resurface in the sync that follows
	}
	return nil
}

// enter makes written batches visible, and hands the rest of the work to the flusher.
func (l *Log) enter(file vfs.File, batches []batch.Batch) {
	l.mu.Lock()
	previous := l.setFile(file)
	before := l.tail.Size
	wasSaved := l.saved == l.tail.End
	for _, b := range batches {
		end, _ := l.recording.Owns(b.Header())
		l.add(b, end)
	}
	sealedOne := len(l.sealed) > 0 && batches[0].Header().StartsSegment
	filledChunk := before/writebackChunk != l.tail.Size/writebackChunk
	urgent := sealedOne || filledChunk
	l.mu.Unlock()
	if previous != nil && previous != file {
		_ = previous.Close() // a write error would resurface in the sync that follows
	}
	if urgent || wasSaved {
		l.store.flusher.notify(l, urgent)
	}
}

// add enters one batch that is in the files. The caller holds mu.
func (l *Log) add(b batch.Batch, end batch.Position) {
	if h := b.Header(); h.StartsSegment {
		l.shedProducers()
		if l.saved < l.tail.End {
			l.sealed = append(l.sealed, l.checkpointOf(&l.tail))
		}
		l.segments = append(l.segments, Segment{First: h.First})
	}
	l.tail.Add(b, end, l.recording.ProducersAt)
	l.segments[len(l.segments)-1].Size = l.tail.Size
}

func (l *Log) createSegment(first batch.Position) (vfs.File, error) {
	durable := l.recording.SyncLevel != catalog.SyncNone
	if durable {
		// Sync covers only the last segment.
		if err := l.Sync(); err != nil {
			return nil, err
		}
	}
	if len(l.segments) == 0 {
		// The folder's name is synced with the segment's: see lateFolders.
		if err := l.store.fs.Mkdir(l.dir); err != nil && !errors.Is(err, os.ErrExist) {
			return nil, err
		}
	}
	file, err := l.store.refusingFS().OpenFile(l.path(first, segmentSuffix), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil || !durable {
		return file, err
	}
	if err := l.store.fs.SyncDir(l.dir); err != nil {
		return nil, l.fail(errors.Join(err, file.Close()))
	}
	return file, nil
}

// makeDir is vfs.MakeDir for a folder whose parent exists, with a failed sync made final.
func (l *Log) makeDir(dir string) error {
	if err := l.store.fs.Mkdir(dir); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	if err := l.store.fs.SyncDir(filepath.Dir(dir)); err != nil {
		return l.fail(err)
	}
	return nil
}

func (l *Log) reopenSegment() (vfs.File, error) {
	file, err := l.store.refusingFS().OpenFile(l.path(l.tail.Base, segmentSuffix), os.O_WRONLY)
	if err == nil {
		l.mu.Lock()
		l.setFile(file)
		l.mu.Unlock()
	}
	return file, err
}

// undoWrite removes what a failed write left, so that the log can go on once there is room again.
func (l *Log) undoWrite(file vfs.File, first batch.Header, offset int64, cause error) error {
	err := file.Truncate(offset)
	if first.StartsSegment {
		err = errors.Join(file.Close(), l.store.fs.RemoveAll(l.path(first.First, segmentSuffix)))
	}
	if err != nil {
		return l.fail(errors.Join(cause, err))
	}
	return cause
}

// fail makes the log refuse all further writes.
func (l *Log) fail(err error) error {
	l.mu.Lock()
	if l.failure == nil {
		l.failure = err
	}
	l.mu.Unlock()
	return l.store.fail(err)
}

// setFile replaces the open last segment, and returns the one before. Either may be nil. The caller holds mu.
func (l *Log) setFile(file vfs.File) (previous vfs.File) {
	previous, l.file = l.file, file
	switch {
	case previous == nil && file != nil:
		l.store.tails.Add(1)
	case previous != nil && file == nil:
		l.store.tails.Add(-1)
	}
	return previous
}

// tooManyTails reports whether the logs have over a quarter of the process's descriptors. The others then
// open their segment for each append, which is slower, but leaves descriptors for syncing and for clients.
func (s *Store) tooManyTails() bool { return s.tails.Load() > int64(vfs.FileLimit()/4) }

// closeFile closes the last segment. The next append opens it again.
func (l *Log) closeFile() error {
	l.mu.Lock()
	file := l.setFile(nil)
	l.mu.Unlock()
	if file == nil {
		return nil
	}
	return file.Close()
}

// Close releases the log without syncing it. Call Checkpoint first for that.
func (l *Log) Close() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	l.failure = ErrLogClosed
	l.layout++
	l.mu.Unlock()
	l.store.flusher.forget(l)
	return l.closeFile()
}
