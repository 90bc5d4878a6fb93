package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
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
func (osFS) Remove(name string) error                   { return os.Remove(name) }
func (osFS) Stat(name string) (fs.FileInfo, error)      { return os.Stat(name) }

func (osFS) OpenReal(name string, flag int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flag, mode)
}

func (osFS) Lock(name string) (io.Closer, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// The id only serves to tell others who has the lock, so a full disk need not fail the call.
	_, _ = fmt.Fprintf(file, "%-10d\n", os.Getpid())
	return file, nil
}

func (osFS) Space(dir string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := blockSize(&stat)
	return Space{
		Free:  int64(stat.Bavail) * block,
		Total: int64(stat.Blocks) * block,
		// Some filesystems say "no bound" with all bits set.
		FreeInodes: int64(min(stat.Ffree, math.MaxInt64)),
		Inodes:     int64(min(stat.Files, math.MaxInt64)),
	}, nil
}

func (osFS) OpenFile(name string, flag int) (File, error) {
	// os.OpenFile would spend five system calls on finding out that a file cannot be polled.
	for {
		fd, err := syscall.Open(name, flag|syscall.O_CLOEXEC, 0o640)
		if err == nil {
			return osFile{os.NewFile(uintptr(fd), name)}, nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return nil, &os.PathError{Op: "open", Path: name, Err: err}
		}
	}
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
