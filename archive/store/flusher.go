package store

import (
	"slices"
	"sync"
	"time"
)

const (
	// checkpointAge bounds how long a slow recording stays unsynced, and checkpointGap what many
	// such recordings cost together.
	checkpointAge = 5 * time.Second
	checkpointGap = 50 * time.Millisecond
	// turnPatience is how long the other logs wait for one whose turn does not end.
	turnPatience = time.Second
	// maxTurns bounds the threads that a disk can take by hanging altogether.
	maxTurns = 8
)

// flusher does a store's background syncing. The logs take turns, so that the disk gets one call at a
// time. A turn that hangs is left behind, and the others go on without that log.
type flusher struct {
	mu     sync.Mutex
	urgent []*Log // with a chunk or a sealed segment waiting, served in turn
	aging  []agingLog
	busy   []*Log    // whose turns have not ended
	rested time.Time // no checkpoint begins before this

	wake chan struct{}
	quit chan struct{}
	done sync.WaitGroup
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
	f.ring()
}

// forget drops a log that is closed. Recordings may stop faster than the flusher gets round to them.
func (f *flusher) forget(l *Log) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.urgent = slices.DeleteFunc(f.urgent, func(other *Log) bool { return other == l })
	f.aging = slices.DeleteFunc(f.aging, func(a agingLog) bool { return a.log == l })
}

func (f *flusher) ring() {
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *flusher) run() {
	for {
		l, aged, wait := f.next()
		resume := f.wake
		if l != nil {
			ended := make(chan struct{})
			f.done.Go(func() {
				defer close(ended)
				f.takeTurn(l, aged)
			})
			resume, wait = ended, turnPatience
		}
		select {
		case <-f.quit:
			return
		case <-resume:
		case <-time.After(wait):
		}
	}
}

// next takes the log to work on, or says how long there will be none. aged means that its checkpoint is due.
func (f *flusher) next() (l *Log, aged bool, wait time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	idle := func(l *Log) bool { return !slices.Contains(f.busy, l) }
	oldest := slices.IndexFunc(f.aging, func(a agingLog) bool { return idle(a.log) })
	urgent := slices.IndexFunc(f.urgent, idle)
	wait = time.Hour
	if oldest >= 0 {
		wait = max(time.Until(f.aging[oldest].due), time.Until(f.rested))
	}
	switch {
	case len(f.busy) >= maxTurns:
		return nil, false, time.Hour
	case wait <= 0:
		l, aged = f.aging[oldest].log, true
		f.aging = slices.Delete(f.aging, oldest, oldest+1)
	case urgent >= 0:
		l = f.urgent[urgent]
		f.urgent = slices.Delete(f.urgent, urgent, urgent+1)
	default:
		return nil, false, wait
	}
	f.busy = append(f.busy, l)
	return l, aged, 0
}

func (f *flusher) takeTurn(l *Log, aged bool) {
	// A log that is behind on writeback gets no checkpoint yet, which would be one long turn.
	behind := l.flushStep()
	checkpoints := aged && !behind
	switch {
	case behind:
		f.notify(l, true)
	case checkpoints && l.Checkpoint() == nil && l.unsaved():
		f.notify(l, false)
	}

	f.mu.Lock()
	f.busy = slices.DeleteFunc(f.busy, func(other *Log) bool { return other == l })
	if checkpoints {
		f.rested = time.Now().Add(checkpointGap)
	}
	f.mu.Unlock()
	f.ring()
}
