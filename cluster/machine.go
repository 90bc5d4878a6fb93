package cluster

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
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

func (m *machine) Apply(commands []consensus.Command) []consensus.Result {
	entries := m.decode(commands)
	if m.life.Ended() {
		return slices.Repeat([]consensus.Result{{Err: peer.ErrStoppingUncertain}}, len(commands))
	}
	effects, err := m.store.ApplyAll(entries)
	m.changed()
	if err != nil {
		return slices.Repeat([]consensus.Result{{Err: err}}, len(commands))
	}
	results := make([]consensus.Result, len(commands))
	for i, effect := range effects {
		if effect.Refusal != nil {
			results[i].Err = effect.Refusal
			continue
		}
		// A repeated request has the outcome of an earlier entry. In format 1 the leader logs the change.
		if !effect.Repeated && effect.Format >= catalog.Format2 {
			epoch.LogChange(m.log, entries[i].Mutation, effect.Outcome)
		}
		results[i].Data, results[i].Err = json.Marshal(effect.Outcome)
	}
	return results
}

// decode ends the member's life if it cannot read a command. Skipping that would leave this catalog
// different from the others for good.
func (m *machine) decode(commands []consensus.Command) []store.Entry {
	entries := make([]store.Entry, len(commands))
	for i, command := range commands {
		mutation, err := catalog.DecodeMutation(command.Data)
		if err != nil {
			m.life.End(fmt.Errorf("catalog entry %d: %w", command.Index, err))
			return nil
		}
		entries[i] = store.Entry{Index: command.Index, Mutation: mutation}
	}
	return entries
}

func (m *machine) Snapshot() (consensus.Snapshot, error) {
	if m.life.Ended() {
		return nil, peer.ErrStoppingUncertain // entries may have been left unapplied
	}
	return m.store.Applied().WriteSnapshot, nil
}

func (m *machine) Restore(snapshot io.Reader) error {
	restored, err := catalog.ReadSnapshot(snapshot, m.store.Applied())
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
