package backup

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// patience is how long a request that is not in turns waits for a backup that gets no further.
const patience = 30 * time.Second

// BackUp returns once all that was committed before the call is in the store, under a manifest. A request in turns
// may be answered before that, with a ticket for the next turn.
func (k *Keeper) BackUp(ctx context.Context, e *epoch.Epoch, request api.BackUp) (api.BackedUp, error) {
	l, err := k.leaderOf(ctx, e)
	if err != nil {
		return api.BackedUp{}, err
	}
	ticket := request.Ticket
	if ticket.Epoch != e.Number || !l.board.hasIssued(ticket.Number) {
		ticket = api.BackupTicket{Epoch: e.Number, Number: l.board.request()}
	}
	for began := time.Now(); ; {
		waiting, cancel := context.WithTimeout(ctx, turn)
		unserved := l.board.changed.Await(waiting, func() bool { return l.board.hasServed(ticket.Number) })
		cancel()
		status := rules.DescribeBackup(k.Store.Applied().ColdStore, k.Report(), k.Clock.Now())
		if unserved == nil {
			return api.BackedUp{Backup: status.Backup}, nil
		}
		pending := l.board.pending()
		pending.Ticket = ticket
		if pending.Failure != "" {
			l.board.request() // someone waits, so the next try should not
		}
		switch {
		case ctx.Err() != nil, e.Ended():
			return api.BackedUp{}, epoch.ErrEnded
		case request.InTurns:
			return api.BackedUp{Backup: status.Backup, Pending: pending}, nil
		case min(pending.Stalled, time.Since(began)) > patience:
			return api.BackedUp{}, pending.ErrStalled(patience)
		}
	}
}

// leaderOf returns this member's work in an epoch, whose duties may be just starting.
func (k *Keeper) leaderOf(ctx context.Context, e *epoch.Epoch) (*leader, error) {
	if k.Bucket == nil {
		return nil, k.errNoStore()
	}
	if _, err := (catalog.Mutation{Cold: &catalog.ColdChange{}}).Within(k.Store.Applied().Format()); err != nil {
		return nil, err
	}
	for !e.Ended() {
		if l := k.leading.Load(); l != nil && l.epoch == e {
			return l, nil
		}
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			break
		}
	}
	return nil, epoch.ErrEnded
}

// Forget commits a mutation that makes the cluster forget its store. A leader that has one then begins anew with that.
func (k *Keeper) Forget(ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation) error {
	mutation.Cold = &catalog.ColdChange{Forget: true}
	if err := e.Commit(ctx, mutation); err != nil {
		return err
	}
	if l := k.leading.Load(); l != nil {
		l.board.update(func() { l.board.covers, l.board.collection = 0, api.Collection{} })
		l.board.request()
	}
	return nil
}
