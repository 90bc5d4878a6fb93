package cluster

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocate gives a file blocks for its first so many bytes, and leaves its size and content alone.
func allocate(path string, bytes int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes)
}
