// Package vfs is the seam between Tapedeck and the filesystem, so that tests can lose unsynced
// data and fail any call.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is the part of a filesystem that Tapedeck uses. A method named as in package os behaves as there.
type FS interface {
	OpenFile(name string, flag int) (File, error)
	ReadDir(name string) ([]fs.DirEntry, error)
	Mkdir(name string) error
	Rename(from, to string) error
	Remove(name string) error
	RemoveAll(name string) error
	Stat(name string) (fs.FileInfo, error)
	// SyncDir makes the directory's entries durable.
	SyncDir(name string) error

	// OpenReal opens a file for bbolt, which needs a descriptor to map and lock. Such a file is named,
	// renamed and removed like any other.
	OpenReal(name string, flag int, mode fs.FileMode) (*os.File, error)
	// Lock makes the file if need be, writes this process's id in it, and keeps it locked until
	// Close. If someone else has it locked, the error is ErrLocked.
	Lock(name string) (io.Closer, error)
	// Space measures the filesystem that holds a directory.
	Space(dir string) (Space, error)
	// Allocate gives a file blocks for its first so many bytes, and leaves its size and content alone.
	Allocate(name string, bytes int64) error

	// CreateShared makes an empty file that only this user can read, in place of any of that name.
	CreateShared(name string) (SharedFile, error)
	// MakePrivateDir makes a directory and any missing parents, for this user alone.
	MakePrivateDir(name string) error
	// CheckPrivate refuses a directory in which another user could forge or remove a file.
	CheckPrivate(dir string) error

	// Identify returns what tells a file from every copy of it.
	Identify(name string) (FileID, error)
	// BootID changes when the machine restarts. It is empty if it cannot be read.
	BootID() string
	// MountID changes when a directory's filesystem is mounted again, which can roll unsynced data
	// back. It is empty if nothing rules that out.
	MountID(dir string) string
}

// ErrLocked means that another process, or another open file, holds a lock.
var ErrLocked = errors.New("the file is locked")

// Space is the size of a filesystem in bytes, and how much of it this user can still fill.
type Space struct {
	Free, Total int64
	// FreeInodes and Inodes are the same in files. Inodes is 0 where there is no bound, as on btrfs.
	FreeInodes, Inodes int64
}

// FileID tells a file from every copy of it. Born is 0 where the filesystem does not record it.
type FileID struct {
	Inode uint64 `json:"inode"`
	Born  int64  `json:"born"`
}

// SharedFile is a file that is mapped into memory. Writing it takes no system call, and what is
// written outlives the process, though not a power loss.
type SharedFile interface {
	// Grow adds so many zeros, a multiple of the page size. The memory is valid until Close.
	Grow(bytes int) ([]byte, error)
	// IsAt reports whether a name still leads to this file.
	IsAt(name string) bool
	io.Closer
}

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.Closer
	// WriteAll writes the parts one after another from offset.
	WriteAll(offset int64, parts ...[]byte) error
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
	SyncData() error
	// Writeback sends a range to the disk and waits. That bounds dirty pages but makes nothing durable.
	Writeback(offset, length int64) error
	// OS returns the file for sendfile, or nil if there is none.
	OS() *os.File
}

// ReadFile returns a file's content.
func ReadFile(fsys FS, name string) ([]byte, error) {
	file, err := fsys.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	_, err = io.ReadFull(io.NewSectionReader(file, 0, info.Size()), data)
	return data, err
}

// ReplaceFile gives name the content, atomically and durably.
func ReplaceFile(fsys FS, name string, content []byte) error {
	file, err := fsys.OpenFile(name+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if err := errors.Join(file.WriteAll(0, content), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(name+".tmp", name); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// MakeDir creates a directory and any missing parents, durably.
func MakeDir(fsys FS, name string) error {
	parent := filepath.Dir(name)
	err := fsys.Mkdir(name)
	if errors.Is(err, fs.ErrNotExist) && parent != name {
		if err = MakeDir(fsys, parent); err == nil {
			err = fsys.Mkdir(name)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Whoever made it may have been killed before this.
	return fsys.SyncDir(parent)
}
