package cluster

import (
	"encoding/json"
	"fmt"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// machine is the stored catalog as Raft's state machine. It touches no segment: it tells the plane,
// which brings the files into line afterwards.
type machine struct {
	store       *store.Store
	plane       *plane.Plane
	credentials *access.Credentials
	applied     *wait.Broadcast
	life        *wait.Life
	log         zerolog.Logger
}

func (m *machine) Apply(index catalog.Index, _ raftstate.Term, command []byte) ([]byte, error) {
	mutation, err := catalog.DecodeMutation(command)
	if err != nil {
		// Skipping the entry would leave this catalog different from the others for good.
		m.life.End(fmt.Errorf("catalog entry %d: %w", index, err))
	}
	if m.life.Ended() {
		return nil, peer.ErrStoppingUncertain
	}
	outcome, err := m.store.Apply(index, mutation)
	m.changed()
	if err != nil {
		return nil, err
	}
	// A repeated request has the outcome of an earlier entry. In format 1 the leader logs the change.
	if outcome.Index == index && m.store.Applied().Format() >= catalog.Format2 {
		epoch.LogChange(m.log, mutation, outcome)
	}
	return json.Marshal(outcome)
}

func (m *machine) Snapshot() ([]byte, error) {
	if m.life.Ended() {
		return nil, peer.ErrStoppingUncertain // entries may have been left unapplied
	}
	return m.store.Applied().Encode(), nil
}

func (m *machine) Restore(snapshot []byte) error {
	restored, err := catalog.Decode(snapshot)
	if err != nil {
		return err
	}
	defer m.changed()
	return m.store.Restore(restored)
}

func (m *machine) changed() {
	m.credentials.FollowCatalog(m.store.Applied())
	m.plane.CatalogChanged()
	m.applied.Notify()
}
