package membership

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// RaiseFormatAtOnce runs before an epoch serves anything, so that no request is served in an old
// format needlessly. It must not hold up a failover, so it is patient only in a cluster with no data.
func (m *Membership) RaiseFormatAtOnce(e *epoch.Epoch) {
	if !m.formatCouldRise() {
		return
	}
	patience := 50 * time.Millisecond
	if m.Store.Applied().LastRecording == 0 {
		patience = peer.Timeout
	}
	m.tryToRaiseFormat(e, patience)
}

// KeepRaisingFormat is a leader's duty. It raises the cluster's format as soon as every member agrees
// to a newer one.
func (m *Membership) KeepRaisingFormat(e *epoch.Epoch) {
	for m.formatCouldRise() && wait.Tick(e.Context(), 250*time.Millisecond) {
		m.tryToRaiseFormat(e, peer.Timeout)
		c := m.Store.Applied()
		if c.Format() > catalog.Format1 && slices.ContainsFunc(slices.Collect(c.Recordings.Active()), c.Running) {
			// Spans that start in the new format have ids that no other history can repeat.
			e.End("the cluster's format was raised")
		}
	}
}

func (m *Membership) formatCouldRise() bool { return m.Store.Applied().Format() < m.Self.MaxFormat }

func (m *Membership) tryToRaiseFormat(e *epoch.Epoch, patience time.Duration) {
	asking, cancel := context.WithTimeout(e.Context(), patience)
	defer cancel()
	seats := m.Raft.Servers()
	agreed := m.Self.MaxFormat
	for _, other := range seats.Without(m.Self.ID()) {
		// The cluster is not named, since a founder may not have taken its seat yet.
		target := transport.Target{Address: other.Address, Identity: transport.Identity{Member: other.ID}}
		hello, err := m.Self.Greet(asking, target)
		if err != nil {
			return
		}
		agreed = min(agreed, hello.MaxFormat)
	}

	if !m.deciding.Take(e.Context()) {
		return
	}
	defer m.deciding.Release()
	everyoneAsked := slices.Equal(seats, m.Raft.Servers())
	if !everyoneAsked || agreed <= m.Store.Applied().Format() {
		return
	}
	if err := e.Commit(e.Context(), catalog.Mutation{RaiseFormat: agreed, SpanJump: m.IDs.SpanJump()}); err != nil {
		m.Log.Debug().Err(err).Msg("could not raise the cluster's format")
	}
}
