package store

import (
	"container/list"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Stalled is how long the oldest unfinished disk operation of the store's own has been running: one call
// of a checkpoint or a writeback, or one commit of the catalog. A long job that makes progress does not
// add up. Appends and their syncs are for the caller to time. It answers even while the disk hangs.
func (s *Store) Stalled() time.Duration { return s.running.longest() }

// operations is the disk operations that are under way. The zero value has none.
type operations struct {
	mu    sync.Mutex // never held during I/O
	began list.List  // of time.Time, oldest first
}

func (o *operations) time(operation func() error) error {
	o.mu.Lock()
	entry := o.began.PushBack(time.Now())
	o.mu.Unlock()
	defer func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.began.Remove(entry)
	}()
	return operation()
}

func (o *operations) longest() time.Duration {
	o.mu.Lock()
	defer o.mu.Unlock()
	oldest := o.began.Front()
	if oldest == nil {
		return 0
	}
	return time.Since(oldest.Value.(time.Time))
}

// watched is the store's filesystem, with the calls that a checkpoint makes timed for Stalled.
func (s *Store) watched() vfs.FS { return s.timedFS }

type watchedFS struct {
	vfs.FS
	running *operations
}

func (w watchedFS) OpenFile(name string, flag int) (vfs.File, error) {
	var file vfs.File
	err := w.running.time(func() (err error) {
		file, err = w.FS.OpenFile(name, flag)
		return err
	})
	if err != nil {
		return nil, err
	}
	return watchedFile{file, w.running}, nil
}

func (w watchedFS) Rename(from, to string) error {
	return w.running.time(func() error { return w.FS.Rename(from, to) })
}

func (w watchedFS) SyncDir(name string) error {
	return w.running.time(func() error { return w.FS.SyncDir(name) })
}

type watchedFile struct {
	vfs.File
	running *operations
}

func (w watchedFile) Sync() error  { return w.running.time(w.File.Sync) }
func (w watchedFile) Close() error { return w.running.time(w.File.Close) }

func (w watchedFile) WriteAll(offset int64, parts ...[]byte) error {
	return w.running.time(func() error { return w.File.WriteAll(offset, parts...) })
}

func (w watchedFile) Writeback(offset, length int64) error {
	return w.running.time(func() error { return w.File.Writeback(offset, length) })
}
