package crashfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// ErrKilled is the failure of every call by a process that was killed.
var ErrKilled = errors.New("the process was killed")

// Process implements vfs.FS for one run of a program on a Disk.
type Process struct {
	disk   *Disk
	before func(Op, string)
	killed atomic.Bool
}

// Start returns a new process. before, if set, sees each of its calls first, and may kill it.
func (d *Disk) Start(before func(op Op, path string)) *Process {
	return &Process{disk: d, before: before}
}

// Kill makes every later call fail and change nothing, however long the goroutines run on.
func (p *Process) Kill() { p.killed.Store(true) }

// do makes one call, with the disk locked.
func (p *Process) do(op Op, path string, call func() error) error {
	if p.before != nil {
		p.before(op, path)
	}
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	if p.killed.Load() {
		return pathError(op, path, ErrKilled)
	}
	return pathError(op, path, call())
}

// on is do for a call on a node that must exist.
func (p *Process) on(op Op, path string, call func(*node) error) error {
	return p.do(op, path, func() error {
		n := p.disk.find(path)
		if n == nil {
			return syscall.ENOENT
		}
		return call(n)
	})
}

// onOpened is on for a call that needs a descriptor.
func (p *Process) onOpened(op Op, path string, call func(*node) error) error {
	return p.on(op, path, func(n *node) error {
		if p.disk.noDescriptors.lasts() {
			return syscall.EMFILE
		}
		return call(n)
	})
}

// in is do for a call on a name in a directory that must exist.
func (p *Process) in(op Op, path string, call func(entries map[string]*node, name string) error) error {
	return p.do(op, path, func() error {
		dir := p.disk.find(filepath.Dir(path))
		if dir == nil || !dir.isDir() {
			return syscall.ENOENT
		}
		return call(dir.entries, filepath.Base(path))
	})
}

// open finds or makes a file as the flag says, and calls use on it with the disk locked.
func (p *Process) open(path string, flag int, use func(*node) error) error {
	op := Open
	if flag&os.O_CREATE != 0 {
		op = Create
	}
	return p.in(op, path, func(entries map[string]*node, name string) error {
		n := entries[name]
		switch {
		case p.disk.noDescriptors.lasts():
			return syscall.EMFILE
		case n == nil && op == Open:
			return syscall.ENOENT
		case n == nil && p.disk.noInodes.lasts():
			return syscall.ENOSPC
		case n == nil:
			n = p.disk.newFile()
			entries[name] = n
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		case n.isDir():
			return syscall.EISDIR
		case flag&os.O_TRUNC != 0:
			n.resize(0)
		}
		return use(n)
	})
}

// OpenFile implements vfs.FS.
func (p *Process) OpenFile(name string, flag int) (opened vfs.File, err error) {
	err = p.open(name, flag, func(n *node) error {
		opened = &memoryFile{process: p, path: name, node: n}
		return nil
	})
	return opened, err
}

// OpenReal implements vfs.FS.
func (p *Process) OpenReal(name string, flag int, mode fs.FileMode) (opened *os.File, err error) {
	err = p.open(name, flag, func(n *node) error {
		if err := p.disk.makeReal(n); err != nil {
			return err
		}
		opened, err = os.OpenFile(n.realPath, flag, mode)
		return err
	})
	return opened, err
}

// Lock implements vfs.FS.
func (p *Process) Lock(name string) (held io.Closer, err error) {
	err = p.open(name, os.O_CREATE, func(n *node) error {
		if p.disk.locks[n] {
			return vfs.ErrLocked
		}
		p.disk.locks[n] = true
		held = lock{p.disk, n}
		return nil
	})
	return held, err
}

// CreateShared implements vfs.FS.
func (p *Process) CreateShared(path string) (shared vfs.SharedFile, err error) {
	err = p.in(Create, path, func(entries map[string]*node, name string) error {
		entries[name] = p.disk.newFile()
		shared = &sharedFile{disk: p.disk, node: entries[name]}
		return nil
	})
	return shared, err
}

