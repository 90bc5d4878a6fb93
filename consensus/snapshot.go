package consensus

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// There is one snapshot, in one file that is replaced atomically. Raft's own file store leaves a
// snapshot's index and configuration without a checksum, and passes over one that it cannot read.
const snapshotID = "newest"

func snapshotPath(dir string) string { return filepath.Join(dir, "snapshots", snapshotID+".snap") }

func (s *store) newestSnapshot() snapshotHead {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot
}

func (s *store) readSnapshot() (snapshotHead, []byte, error) {
	file, err := vfs.ReadFile(s.fs, snapshotPath(s.dir))
	if err != nil {
		return snapshotHead{}, nil, err
	}
	return decodeSnapshot(file)
}

func (s *store) saveSnapshot(head snapshotHead, state []byte) error {
	s.snapshotWrites.Lock()
	defer s.snapshotWrites.Unlock()
	if newest := s.newestSnapshot().index; head.index < newest {
		return fmt.Errorf("the snapshot at index %d was overtaken by the one at %d", head.index, newest)
	}
	var noRoom error
	if err := s.write(func() error {
		err := vfs.ReplaceFile(s.fs, snapshotPath(s.dir), encodeSnapshot(head, state))
		draft := snapshotPath(s.dir) + ".tmp"
		failed, _ := errors.AsType[*fs.PathError](err)
		if vfs.OutOfSpace(err) && (s.fs.Remove(draft) == nil || failed != nil && failed.Path == draft) {
			// The old snapshot and the log still stand, and the purge that makes room needs this member.
			noRoom, err = err, nil
		}
		return err
	}); err != nil || noRoom != nil {
		return cmp.Or(err, noRoom)
	}
	before := s.servers()
	s.mu.Lock()
	s.snapshot, s.snapshotState = head, state
	s.mu.Unlock()
	if err := s.SetUint64([]byte(snapshotKey), head.index); err != nil {
		return err
	}
	err := s.dropSuperseded(false)
	if !slices.Equal(before, s.servers()) {
		s.changed()
	}
	return err
}

// dropSuperseded deletes a log that does not lead up to the snapshot. Raft would keep part of it,
// with a gap or with entries that were never committed, and might one day replicate them.
//
// A running Raft remembers where its log ends and must still find the entries past the snapshot,
// until the leader's next append replaces them. They go only if whole is set.
func (s *store) dropSuperseded(whole bool) error {
	s.mu.Lock()
	head, last, lastTerm := s.snapshot, s.lastIndex, s.lastTerm
	s.mu.Unlock()
	if head.index == 0 || last == 0 {
		return nil
	}
	var entry raft.Log
	switch err := s.readEntry(head.index, &entry); {
	case err == nil && entry.Term == head.term:
		return nil
	case errors.Is(err, raft.ErrLogNotFound) && last > head.index && lastTerm >= head.term:
		return nil // the log begins right after the snapshot
	case err != nil && !errors.Is(err, raft.ErrLogNotFound):
		return unreadable(storePath(s.dir), fmt.Errorf("entry %d: %w", head.index, err))
	}
	s.mu.Lock()
	s.memberships = nil
	s.mu.Unlock()
	if !whole {
		last = head.index
	}
	return s.DeleteRange(0, last)
}

func (h snapshotHead) meta(size int) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: 1, ID: snapshotID, Index: h.index, Term: h.term, Size: int64(size),
		Configuration: configurationOf(h.servers), ConfigurationIndex: h.since,
	}
}

func (s *store) List() ([]*raft.SnapshotMeta, error) {
	if head := s.newestSnapshot(); head.index > 0 {
		return []*raft.SnapshotMeta{head.meta(0)}, nil
	}
	return nil, nil
}

// Open answers from memory. Raft opens a snapshot right after it installs one, and were that to fail,
// as for want of a descriptor, it would go on applying from a log that the snapshot has replaced.
func (s *store) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot.meta(len(s.snapshotState)), io.NopCloser(bytes.NewReader(s.snapshotState)), nil
}

func (s *store) Create(
	_ raft.SnapshotVersion, index, term uint64, c raft.Configuration, since uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &snapshotSink{store: s, head: snapshotHead{index, term, membership{since, serversOf(c)}}}, nil
}

type snapshotSink struct {
	bytes.Buffer
	store *store
	head  snapshotHead
}

func (*snapshotSink) ID() string { return snapshotID }

func (*snapshotSink) Cancel() error { return nil }

func (k *snapshotSink) Close() error { return k.store.saveSnapshot(k.head, k.Bytes()) }
