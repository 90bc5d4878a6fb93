package consensus

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/boltcheck"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

func storePath(dir string) string { return filepath.Join(dir, "raft.db") }

// Create makes durable Raft state in dir. The founders, all of them voters, are a new cluster's
// first configuration; without any, the member waits to be added to one. A directory that already
// holds Raft state is a fault.Conflict.
func Create(fsys vfs.FS, dir string, founders raftstate.Servers) error {
	founders = slices.Clone(founders)
	for i := range founders {
		if err := checkServer(founders[i]); err != nil {
			return err
		}
		founders[i].Voter = true
	}
	return create(fsys, dir, func(s *store) error {
		if len(founders) == 0 {
			return nil
		}
		config := raft.DefaultConfig()
		config.LocalID = raft.ServerID(founders[0].ID)
		if err := raft.BootstrapCluster(config, s, s, s, nil, configurationOf(founders)); err != nil {
			return fault.From(err, fault.Invalid)
		}
		return nil
	})
}

// Reseed makes Raft state in a fresh dir that is just the state machine's snapshot at index, with
// self as the only voter. Terms start again at 1, so no former member may reach the new cluster.
func Reseed(fsys vfs.FS, dir string, self raftstate.Server, index catalog.Index, snapshot Snapshot) error {
	if err := checkServer(self); err != nil {
		return err
	}
	self.Voter = true
	at := max(uint64(index), 1) // a configuration needs an index
	return create(fsys, dir, func(s *store) error {
		if err := s.SetUint64([]byte(termKey), 1); err != nil {
			return err
		}
		return s.saveSnapshot(snapshotHead{at, 1, membership{at, raftstate.Servers{self}}}, snapshot)
	})
}

