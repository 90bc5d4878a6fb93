// Package vfs is the seam between the archive and the filesystem, so that tests can lose unsynced
// data and fail any call.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FS is the part of a filesystem that the archive uses. Its methods behave like those of package os.
type FS interface {
	OpenFile(name string, flag int) (File, error)
	ReadDir(name string) ([]fs.DirEntry, error)
	Mkdir(name string) error
	Rename(from, to string) error
	RemoveAll(name string) error
	// SyncDir makes the directory's entries durable.
	SyncDir(name string) error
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
