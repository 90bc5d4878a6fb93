package membership

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// recountEvery is how old a backup of a running member must be for the cluster to notice its return.
const recountEvery = time.Minute

// KeepCatalogInformed tells the leader what the catalog should know and only this member does: that it
// has started, which certificate it has, and any loss that it has found. It runs until the member stops.
func (m *Membership) KeepCatalogInformed() {
	life := m.Self.Life
	counted := time.Now()
	for !life.Ended() {
		changed := m.Plane.Changed.Next()
		c := m.Plane.Reconciled()
		hasRoom := c != nil && c.Format() >= catalog.Format2 // format 1 has no place for any of this
		if hasRoom {
			if err := m.inform(c); err != nil {
				wait.Sleep(life.Context(), 100*time.Millisecond)
				continue
			}
			if time.Since(counted) >= recountEvery {
				counted = time.Now()
				if err := m.Seat.Lineage().CountStart(); err != nil {
					life.End(err)
				}
				continue
			}
		}
		select {
		case <-changed:
		case <-time.After(grid.Until(time.Second)):
		case <-life.Context().Done():
		}
	}
}

func (m *Membership) inform(c *catalog.Catalog) error {
	onRecord := c.Members[m.Self.ID()]
	if !m.Seat.CheckKnownStart(onRecord.Start) {
		return peer.ErrStopping
	}
	ctx, cancel := context.WithTimeout(m.Self.Life.Context(), 2*peer.Timeout)
	defer cancel()

	own := catalog.Enrolment{Member: m.Self.ID(), Key: m.Credentials.OwnKey()}
	if starts := m.Seat.Lineage().Starts(); len(starts) > 0 {
		own.Start = starts[len(starts)-1]
	}
	if own != onRecord {
		if err := tell(ctx, m, m.Calls.Enrol, own); err != nil {
			return err
		}
	}
	for _, loss := range m.Plane.Losses() {
		if err := tell(ctx, m, m.Calls.Loss, loss); err != nil {
			return err
		}
	}
	return nil
}

// tell returns once the leader's catalog entry for the news has been applied here.
func tell[News any](ctx context.Context, m *Membership, call *peer.Call[News, catalog.Index], news News) error {
	index, err := epoch.AskLeader(ctx, m.Leadership, call, news)
	if err != nil {
		return err
	}
	_, err = m.Plane.Await(ctx, index)
	return err
}

// ReportLostEntries is the last word of a member that has stopped because the cluster went on without
// catalog entries that it has applied. Otherwise the loss would be known to it alone.
func (m *Membership) ReportLostEntries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	found := api.FoundLoss{Loss: catalog.Loss{Member: m.Self.ID()}}
	for wait.Sleep(ctx, 50*time.Millisecond) {
		for _, other := range m.Raft.Servers().Without(m.Self.ID()) {
			asking, cancel := context.WithTimeout(ctx, peer.Timeout)
			_, err := m.Calls.Loss.Ask(asking, other, found)
			cancel()
			if err == nil {
				return
			}
		}
	}
	m.Log.Error().Msg("could not tell the leader of the loss; the next start tries again")
}

// AnswerEnrol puts a member's start and certificate on record, and returns the catalog entry.
func (m *Membership) AnswerEnrol(ctx context.Context, e *epoch.Epoch, own catalog.Enrolment) (catalog.Index, error) {
	if !m.Raft.Servers().Has(own.Member) {
		return 0, fault.New(fault.Unavailable, "%s has no seat", own.Member.Name())
	}
	outcome, err := e.Propose(ctx, catalog.Mutation{Caller: own.Member.Name(), Enrol: &own})
	return outcome.Index, err
}

// AnswerLoss puts a loss that a member has found on record, and returns the catalog entry.
func (m *Membership) AnswerLoss(ctx context.Context, e *epoch.Epoch, found api.FoundLoss) (catalog.Index, error) {
	mutation := catalog.Mutation{Caller: found.Member.Name(), Recording: found.Recording, NoteLoss: &found.Loss}
	outcome, err := e.Propose(ctx, mutation)
	return outcome.Index, err
}
