package cluster

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// recountEvery is how old a backup of a running member must be for the cluster to notice its return.
const recountEvery = time.Minute

// keepCatalogInformed tells the leader what the catalog should know and only this member does: that it
// has started, which certificate it has, and any loss that it has found. Format 1 has no room for those.
func (m *member) keepCatalogInformed() {
	for counted := time.Now(); m.ctx.Err() == nil; {
		changed, wait := m.plane.Changed.Next(), time.Second
		switch c := m.plane.Reconciled(); {
		case c == nil || c.Format() < catalog.Format2:
		case m.inform(c) != nil:
			changed, wait = nil, 100*time.Millisecond
		case time.Since(counted) >= recountEvery:
			counted, wait = time.Now(), 0
			if err := m.lineage.CountStart(); err != nil {
				m.fail(err)
			}
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-m.ctx.Done():
		}
	}
}

func (m *member) inform(c *catalog.Catalog) error {
	if !m.checkKnownStart(c.Members[m.id()].Start) {
		return errStopping
	}
	ctx, cancel := context.WithTimeout(m.ctx, 2*peerTimeout)
	defer cancel()
	own := catalog.Enrolment{Member: m.id(), Key: m.credentials.ownKey()}
	if starts := m.lineage.Starts(); len(starts) > 0 {
		own.Start = starts[len(starts)-1]
	}
	if c.Members[m.id()] != own {
		if err := tell(ctx, m, api.EnrolPath, own); err != nil {
			return err
		}
	}
	for _, loss := range m.plane.Losses() {
		if err := tell(ctx, m, api.LossPath, loss); err != nil {
			return err
		}
	}
	return nil
}

// tell returns once the leader's catalog entry for the news has been applied here.
func tell[News catalog.Enrolment | api.FoundLoss](ctx context.Context, m *member, path string, news News) error {
	index, err := askLeader[catalog.Index](ctx, m, path, news)
	if err == nil {
		_, err = m.plane.Await(ctx, index)
	}
	return err
}

// reportLostEntries is a stopped member's last word, so that the loss is not known to it alone.
// A loss in no recording stands for entries of the catalog, and whatever was recorded under them.
func (m *member) reportLostEntries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	found := api.FoundLoss{Loss: catalog.Loss{Member: m.id()}}
	others := slices.DeleteFunc(m.raft.Servers(), func(s raftstate.Server) bool { return s.ID == m.id() })
	for wait.Sleep(ctx, 50*time.Millisecond) {
		for _, s := range others {
			callCtx, cancel := context.WithTimeout(ctx, peerTimeout)
			_, err := transport.Call[catalog.Index](callCtx, m.dialer, m.target(s), http.MethodPost, api.LossPath, found)
			cancel()
			if err == nil {
				return
			}
		}
	}
	m.log.Error().Msg("could not tell the leader of the loss; the next start tries again")
}

func (e *epoch) enrol(r *http.Request, request catalog.Enrolment) (catalog.Index, error) {
	if _, seated := e.server(request.Member); !seated {
		return 0, fault.New(fault.Unavailable, "%s has no seat", request.Member.Name())
	}
	outcome, err := e.propose(r.Context(), catalog.Mutation{Caller: request.Member.Name(), Enrol: &request})
	return outcome.Index, err
}

func (e *epoch) noteLoss(r *http.Request, found api.FoundLoss) (catalog.Index, error) {
	outcome, err := e.propose(r.Context(), catalog.Mutation{Caller: found.Member.Name(), Recording: found.Recording, NoteLoss: &found.Loss})
	return outcome.Index, err
}
