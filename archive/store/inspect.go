package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/catalogdb"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Inspection reads a data directory, a member's or an embedded archive's, and never writes to it.
type Inspection struct {
	store   *Store // only to name and read files
	catalog *catalog.Catalog
	unlock  func()
}

// Inspect loads the catalog of a directory that no process has open. None can open it until Close.
func Inspect(dir string) (*Inspection, error) {
	i := &Inspection{store: &Store{dir: dir}}
	i.store.useFS(vfs.OS())
	var err error
	i.unlock, err = lockIdle(dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	if err := i.load(); err != nil {
		i.unlock()
		return nil, err
	}
	return i, nil
}

func (i *Inspection) load() error {
	dir := i.store.dir
	format, err := readFormat(i.store.fs, dir, formatVersion)
	if err != nil {
		return err
	}
	if format != (directoryFormat{version: formatVersion}) {
		return errUnmigrated(dir)
	}
	if _, err := os.Stat(filepath.Join(dir, rebuildingFile)); err == nil {
		return fault.New(fault.Damaged,
			"the catalog in %s is only partly rebuilt; start the member so that it can finish", dir)
	}
	i.catalog, err = catalogdb.Read(filepath.Join(dir, catalogFile))
	return err
}

// Catalog returns the directory's catalog.
func (i *Inspection) Catalog() *catalog.Catalog { return i.catalog }

// Close releases the directory.
func (i *Inspection) Close() { i.unlock() }

// lockIdle is lockDir without a write. A copy of a directory may have no lock file, and then no
// process has it open.
func lockIdle(dir string, how int) (unlock func(), err error) {
	path := filepath.Join(dir, "LOCK")
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the data directory: %w", err)
	}
	err = unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		process, _ := os.ReadFile(path)
		holder := "process " + strings.TrimSpace(string(process))
		if member, found := MemberOf(dir); found {
			holder += fmt.Sprintf(" (member %q)", member.Name())
		}
		err = fault.New(fault.Conflict, "the data directory %s is in use by %s; stop that process first", dir, holder)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// MemberOf reports whether dir is a cluster member's, and which one's if that can still be read.
func MemberOf(dir string) (catalog.MemberID, bool) {
	var identity struct{ Member catalog.MemberID }
	content, noIdentity := os.ReadFile(filepath.Join(dir, "member.json"))
	_ = json.Unmarshal(content, &identity)
	_, noRaft := os.Stat(filepath.Join(dir, "raft"))
	return identity.Member, noIdentity == nil || noRaft == nil
}
