package consensus

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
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

// snapshotDue reports whether the log has grown enough since the last snapshot, which was taken when that
// much had been applied. A large one waits for more entries, so that each pays for only a fixed part of it.
func (s *store) snapshotDue(applied, taken, every uint64) bool {
	const bytesPerRound = 2 << 20
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshotFile == nil {
		return applied >= every
	}
	rounds := max(1, uint64(s.snapshotFile.stateSize/bytesPerRound))
	return applied >= max(taken, s.snapshot.index)+rounds*every || s.snapshotFile.spoilt.Load()
}

// loadSnapshot checks the file, and keeps it open.
func (s *store) loadSnapshot() error {
	file, err := openSnapshotFile(s.fs, snapshotPath(s.dir))
	if err == nil {
		s.useSnapshot(file)
	}
	return err
}

func (s *store) useSnapshot(file *snapshotFile) {
	s.mu.Lock()
	replaced := s.snapshotFile
	s.snapshot, s.snapshotFile = file.head, file
	s.mu.Unlock()
	replaced.release()
}

func (s *store) closeSnapshot() {
	s.mu.Lock()
	file := s.snapshotFile
	s.snapshotFile = nil
	s.mu.Unlock()
	file.release()
}

func (s *store) saveSnapshot(head snapshotHead, write Snapshot) error {
	sink, err := s.newSink(head)
	if err != nil {
		return err
	}
	if err := write(sink); err != nil {
		return errors.Join(err, sink.Cancel())
	}
	return sink.Close()
}

// publish makes a complete draft the snapshot, durably. If it fails, the draft is gone.
func (s *store) publish(d *draft) error {
	var noRoom error
	err := s.write(func() error {
		err := d.file.Sync()
		if err == nil {
			err = s.fs.Rename(d.path, snapshotPath(s.dir))
		}
		if err == nil {
			return s.fs.SyncDir(filepath.Dir(d.path))
		}
		if vfs.OutOfSpace(err) {
			// The old snapshot and the log still stand, and the purge that makes room needs this member.
			noRoom, err = err, nil
		}
		return err
	})
	if err = cmp.Or(err, noRoom); err != nil {
		_ = d.discard() // it may have lost its name already
	}
	return err
}

// adopt takes a complete draft for the newest snapshot, or else discards it.
func (s *store) adopt(d *draft, layout snapshotLayout) error {
	s.snapshotWrites.Lock()
	defer s.snapshotWrites.Unlock()
	head := layout.head
	if newest := s.newestSnapshot().index; head.index < newest {
		overtaken := fmt.Errorf("the snapshot at index %d was overtaken by the one at %d", head.index, newest)
		return errors.Join(overtaken, d.discard())
	}
	if err := s.publish(d); err != nil {
		return err
	}
	before := s.servers()
	s.useSnapshot(newSnapshotFile(d.file, layout))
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

func (h snapshotHead) meta(size int64) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: 1, ID: snapshotID, Index: h.index, Term: h.term, Size: size,
		Configuration: configurationOf(h.servers), ConfigurationIndex: h.since,
	}
}

func (s *store) List() ([]*raft.SnapshotMeta, error) {
	if head := s.newestSnapshot(); head.index > 0 {
		return []*raft.SnapshotMeta{head.meta(0)}, nil
	}
	return nil, nil
}

// Open needs no descriptor. Raft opens a snapshot right after it installs one, and were that to fail,
// it would go on applying from a log that the snapshot has replaced.
func (s *store) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshotFile == nil {
		return nil, nil, errors.New("there is no snapshot")
	}
	return s.snapshot.meta(s.snapshotFile.stateSize), s.snapshotFile.read(), nil
}

func (s *store) Create(
	_ raft.SnapshotVersion, index, term uint64, c raft.Configuration, since uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return s.newSink(snapshotHead{index, term, membership{since, serversOf(c)}})
}

// snapshotSink takes the state machine's part of a snapshot.
type snapshotSink struct {
	store  *store
	draft  *draft
	layout snapshotLayout
}

func (s *store) newSink(head snapshotHead) (*snapshotSink, error) {
	d, err := s.newDraft()
	if err != nil {
		return nil, err
	}
	beginning, layout := beginSnapshot(head)
	if _, err := d.Write(beginning); err != nil {
		return nil, errors.Join(err, d.discard())
	}
	return &snapshotSink{store: s, draft: d, layout: layout}, nil
}

func (*snapshotSink) ID() string { return snapshotID }

func (k *snapshotSink) Write(p []byte) (int, error) {
	k.layout.stateSize += int64(len(p))
	k.layout.sum = crc32.Update(k.layout.sum, castagnoli, p)
	return k.draft.Write(p)
}

func (k *snapshotSink) Cancel() error { return k.draft.discard() }

func (k *snapshotSink) Close() error {
	if err := k.draft.file.WriteAll(snapshotSumAt, binary.LittleEndian.AppendUint32(nil, k.layout.sum)); err != nil {
		return errors.Join(err, k.Cancel())
	}
	return k.store.adopt(k.draft, k.layout)
}
