package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// OS returns the real filesystem.
func OS() FS { return osFS{} }

// OutOfSpace reports whether a call failed on a full disk or an exhausted quota.
func OutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// DropCache makes later reads show what is on the disk or on its way there. Linux keeps a page that
// it failed to write readable, calls it clean, and reports the failure to no later process. A page
// that is mapped or lent to a socket stays.
func DropCache(file *os.File) error { return osFile{file}.dropCache() }

type osFS struct{}

func (osFS) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(name) }
func (osFS) Mkdir(name string) error                    { return os.Mkdir(name, 0o750) }
func (osFS) Rename(from, to string) error               { return os.Rename(from, to) }
func (osFS) RemoveAll(name string) error                { return os.RemoveAll(name) }

func (osFS) OpenFile(name string, flag int) (File, error) {
	file, err := os.OpenFile(name, flag, 0o640)
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

func (osFS) SyncDir(name string) error {
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

type osFile struct{ *os.File }

func (f osFile) OS() *os.File { return f.File }

func (f osFile) writeEach(offset int64, parts [][]byte) error {
	for _, part := range parts {
		if _, err := f.WriteAt(part, offset); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return nil
}
