package store

import (
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// lateFolders is a filesystem on which the name of a recording's folder is synced just before any folder within
// it, or the folder itself. No file there is durable before that, so whoever makes such a folder need not wait for
// the disk, and one sync serves all the folders that were made since the last.
type lateFolders struct {
	vfs.FS
	store *Store
}

// folderCount is what a store's lateFolders share.
type folderCount struct {
	made   atomic.Uint64
	synced atomic.Uint64 // how many of them a sync has covered, at least
}

// useFS gives the store its filesystem.
func (s *Store) useFS(fsys vfs.FS) {
	s.folders.made.Store(1) // a killed process may have left some unsynced
	s.fs = lateFolders{fsys, s}
	s.timedFS = lateFolders{watchedFS{fsys, &s.running}, s}
}

func (f lateFolders) recordings() string { return filepath.Join(f.store.dir, recordingsDir) }

func (f lateFolders) Mkdir(name string) error {
	err := f.FS.Mkdir(name)
	if filepath.Dir(name) == f.recordings() {
		f.store.folders.made.Add(1)
	}
	return err
}

func (f lateFolders) SyncDir(name string) error {
	made := f.store.folders.made.Load()
	within := strings.HasPrefix(name, f.recordings()+string(filepath.Separator))
	if within && f.store.folders.synced.Load() < made {
		if err := f.FS.SyncDir(f.recordings()); err != nil {
			return f.store.fail(err)
		}
		f.store.folders.synced.Store(made) // if this undoes a later count, that only costs a sync
	}
	return f.FS.SyncDir(name)
}
