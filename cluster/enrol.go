package cluster

import (
	"context"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// keepCatalogInformed tells the leader what the catalog should know and only this member does: that it
// has started, which certificate it has, and any loss that it has found. Format 1 has no room for those.
func (m *member) keepCatalogInformed() {
	for m.ctx.Err() == nil {
		changed, wait := m.plane.Changed.Next(), time.Second
		if c := m.plane.Catalog(); c != nil && c.Format() >= catalog.Format2 && m.inform(c) != nil {
			changed, wait = nil, 100*time.Millisecond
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
func tell[News catalog.Enrolment | ledger.FoundLoss](ctx context.Context, m *member, path string, news News) error {
	index, err := askLeader[catalog.Index](ctx, m, path, news)
	if err == nil {
		_, err = m.plane.Await(ctx, index)
	}
	return err
}

func (e *epoch) enrol(r *http.Request, request catalog.Enrolment) (catalog.Index, error) {
	if _, seated := e.server(request.Member); !seated {
		return 0, fault.New(fault.Unavailable, "%s has no seat", request.Member.Name())
	}
	outcome, err := e.propose(r.Context(), catalog.Mutation{Caller: request.Member.Name(), Enrol: &request})
	return outcome.Index, err
}

func (e *epoch) noteLoss(r *http.Request, found ledger.FoundLoss) (catalog.Index, error) {
	outcome, err := e.propose(r.Context(), catalog.Mutation{Caller: found.Member.Name(), Recording: found.Recording, NoteLoss: &found.Loss})
	return outcome.Index, err
}