// create builds the store under another name, so that a crash never leaves half of one.
func create(fsys vfs.FS, dir string, fill func(*store) error) error {
	for _, path := range []string{storePath(dir), snapshotPath(dir)} {
		if _, err := fsys.Stat(path); err == nil {
			return fault.New(fault.Conflict, "%s already exists: use an empty directory", path)
		}
	}
	if err := prepare(fsys, dir); err != nil {
		return err
	}
	path := storePath(dir) + ".new"
	if err := fsys.RemoveAll(path); err != nil {
		return err
	}
	s := newStore(fsys, dir)
	if err := s.openBolt(path, false); err != nil {
		return err
	}
	var err error
	for _, key := range []string{termKey, voteTermKey, snapshotKey} {
		err = errors.Join(err, s.Set([]byte(key), make([]byte, 8)))
	}
	if err = errors.Join(err, s.Set([]byte(voteKey), nil)); err == nil {
		err = fill(s)
	}
	if err := errors.Join(err, s.close()); err != nil {
		return err
	}
	if err := fsys.Rename(path, storePath(dir)); err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

// prepare makes the folders, and makes durable the names that a killed process left in them. The log
// is about to be cut on the strength of the snapshot.
func prepare(fsys vfs.FS, dir string) error {
	snapshots := filepath.Dir(snapshotPath(dir))
	if err := vfs.MakeDir(fsys, snapshots); err != nil {
		return err
	}
	if err := removeDrafts(fsys, snapshots); err != nil {
		return err
	}
	return fsys.SyncDir(snapshots)
}

// syncStore must come before an open for writing. That commits at once, into pages which the last
// synced transaction still needs if a killed process left a later one unsynced.
func syncStore(fsys vfs.FS, dir string) error {
	f, err := fsys.OpenReal(storePath(dir), os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func newStore(fsys vfs.FS, dir string) *store {
	return &store{fs: fsys, dir: dir, changed: func() {}, failed: func(error) {}, wrote: func([]time.Duration) {}}
}

func (s *store) openBolt(path string, readOnly bool) (err error) {
	options := &bbolt.Options{Timeout: time.Second, ReadOnly: readOnly, OpenFile: s.fs.OpenReal}
	if s.bolt, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options}); err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	return nil
}

// readStore checks all of a directory's state, and returns a store with its summary. Only its snapshot is open.
func readStore(fsys vfs.FS, dir string) (*store, error) {
	if err := checkPages(fsys, storePath(dir)); err != nil {
		return nil, err
	}
	s := newStore(fsys, dir)
	if err := s.loadSnapshot(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, unreadable(snapshotPath(dir), err)
	}
	err := s.openBolt(storePath(dir), true)
	if err == nil {
		err = errors.Join(s.load(), s.bolt.Close())
	}
	if err != nil {
		s.closeSnapshot()
		return nil, err
	}
	return s, nil
}

// openStore writes nothing until all has been checked and restore has accepted the snapshot.
func openStore(fsys vfs.FS, dir string, restore func(io.Reader) error) (*store, error) {
	s, err := readStore(fsys, dir)
	if err != nil {
		return nil, err
	}
	if err := s.openForWriting(restore); err != nil {
		s.closeSnapshot()
		return nil, err
	}
	return s, nil
}

func (s *store) openForWriting(restore func(io.Reader) error) error {
	if s.snapshot.index > 0 {
		state := s.snapshotFile.read()
		if err := errors.Join(restore(state), state.Close()); err != nil {
			return fmt.Errorf("restore %s: %w", snapshotPath(s.dir), err)
		}
	}
	if err := errors.Join(prepare(s.fs, s.dir), syncStore(s.fs, s.dir)); err != nil {
		return err
	}
	if err := s.openBolt(storePath(s.dir), false); err != nil {
		return err
	}
	if err := s.dropSuperseded(true); err != nil {
		return errors.Join(err, s.bolt.Close())
	}
	return nil
}

func checkPages(fsys vfs.FS, path string) error {
	f, err := fsys.OpenReal(path, os.O_RDONLY, 0)
	if err != nil {
		return unreadable(path, err)
	}
	defer func() { _ = f.Close() }()
	// A store that is being written would look damaged.
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return fault.New(fault.Conflict, "%s is in use: stop the member that has it open", path)
	}
	info, err := f.Stat()
	if err == nil {
		err = boltcheck.Check(f, info.Size())
	}
	if err != nil {
		return unreadable(path, err)
	}
	return nil
}

// load checks every value and entry, and builds the summary.
func (s *store) load() (err error) {
	path := storePath(s.dir)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = unreadable(path, fmt.Errorf("%v", cause))
		}
	}()
	if _, err := s.Get([]byte(voteKey)); err != nil {
		return err
	}
	numbers := map[string]uint64{}
	for _, key := range []string{termKey, voteTermKey, snapshotKey} {
		if numbers[key], err = s.GetUint64([]byte(key)); err != nil {
			return err
		}
	}
	s.term.Store(numbers[termKey])
	if want := numbers[snapshotKey]; s.snapshot.index < want {
		return unreadable(snapshotPath(s.dir), fmt.Errorf("the snapshot at index %d is missing", want))
	}
	first, firstErr := s.FirstIndex()
	last, lastErr := s.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return unreadable(path, err)
	}
	if first == 0 && last == 0 {
		return nil
	}
	for index := min(first, s.snapshot.index+1); index <= last; index++ {
		var entry raft.Log
		if err := s.readEntry(index, &entry); err != nil {
			return unreadable(path, fmt.Errorf("entry %d: %w", index, err))
		}
		s.noteEntry(&entry)
	}
	return nil
}

// unreadable says what to do about a file that cannot be used.
func unreadable(path string, cause error) error {
	switch {
	case errors.Is(cause, fault.NewerFormat):
		return fault.New(fault.NewerFormat, "%s was written by a later release (%v): run that release", path, cause)
	case boltcheck.Inconclusive(cause):
		return cause
	}
	return fault.New(fault.Damaged,
		"%s is damaged (%v): move this member's data directory aside and start it again, to join as a new member",
		path, cause)
}
