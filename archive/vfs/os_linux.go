package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const maxVectors = 1024 // IOV_MAX

// blockSize is the unit of the block counts. Bsize is only a hint for transfers, and some filesystems
// make it far larger.
func blockSize(stat *unix.Statfs_t) int64 { return int64(stat.Frsize) } //nolint:unconvert // 32 bits on some machines

func (osFS) Allocate(name string, bytes int64) error {
	file, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes)
}

func (f osFile) WriteAll(offset int64, parts ...[]byte) error {
	for len(parts) > 1 {
		var written int
		err := f.call("pwritev", func(fd int) (err error) {
			written, err = unix.Pwritev(fd, parts[:min(len(parts), maxVectors)], offset)
			return err
		})
		if err != nil {
			return err
		}
		for len(parts) > 0 && written >= len(parts[0]) {
			written, offset, parts = written-len(parts[0]), offset+int64(len(parts[0])), parts[1:]
		}
		if written > 0 { // a short write: plain writes finish it or report why
			break
		}
	}
	return f.writeEach(offset, parts)
}

func (f osFile) SyncData() error { return f.call("fdatasync", unix.Fdatasync) }

func (f osFile) Writeback(offset, length int64) error {
	return f.call("sync_file_range", func(fd int) error {
		return unix.SyncFileRange(fd, offset, length, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
	})
}

func (f osFile) dropCache() error {
	return f.call("fadvise", func(fd int) error { return unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED) })
}

func (f osFile) call(op string, syscall func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = syscall(int(fd))
		}
	})
	if closed != nil {
		err = os.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}
