package store

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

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

func lockDir(fsys vfs.FS, dir string) (io.Closer, error) {
	path := filepath.Join(dir, "LOCK")
	lock, err := fsys.Lock(path)
	if errors.Is(err, vfs.ErrLocked) {
		holder, _ := vfs.ReadFile(fsys, path)
		return nil, fault.New(fault.Conflict,
			"the data directory %s is in use by process %s; stop that process or use another directory",
			dir, strings.TrimSpace(string(holder)))
	}
	return lock, err
}
