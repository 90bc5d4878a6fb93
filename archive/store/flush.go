package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	// writebackChunk is how much one log sends to the disk at a time. A whole segment at once
	// would make the catalog's own syncs queue behind it.
	writebackChunk = 8 << 20
	// checkpointAge bounds how long a slow recording stays unsynced, and checkpointGap what many
	// such recordings cost together.
	checkpointAge = 5 * time.Second
	checkpointGap = 50 * time.Millisecond
)

// checkpoint is an index file that may be written once its segment is synced.
type checkpoint struct {
	segment Segment
	end     batch.Position
	content []byte
}

func checkpointOf(state *sidecar.State) checkpoint {
	return checkpoint{Segment{state.Base, state.Size}, state.End, state.Encode()}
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

// Checkpoint syncs all that was appended and notes that, so that start-up need not scan it.
func (l *Log) Checkpoint() error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	due, failure := slices.Clone(l.sealed), l.failure
	if l.saved < l.tail.End {
		due = append(due, checkpointOf(&l.tail))
	}
	l.mu.Unlock()
	if failure != nil {
		return failure
	}
	for _, c := range due {
		if err := l.save(c); err != nil {
			return err
		}
	}
	return nil
}

// save syncs a segment and writes its index file. The caller holds flushing, and saves in order.
func (l *Log) save(c checkpoint) error {
	err := l.withSegment(c.segment.First, vfs.File.Sync)
	if err == nil {
		// This also syncs the directory, and so the segment's name.
		err = vfs.ReplaceFile(l.store.fs, l.path(c.segment.First, sidecarSuffix), c.content)
		if vfs.OutOfSpace(err) {
			err = l.store.fs.SyncDir(l.dir) // the index is only a cache, and a full disk must still allow a stop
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
	file, err := l.store.fs.OpenFile(l.path(first, segmentSuffix), os.O_WRONLY)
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
	unsynced := l.recording.SyncLevel == catalog.SyncNone && l.saved < l.tail.End
	l.mu.Unlock()
	if l.paced.first != oldest.segment.First {
		l.paced = pacedRange{first: oldest.segment.First}
	}
	switch {
	case failed:
		return false
	case unsynced && oldest.segment.Size-l.paced.bytes >= writebackChunk:
		err := l.withSegment(l.paced.first, func(f vfs.File) error {
			return f.Writeback(l.paced.bytes, writebackChunk)
		})
		if err != nil {
			_ = l.fail(err)
		}
		l.paced.bytes += writebackChunk
		return err == nil
	}
	return sealed && l.save(oldest) == nil
}

// flusher does a store's background syncing, one call at a time.
type flusher struct {
	mu     sync.Mutex
	urgent []*Log // with a chunk or a sealed segment waiting, served in turn
	aging  []agingLog
	wake   chan struct{}
	quit   chan struct{}
	done   sync.WaitGroup
}

type agingLog struct {
	log *Log
	due time.Time
}

func startFlusher() *flusher {
	f := &flusher{wake: make(chan struct{}, 1), quit: make(chan struct{})}
	f.done.Go(f.run)
	return f
}

func (f *flusher) stop() {
	close(f.quit)
	f.done.Wait()
}

// notify says that a log has data that no index file covers yet. If urgent, it has a chunk to write
// back or a sealed segment to save, which should not wait for checkpointAge.
func (f *flusher) notify(l *Log, urgent bool) {
	f.mu.Lock()
	if urgent && !slices.Contains(f.urgent, l) {
		f.urgent = append(f.urgent, l)
	}
	if !slices.ContainsFunc(f.aging, func(a agingLog) bool { return a.log == l }) {
		f.aging = append(f.aging, agingLog{l, time.Now().Add(checkpointAge)})
	}
	f.mu.Unlock()
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *flusher) run() {
	var rested time.Time
	for {
		l, aged, wait := f.next(rested)
		switch {
		case l == nil:
		case !aged:
			if l.flushStep() {
				f.notify(l, true)
			}
		case l.flushStep(): // behind on writeback, so a checkpoint now would be one long sync
			f.notify(l, true)
		default:
			if l.Checkpoint() == nil && l.unsaved() {
				f.notify(l, false)
			}
			rested = time.Now().Add(checkpointGap)
		}
		select {
		case <-f.quit:
			return
		case <-f.wake:
		case <-time.After(wait):
		}
	}
}

// next takes the log to work on, or says how long there will be none. aged means that its checkpoint
// is due. No checkpoint begins before the time rested.
func (f *flusher) next(rested time.Time) (l *Log, aged bool, wait time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	wait = time.Hour
	if len(f.aging) > 0 {
		wait = max(time.Until(f.aging[0].due), time.Until(rested))
	}
	switch {
	case wait <= 0:
		l, f.aging = f.aging[0].log, f.aging[1:]
		return l, true, 0
	case len(f.urgent) > 0:
		l, f.urgent = f.urgent[0], f.urgent[1:]
		return l, false, 0
	}
	return nil, false, wait
}

func (l *Log) unsaved() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saved < l.tail.End
}
