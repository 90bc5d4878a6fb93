package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	formatFile    = "FORMAT"
	formatLine    = "tapedeck %d\n"
	formatVersion = 1
)

// checkFormat runs before anything is written, so a directory from a later release stays untouched.
func checkFormat(fsys vfs.FS, dir string) error {
	format, err := readFormat(fsys, dir, formatVersion)
	switch {
	case errors.Is(err, fault.NotFound):
		return nil
	case err == nil && format != directoryFormat{version: formatVersion}:
		return errUnmigrated(dir)
	}
	return err
}

func writeFormat(fsys vfs.FS, dir string) error {
	return vfs.ReplaceFile(fsys, filepath.Join(dir, formatFile), fmt.Appendf(nil, formatLine, formatVersion))
}

func lockDir(dir string) (*os.File, error) {
	path := filepath.Join(dir, "LOCK")
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		holder, _ := os.ReadFile(path)
		err = fault.New(fault.Conflict, "the data directory %s is in use by process %s; stop that process or use another directory",
			dir, strings.TrimSpace(string(holder)))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// The number only serves the message above, so a full disk need not stop the start.
	_, _ = fmt.Fprintf(file, "%-10d\n", os.Getpid())
	return file, nil
}
