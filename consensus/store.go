package consensus

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The stable values. All are written when the store is made, so a missing one is damage.
const (
	termKey     = "CurrentTerm"
	voteTermKey = "LastVoteTerm"
	voteKey     = "LastVoteCand"
	snapshotKey = "SnapshotIndex" // the snapshot file is at least this new
)

// store is Raft's log, stable store and snapshot store. It adds checksums, and keeps a summary in
// memory that can be read while the disk hangs.
//
// The log has no gaps, and begins no later than just after the snapshot.
type store struct {
	fs          vfs.FS
	dir         string
	bolt        *raftboltdb.BoltStore
	term        atomic.Uint64
	leavingTerm atomic.Bool // a later term is being written
	// voteTerm waits for the candidate, which Raft stores next. Were it written first, a crash could
	// pair it with an earlier vote's candidate, who would then get this vote whatever its log.
	voteTerm []byte

	// Set before Raft starts.
	changed func()                     // the term or the configuration did
	failed  func(error)                // the store cannot be trusted any more
	wrote   func(took []time.Duration) // a write has ended; these are the times of the last few
	running atomic.Bool                // from now on only Raft's own goroutines call the store

	logWrites      sync.Mutex // keeps the summary in the order of the writes
	snapshotWrites sync.Mutex
	drafts         atomic.Uint64 // how many have been made

	mu                  sync.Mutex // never held across I/O
	snapshot            snapshotHead
	snapshotFile        *snapshotFile    // nil if there is no snapshot
	memberships         []membership     // the configuration entries in the log
	lastIndex, lastTerm uint64           // of the log
	writes              []time.Time      // when the unfinished ones began, oldest first
	took                [3]time.Duration // by the last finished ones, newest first
}

// write runs one durable write, watched by stalled. Any failure is final: after a failed sync, a
// retry can succeed without the data.
func (s *store) write(do func() error) error {
	s.mu.Lock()
	began := time.Now()
	s.writes = append(s.writes, began)
	s.mu.Unlock()

	err := do()

	s.mu.Lock()
	i := slices.Index(s.writes, began)
	s.writes = slices.Delete(s.writes, i, i+1)
	copy(s.took[1:], s.took[:])
	s.took[0] = time.Since(began)
	took := s.took
	s.mu.Unlock()
	s.wrote(took[:])
	if err != nil {
		err = fault.From(fmt.Errorf("write the Raft state in %s: %w", s.dir, err), fault.OutcomeUnknown)
		s.failed(err)
	}
	return err
}

// avoidPanic ends the calling goroutine of Raft where Raft would answer an error with a panic. The
// failure has been reported and Raft is shutting down, so the member can stop in good order.
func (s *store) avoidPanic() {
	if s.running.Load() {
		runtime.Goexit()
	}
}

func (s *store) close() error {
	s.closeSnapshot()
	return s.bolt.Close()
}

func (s *store) stalled() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.writes) == 0 {
		return 0
	}
	return time.Since(s.writes[0])
}

// servers returns the newest configuration, which must not be modified.
func (s *store) servers() raftstate.Servers {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.memberships); n > 0 && s.memberships[n-1].since > s.snapshot.index {
		return s.memberships[n-1].servers
	}
	return s.snapshot.servers
}

func (s *store) last() (index, term uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastIndex > s.snapshot.index && s.lastTerm >= s.snapshot.term {
		return s.lastIndex, s.lastTerm
	}
	return s.snapshot.index, s.snapshot.term
}

// noteEntry adds an entry at the end of the log to the summary.
func (s *store) noteEntry(entry *raft.Log) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastIndex, s.lastTerm = entry.Index, entry.Term
	if entry.Type == raft.LogConfiguration {
		s.memberships = append(s.memberships, membership{entry.Index, serversOf(raft.DecodeConfiguration(entry.Data))})
	}
}

func (s *store) FirstIndex() (uint64, error) { return s.bolt.FirstIndex() }

func (s *store) LastIndex() (uint64, error) { return s.bolt.LastIndex() }

func (s *store) readEntry(index uint64, entry *raft.Log) error {
	var stored raft.Log
	if err := s.bolt.GetLog(index, &stored); err != nil {
		return err
	}
	*entry = raft.Log{Index: index, Term: stored.Term, Type: stored.Type}
	var err error
	entry.Data, err = unseal(entryLabel(entry), stored.Data)
	return err
}

func (s *store) GetLog(index uint64, entry *raft.Log) error {
	err := s.readEntry(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		err = unreadable(storePath(s.dir), fmt.Errorf("entry %d: %w", index, err))
		s.failed(err)
		s.avoidPanic()
	}
	return err
}

func (s *store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *store) StoreLogs(entries []*raft.Log) error {
	sealed := make([]*raft.Log, len(entries))
	for i, entry := range entries {
		sealed[i] = sealEntry(entry)
	}
	s.logWrites.Lock()
	defer s.logWrites.Unlock()
	if err := s.write(func() error { return s.bolt.StoreLogs(sealed) }); err != nil {
		return err
	}
	for _, entry := range entries {
		s.noteEntry(entry)
		if entry.Type == raft.LogConfiguration {
			s.changed()
		}
	}
	return nil
}

// DeleteRange drops the entries from first to last, both included, at either end of the log.
func (s *store) DeleteRange(first, last uint64) error {
	s.logWrites.Lock()
	defer s.logWrites.Unlock()
	var newest raft.Log
	err := s.write(func() (err error) {
		if err := s.bolt.DeleteRange(first, last); err != nil {
			return err
		}
		if newest.Index, err = s.bolt.LastIndex(); err != nil || newest.Index == 0 {
			return err
		}
		return s.readEntry(newest.Index, &newest)
	})
	if err != nil {
		return err
	}
	before := s.servers()
	s.mu.Lock()
	s.lastIndex, s.lastTerm = newest.Index, newest.Term
	s.memberships = slices.DeleteFunc(s.memberships, func(m membership) bool {
		return first <= m.since && m.since <= last
	})
	s.mu.Unlock()
	if !slices.Equal(before, s.servers()) {
		s.changed()
	}
	return nil
}

func (s *store) Set(key, value []byte) error {
	err := s.write(func() error { return s.bolt.Set(key, seal(key, value)) })
	if err == nil && string(key) == voteKey && s.voteTerm != nil {
		return s.Set([]byte(voteTermKey), s.voteTerm)
	}
	return err
}

func (s *store) Get(key []byte) ([]byte, error) {
	value, err := s.bolt.Get(key)
	if err == nil {
		value, err = unseal(key, value)
	}
	if err != nil {
		err = unreadable(storePath(s.dir), fmt.Errorf("value %s: %w", key, err))
		s.failed(err)
	}
	return value, err
}

func (s *store) SetUint64(key []byte, value uint64) error {
	encoded := binary.LittleEndian.AppendUint64(nil, value)
	if string(key) == voteTermKey {
		s.voteTerm = encoded
		return nil
	}
	if string(key) != termKey {
		return s.Set(key, encoded)
	}
	if value == s.term.Load() {
		return nil
	}
	s.leavingTerm.Store(true)
	defer s.leavingTerm.Store(false)
	if err := s.Set(key, encoded); err != nil {
		s.avoidPanic()
		return err
	}
	s.term.Store(value)
	s.changed()
	return nil
}

func (s *store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, unreadable(storePath(s.dir), fmt.Errorf("value %s is not a number", key))
	}
	return binary.LittleEndian.Uint64(value), nil
}