// ReadDir implements vfs.FS.
func (p *Process) ReadDir(name string) (entries []fs.DirEntry, err error) {
	err = p.onOpened(List, name, func(dir *node) error {
		for _, entry := range slices.Sorted(maps.Keys(dir.entries)) {
			entries = append(entries, fs.FileInfoToDirEntry(dir.entries[entry].info(entry)))
		}
		return nil
	})
	return entries, err
}

// Stat implements vfs.FS. A file of bbolt's has the size 0.
func (p *Process) Stat(name string) (info fs.FileInfo, err error) {
	err = p.on(List, name, func(n *node) error {
		info = n.info(name)
		return nil
	})
	return info, err
}

// Identify implements vfs.FS.
func (p *Process) Identify(name string) (id vfs.FileID, err error) {
	err = p.on(List, name, func(n *node) error {
		id.Inode = n.id
		return nil
	})
	return id, err
}

// Mkdir implements vfs.FS.
func (p *Process) Mkdir(path string) error {
	return p.in(Mkdir, path, func(entries map[string]*node, name string) error {
		if p.disk.find(path) != nil {
			return syscall.EEXIST
		}
		if p.disk.noInodes.lasts() {
			return syscall.ENOSPC
		}
		entries[name] = newDirectory()
		return nil
	})
}

// MakePrivateDir implements vfs.FS.
func (p *Process) MakePrivateDir(name string) error { return vfs.MakeDir(p, name) }

// CheckPrivate implements vfs.FS. A Disk has only one user.
func (p *Process) CheckPrivate(string) error { return nil }

// Rename implements vfs.FS.
func (p *Process) Rename(from, to string) error {
	return p.in(Rename, from, func(entries map[string]*node, name string) error {
		n, target := entries[name], p.disk.find(filepath.Dir(to))
		if n == nil || target == nil {
			return syscall.ENOENT
		}
		replaced := target.entries[filepath.Base(to)]
		if replaced != nil && replaced.isDir() {
			return syscall.EEXIST
		}
		n.moved = n.moved || filepath.Dir(from) != filepath.Dir(to)
		delete(entries, name)
		target.entries[filepath.Base(to)] = n
		return nil
	})
}

// Remove implements vfs.FS.
func (p *Process) Remove(path string) error {
	return p.in(Remove, path, func(entries map[string]*node, name string) error {
		switch n := entries[name]; {
		case n == nil:
			return syscall.ENOENT
		case len(n.entries) > 0:
			return syscall.ENOTEMPTY
		}
		delete(entries, name)
		return nil
	})
}

// RemoveAll implements vfs.FS.
func (p *Process) RemoveAll(path string) error {
	return p.do(Remove, path, func() error {
		if dir := p.disk.find(filepath.Dir(path)); dir != nil {
			delete(dir.entries, filepath.Base(path))
		}
		return nil
	})
}

// SyncDir implements vfs.FS.
func (p *Process) SyncDir(name string) error {
	return p.onOpened(SyncDir, name, func(dir *node) error {
		dir.sync()
		return nil
	})
}

// Space implements vfs.FS.
func (p *Process) Space(dir string) (space vfs.Space, err error) {
	err = p.do(List, dir, func() error {
		space = vfs.Space{Free: p.disk.free, Total: diskSize, FreeInodes: diskInodes, Inodes: diskInodes}
		if p.disk.noInodes.lasts() {
			space.FreeInodes = 0
		}
		return nil
	})
	return space, err
}

// Allocate implements vfs.FS. It has nothing to do, since bbolt's files take no room.
func (p *Process) Allocate(string, int64) error { return nil }

// BootID implements vfs.FS.
func (p *Process) BootID() string {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	return fmt.Sprint("boot ", p.disk.boots)
}

// MountID implements vfs.FS. A Disk is mounted once in each boot.
func (p *Process) MountID(string) string { return "memory" }
