// Package crashfs has filesystems for tests, which remember what a disk would have been made to keep.
// FS works on real files, and can fail any call or copy itself as a crash could leave it. Disk lives
// in memory, and outlasts the processes that run on it and its own power losses.
//
// The package carries no promise of compatibility.
package crashfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Op is a kind of call.
type Op string

// The kinds of call.
const (
	Open      Op = "open"
	Create    Op = "create"
	Read      Op = "read"
	List      Op = "list"
	Write     Op = "write"
	Truncate  Op = "truncate"
	Sync      Op = "sync"
	Writeback Op = "writeback"
	SyncDir   Op = "syncdir"
	Mkdir     Op = "mkdir"
	Rename    Op = "rename"
	Remove    Op = "remove"
)

// Changes reports whether such a call can change what a crash leaves.
func (op Op) Changes() bool { return op != Open && op != Read && op != List }

// FS implements vfs.FS for one directory and all below it. Its syncs never reach the real disk.
type FS struct {
	// Before, if set, sees each call first. Its error fails the call, and a write half way through.
	Before func(op Op, path string) error

	// The real filesystem answers the calls that are not watched: those on locks and bbolt's files.
	vfs.FS

	root string
	mu   sync.Mutex
	top  *node
}

// New takes over a directory. What is in it counts as synced.
func New(root string) (*FS, error) {
	f := &FS{root: root, FS: vfs.OS(), top: newDirectory()}
	return f, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		n := newDirectory()
		if !entry.IsDir() {
			n = &node{}
			n.data, err = os.ReadFile(path)
			n.sync()
		}
		parent := f.find(filepath.Dir(path))
		parent.entries[entry.Name()], parent.syncedEntries[entry.Name()] = n, n
		return err
	})
}

func (f *FS) find(path string) *node {
	n := f.top
	for name := range strings.SplitSeq(strings.TrimPrefix(path, f.root), string(filepath.Separator)) {
		if name != "" && n != nil {
			n = n.entries[name]
		}
	}
	return n
}

func (f *FS) siblings(path string) map[string]*node { return f.find(filepath.Dir(path)).entries }

func (f *FS) before(op Op, path string) error {
	if f.Before == nil {
		return nil
	}
	if err := f.Before(op, path); err != nil {
		return &fs.PathError{Op: string(op), Path: path, Err: err}
	}
	return nil
}

// do makes a real call and, if that works, notes its effect.
func (f *FS) do(op Op, path string, call func() error, note func()) error {
	if err := f.before(op, path); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	err := call()
	if err == nil {
		note()
	}
	return err
}

// OpenFile implements vfs.FS.
func (f *FS) OpenFile(name string, flag int) (vfs.File, error) {
	op, opened := Open, &file{fs: f, path: name}
	if flag&os.O_CREATE != 0 {
		op = Create
	}
	err := f.do(op, name, func() (err error) {
		opened.File, err = f.FS.OpenFile(name, flag)
		return err
	}, func() {
		opened.node = f.find(name)
		if opened.node == nil {
			opened.node = &node{}
			f.siblings(name)[filepath.Base(name)] = opened.node
		}
		if flag&os.O_TRUNC != 0 {
			opened.node.resize(0)
		}
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

// ReadDir implements vfs.FS.
func (f *FS) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := f.before(List, name); err != nil {
		return nil, err
	}
	return f.FS.ReadDir(name)
}

// Mkdir implements vfs.FS.
func (f *FS) Mkdir(name string) error {
	return f.do(Mkdir, name, func() error { return f.FS.Mkdir(name) }, func() {
		f.siblings(name)[filepath.Base(name)] = newDirectory()
	})
}

// Rename implements vfs.FS.
func (f *FS) Rename(from, to string) error {
	return f.do(Rename, from, func() error { return f.FS.Rename(from, to) }, func() {
		n := f.find(from)
		if n == nil {
			return // bbolt made it
		}
		n.moved = n.moved || filepath.Dir(from) != filepath.Dir(to)
		delete(f.siblings(from), filepath.Base(from))
		f.siblings(to)[filepath.Base(to)] = n // last, since the two may be the same
	})
}

// RemoveAll implements vfs.FS.
func (f *FS) RemoveAll(name string) error {
	return f.do(Remove, name, func() error { return f.FS.RemoveAll(name) }, func() {
		if f.find(name) != nil {
			delete(f.siblings(name), filepath.Base(name))
		}
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(name string) error {
	return f.do(SyncDir, name, func() error {
		_, err := os.Stat(name)
		return err
	}, func() {
		if !strings.HasPrefix(name, f.root) {
			return
		}
		f.find(name).sync()
	})
}

type file struct {
	vfs.File
	fs   *FS
	path string
	node *node
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.fs.before(Read, f.path); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}

func (f *file) WriteAll(offset int64, parts ...[]byte) error {
	data := slices.Concat(parts...)
	failure := f.fs.before(Write, f.path)
	if failure != nil {
		data = data[:len(data)/2]
	}
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if err := f.File.WriteAll(offset, data); err != nil || len(data) == 0 {
		return errors.Join(failure, err)
	}
	f.node.write(int(offset), data)
	return failure
}

func (f *file) Truncate(size int64) error {
	return f.fs.do(Truncate, f.path, func() error { return f.File.Truncate(size) }, func() { f.node.resize(int(size)) })
}

func (f *file) Sync() error {
	return f.fs.do(Sync, f.path, func() error {
		_, err := f.Stat() // a closed file must say so
		return err
	}, f.node.sync)
}

func (f *file) SyncData() error { return f.Sync() }

func (f *file) Writeback(_, _ int64) error { return f.fs.before(Writeback, f.path) }
