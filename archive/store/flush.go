package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// writebackChunk is how much one log sends to the disk at a time. A whole segment at once would make
// the catalog's own syncs queue behind it, and could take so long that the disk seems to have hung.
const writebackChunk = 8 << 20

// checkpoint is an index file that may be written once its segment is synced.
type checkpoint struct {
	segment Segment
	end     batch.Position
	content []byte
}

func (l *Log) checkpointOf(state *sidecar.State) checkpoint {
	return checkpoint{Segment{state.Base, state.Size}, state.End, l.encode(state)}
}

// pacedRange is the front of one segment that has been written back.
type pacedRange struct {
	first batch.Position
	bytes int64
}

// Sync makes all that was appended durable, as the recording's sync level asks. At level 0 it is
// Checkpoint. A failure is final.
func (l *Log) Sync() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	for {
		l.mu.Lock()
		file := l.file
		end := l.tail.End
		layout := l.layout
		level := l.recording.SyncLevel
		failure := l.failure
		done := l.synced == end
		l.mu.Unlock()
		var err error
		switch {
		case failure != nil || done:
			return failure
		case level == catalog.SyncNone || file == nil:
			return l.Checkpoint()
		case level == catalog.SyncData:
			err = file.SyncData()
		default:
			err = file.Sync()
		}
		if err != nil && !errors.Is(err, fs.ErrClosed) {
			return l.fail(err)
		}
		l.mu.Lock()
		done = err == nil && layout == l.layout
		if done {
			l.synced = max(l.synced, end)
		}
		l.mu.Unlock()
		if done {
			return nil
		}
	}
}

// SyncUntil is Sync for a caller that works in turns. At level 0, where any amount may be waiting, it
// returns soon after the deadline, and Synced says how far it has got. It always does some of the work.
func (l *Log) SyncUntil(deadline time.Time) error {
	l.mu.Lock()
	level := l.recording.SyncLevel
	l.mu.Unlock()
	if level != catalog.SyncNone {
		return l.Sync()
	}
	return l.checkpointWhile(func() bool { return time.Now().Before(deadline) })
}

// Checkpoint syncs all that was appended and notes that, so that start-up need not scan it.
func (l *Log) Checkpoint() error { return l.checkpointWhile(func() bool { return true }) }

// checkpointWhile lets go of the log between its steps, so that a cut or a close need not wait for them all.
func (l *Log) checkpointWhile(hasTime func() bool) error {
	end := l.End()
	for {
		worked, err := l.checkpointStep(end)
		if err != nil || !worked || !hasTime() {
			return err
		}
	}
}

// checkpointStep writes back one chunk or saves one segment, unless all is saved up to end.
func (l *Log) checkpointStep(end batch.Position) (worked bool, err error) {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	failure := l.failure
	done := l.saved >= min(end, l.tail.End)
	var oldest checkpoint
	if len(l.sealed) > 0 {
		oldest = l.sealed[0]
	} else if !done {
		oldest = l.checkpointOf(&l.tail)
	}
	l.mu.Unlock()
	switch {
	case failure != nil || done:
		return false, failure
	case l.owesChunk(oldest.segment):
		return true, l.writeBackChunk()
	}
	return true, l.save(oldest)
}

// owesChunk reports whether a whole chunk of a segment waits to be written back. The caller holds flushing.
func (l *Log) owesChunk(segment Segment) bool {
	if l.paced.first != segment.First {
		l.paced = pacedRange{first: segment.First}
	}
	l.mu.Lock()
	unsynced := l.recording.SyncLevel == catalog.SyncNone && l.saved < l.tail.End
	l.mu.Unlock()
	return unsynced && segment.Size-l.paced.bytes >= writebackChunk
}

// writeBackChunk sends the chunk that owesChunk has found to the disk. The caller holds flushing.
func (l *Log) writeBackChunk() error {
	err := l.withSegment(l.paced.first, func(f vfs.File) error {
		return f.Writeback(l.paced.bytes, writebackChunk)
	})
	if err != nil {
		return l.fail(err)
	}
	l.paced.bytes += writebackChunk
	return nil
}

// save syncs a segment and writes its index file. The caller holds flushing, and saves in order.
func (l *Log) save(c checkpoint) error {
	err := l.withSegment(c.segment.First, vfs.File.Sync)
	if err == nil {
		// This also syncs the directory, and so the segment's name.
		err = vfs.ReplaceFile(l.store.watched(), l.path(c.segment.First, sidecarSuffix), c.content)
		if vfs.OutOfSpace(err) {
			err = l.store.watched().SyncDir(l.dir) // the index is only a cache, and a full disk must still allow a stop
		}
	}
	if err != nil {
		return l.fail(fmt.Errorf("sync recording %s: %w", l.dir, err))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.synced = max(l.synced, c.end)
	l.saved = max(l.saved, c.end)
	for len(l.sealed) > 0 && l.sealed[0].end <= c.end {
		l.sealed = l.sealed[1:]
	}
	return nil
}

func (l *Log) withSegment(first batch.Position, use func(vfs.File) error) error {
	file, err := l.store.watched().OpenFile(l.path(first, segmentSuffix), os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// flushStep writes back one chunk or saves one sealed segment, and reports whether it found such work.
func (l *Log) flushStep() bool {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	oldest := checkpoint{segment: Segment{l.tail.Base, l.tail.Size}}
	sealed := len(l.sealed) > 0
	if sealed {
		oldest = l.sealed[0]
	}
	failed := l.failure != nil
	l.mu.Unlock()
	switch {
	case failed:
		return false
	case l.owesChunk(oldest.segment):
		return l.writeBackChunk() == nil
	}
	return sealed && l.save(oldest) == nil
}

func (l *Log) unsaved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saved < l.tail.End
}
