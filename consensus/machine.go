package consensus

import (
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// StateMachine is what Raft replicates. Its methods are called one at a time.
type StateMachine interface {
	// Apply is called for every command in order, and for old ones again after a restart: the state
	// machine skips those itself. An error is a refusal, and is handed to the proposer.
	Apply(index catalog.Index, term raftstate.Term, command []byte) (result []byte, err error)
	// Snapshot returns the whole state, which may reflect a later index than Raft has applied.
	Snapshot() ([]byte, error)
	// Restore replaces the whole state, unless the snapshot is older than it. An error stops the node.
	Restore(snapshot []byte) error
}

type machineAdapter struct {
	machine StateMachine
	failed  func(error)
}

type outcome struct {
	result []byte
	err    error
}

func (m machineAdapter) Apply(entry *raft.Log) any {
	result, err := m.machine.Apply(catalog.Index(entry.Index), raftstate.Term(entry.Term), entry.Data)
	return outcome{result, err}
}

// StoreConfiguration only has to exist: without it, Raft cannot snapshot after a membership change.
func (machineAdapter) StoreConfiguration(uint64, raft.Configuration) {}

func (m machineAdapter) Snapshot() (raft.FSMSnapshot, error) {
	state, err := m.machine.Snapshot()
	return machineState(state), err
}

// Restore cannot fail and carry on, because the snapshot has already replaced the log.
func (m machineAdapter) Restore(source io.ReadCloser) error {
	state, err := io.ReadAll(source)
	if err == nil {
		err = m.machine.Restore(state)
	}
	if err != nil {
		m.failed(fmt.Errorf("restore the leader's snapshot: %w", err))
	}
	return err
}

type machineState []byte

func (s machineState) Persist(sink raft.SnapshotSink) error {
	_, err := sink.Write(s)
	return err
}

func (machineState) Release() {}
