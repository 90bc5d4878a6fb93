package cluster

import (
	"encoding/json"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// machine is the stored catalog as Raft's state machine. It touches no segment: the plane reconciles
// the files afterwards.
type machine struct{ *member }

func (m machine) Apply(index catalog.Index, _ raftstate.Term, command []byte) ([]byte, error) {
	mutation, err := catalog.DecodeMutation(command)
	if err != nil {
		// Skipping the entry would leave this catalog different from the others for good.
		m.fail(fmt.Errorf("catalog entry %d: %w", index, err))
	}
	if m.ctx.Err() != nil {
		return nil, errStoppingUncertain
	}
	outcome, err := m.store.Apply(index, mutation)
	m.changed()
	if err != nil {
		return nil, err
	}
	// In format 1 only the leader knows the caller, and logs the change itself.
	if outcome.Index == index && m.store.Applied().Format() >= catalog.Format2 {
		logChange(m.log, mutation, outcome)
	}
	return json.Marshal(outcome)
}

func (m machine) Snapshot() ([]byte, error) {
	if m.ctx.Err() != nil {
		return nil, errStoppingUncertain // entries may have been left unapplied
	}
	return m.store.Applied().Encode(), nil
}

func (m machine) Restore(snapshot []byte) error {
	restored, err := catalog.Decode(snapshot)
	if err != nil {
		return err
	}
	defer m.changed()
	return m.store.Restore(restored)
}

func (m machine) changed() {
	m.credentials.followCatalog(m.store.Applied())
	m.plane.CatalogChanged()
	m.applied.Notify()
}
