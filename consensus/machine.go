package consensus

import (
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// StateMachine is what Raft replicates. Its methods are called one at a time.
type StateMachine interface {
	// Apply is given every command in order, as many at a time as were committed together, and returns a result
	// for each. After a restart it is given old ones again, which it must skip by itself.
	Apply(commands []Command) []Result
	// Snapshot returns the whole state, which may reflect a later index than Raft has applied.
	Snapshot() (Snapshot, error)
	// Restore replaces the whole state, unless the snapshot is older than it. An error stops the node.
	Restore(snapshot io.Reader) error
}

// Command is a committed entry of the log.
type Command struct {
	Index catalog.Index
	Data  []byte
}

// Result is handed to whoever proposed a command. An error is a refusal.
type Result struct {
	Data []byte
	Err  error
}

// Snapshot writes a state machine's state of one moment. It runs while later commands are applied.
type Snapshot func(to io.Writer) error

type machineAdapter struct {
	machine StateMachine
	applied func() // commands were
	failed  func(error)
}

func (m machineAdapter) Apply(entry *raft.Log) any { return m.ApplyBatch([]*raft.Log{entry})[0] }

// ApplyBatch is also given the entries that change the membership, which get no result.
func (m machineAdapter) ApplyBatch(entries []*raft.Log) []any {
	responses := make([]any, len(entries))
	var commands []Command
	var places []int
	for at, entry := range entries {
		if entry.Type == raft.LogCommand {
			commands = append(commands, Command{catalog.Index(entry.Index), entry.Data})
			places = append(places, at)
		}
	}
	if len(commands) == 0 {
		return responses
	}
	for i, result := range m.machine.Apply(commands) {
		responses[places[i]] = result
	}
	m.applied()
	return responses
}

func (m machineAdapter) Snapshot() (raft.FSMSnapshot, error) {
	write, err := m.machine.Snapshot()
	return machineState(write), err
}

// Restore cannot fail and carry on, because the snapshot has already replaced the log.
func (m machineAdapter) Restore(source io.ReadCloser) error {
	err := m.machine.Restore(source)
	if err != nil {
		m.failed(fmt.Errorf("restore the leader's snapshot: %w", err))
	}
	return err
}

type machineState Snapshot

func (write machineState) Persist(sink raft.SnapshotSink) error { return write(sink) }

func (machineState) Release() {}
