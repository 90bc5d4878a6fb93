package crashfs

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// memoryFile is an open file on a Disk.
type memoryFile struct {
	process *Process
	path    string
	node    *node
	closed  atomic.Bool
}

func (f *memoryFile) do(op Op, call func() error) error {
	if f.closed.Load() {
		return pathError(op, f.path, fs.ErrClosed)
	}
	return f.process.do(op, f.path, call)
}

func (f *memoryFile) ReadAt(p []byte, offset int64) (read int, err error) {
	err = f.do(Read, func() error {
		read = copy(p, f.node.data[min(int(offset), len(f.node.data)):])
		return nil
	})
	if err == nil && read < len(p) {
		err = io.EOF
	}
	return read, err
}

// WriteAll writes as much as there is room for.
func (f *memoryFile) WriteAll(offset int64, parts ...[]byte) error {
	return f.do(Write, func() error {
		disk, at := f.process.disk, int(offset)
		for _, part := range parts {
			size := len(f.node.data)
			fits := int(min(int64(len(part)), max(int64(size-at)+disk.free, 0)))
			if fits > 0 {
				f.node.write(at, part[:fits])
			}
			disk.free -= int64(len(f.node.data) - size)
			if fits < len(part) {
				return syscall.ENOSPC
			}
			at += fits
		}
		return nil
	})
}

func (f *memoryFile) Stat() (info fs.FileInfo, err error) {
	err = f.do(List, func() error {
		info = f.node.info(f.path)
		return nil
	})
	return info, err
}

func (f *memoryFile) Truncate(size int64) error {
	return f.do(Truncate, func() error {
		f.node.resize(int(size))
		return nil
	})
}

func (f *memoryFile) Sync() error {
	return f.do(Sync, func() error {
		f.node.sync()
		return nil
	})
}

func (f *memoryFile) SyncData() error { return f.Sync() }

func (f *memoryFile) Writeback(_, _ int64) error {
	return f.do(Writeback, func() error { return nil })
}

func (f *memoryFile) OS() *os.File { return nil }

func (f *memoryFile) Close() error {
	if f.closed.Swap(true) {
		return pathError("close", f.path, fs.ErrClosed)
	}
	return nil
}

// sharedFile shows its memory to readers of the file only from Close on. That is soon enough for
// the next process, and no other reads it.
type sharedFile struct {
	disk     *Disk
	node     *node
	mappings [][]byte
}

func (s *sharedFile) Grow(bytes int) ([]byte, error) {
	mapping := make([]byte, bytes)
	s.mappings = append(s.mappings, mapping)
	return mapping, nil
}

func (s *sharedFile) IsAt(name string) bool {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	return s.disk.find(name) == s.node
}

func (s *sharedFile) Close() error {
	s.disk.mu.Lock()
	defer s.disk.mu.Unlock()
	s.node.data = slices.Concat(s.mappings...)
	return nil
}

type lock struct {
	disk *Disk
	node *node
}

func (l lock) Close() error {
	l.disk.mu.Lock()
	defer l.disk.mu.Unlock()
	delete(l.disk.locks, l.node)
	return nil
}

type fileInfo struct {
	name string
	size int64
	mode fs.FileMode
}

func (n *node) info(path string) fileInfo {
	if n.isDir() {
		return fileInfo{name: filepath.Base(path), mode: fs.ModeDir}
	}
	return fileInfo{name: filepath.Base(path), size: int64(len(n.data))}
}

func (i fileInfo) Name() string       { return i.name }
func (i fileInfo) Size() int64        { return i.size }
func (i fileInfo) Mode() fs.FileMode  { return i.mode }
func (i fileInfo) ModTime() time.Time { return time.Time{} }
func (i fileInfo) IsDir() bool        { return i.mode.IsDir() }
func (i fileInfo) Sys() any           { return nil }
