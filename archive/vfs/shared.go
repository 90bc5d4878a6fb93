package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func (osFS) MakePrivateDir(name string) error { return os.MkdirAll(name, 0o700) }

func (osFS) CheckPrivate(dir string) error {
	self := uint32(os.Geteuid())
	for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
		info, err := stat(dir)
		if err != nil {
			return err
		}
		owner := info.Sys().(*syscall.Stat_t).Uid
		if owner != self && owner != 0 {
			return fault.New(fault.Invalid, "the run directory %s belongs to another user, number %d", dir, owner)
		}
		mode := info.Mode().Perm()
		if info.IsDir() && mode&0o022 != 0 {
			return fault.New(fault.Invalid, "others may write in the run directory %s, whose mode is %o", dir, mode)
		}
	}
	return nil
}

func (osFS) CreateShared(name string) (SharedFile, error) {
	// A file that is left under this name may still be mapped, so it is replaced rather than emptied.
	if err := unix.Unlink(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	return &mappedFile{file: file}, nil
}

type mappedFile struct {
	file     *os.File
	size     int64
	mappings [][]byte
}

func (m *mappedFile) Grow(bytes int) ([]byte, error) {
	// Writing the pages first turns a full tmpfs into an error rather than a later SIGBUS.
	if _, err := m.file.WriteAt(make([]byte, bytes), m.size); err != nil {
		return nil, err
	}
	mapping, err := unix.Mmap(int(m.file.Fd()), m.size, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	m.size += int64(bytes)
	m.mappings = append(m.mappings, mapping)
	return mapping, nil
}

func (m *mappedFile) IsAt(name string) bool {
	named, namedErr := os.Stat(name)
	own, ownErr := m.file.Stat()
	return namedErr == nil && ownErr == nil && os.SameFile(named, own)
}

func (m *mappedFile) Close() (err error) {
	for _, mapping := range m.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	return errors.Join(err, m.file.Close())
}
