package mirror

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// A chain is copied a day at a time, each as any recording is. This file finds the source's days, and rolls the copy.

// sourceDay is one day of the source, with the limits, leases and released names that only its newest day has.
type sourceDay struct {
	model.Recording
	chainEnd batch.Position
}

func dayOf(day, newest model.Recording) sourceDay {
	day.Retention = newest.Retention
	day.Leases = newest.Leases
	day.ReleasedNames = newest.ReleasedNames
	return sourceDay{Recording: day, chainEnd: newest.End}
}

// describeDay describes the day that a copy which has got to end is being made of.
func (s *source) describeDay(ctx context.Context, terms catalog.Source, end batch.Position) (sourceDay, error) {
	day, err := s.client.Describe(ctx, terms.Recording)
	expired := errors.Is(err, fault.NotFound) && terms.GoesOnAtRoll()
	if err != nil && !expired {
		return sourceDay{}, fromSource(err)
	}
	if !expired && day.Next == 0 {
		return dayOf(day, day), nil
	}
	chain := terms.ChainID()
	if !expired {
		chain = day.ChainID()
	}
	newest, err := s.client.NewestDay(ctx, chain)
	if err != nil {
		return sourceDay{}, fromSource(err)
	}
	if expired {
		// A lease lets a day go as soon as it is copied. If more has gone, reading on from end finds that out.
		oldest, err := s.oldestDay(ctx, newest)
		if err != nil {
			return sourceDay{}, err
		}
		day = model.Recording{
			ID: terms.Recording, Chain: chain, Next: oldest.ID, State: model.RecordingStopped, Start: end, End: end,
		}
	}
	return dayOf(day, newest), nil
}

// oldestDay returns the first day that a chain still has.
func (s *source) oldestDay(ctx context.Context, newest model.Recording) (model.Recording, error) {
	if newest.Previous == 0 {
		return newest, nil
	}
	for {
		day, err := s.dayAt(ctx, newest, nil)
		for err == nil && day.Previous != 0 { // those before the first message are empty
			day, err = s.client.Describe(ctx, day.Previous)
		}
		overtaken := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Purged)
		if !overtaken {
			return day, fromSource(err)
		}
		// Retention has removed a day meanwhile, unless the whole chain is gone.
		if _, err := s.client.NewestDay(ctx, newest.ChainID()); err != nil {
			return day, fromSource(err)
		}
	}
}

// dayAt returns the day of a chain that holds the message at a cursor, or else its first message.
func (s *source) dayAt(ctx context.Context, newest model.Recording, at *catalog.Cursor) (model.Recording, error) {
	id, _, err := s.client.DayAt(ctx, newest.ChainID(), at)
	if err != nil {
		return model.Recording{}, err
	}
	return s.client.Describe(ctx, id)
}

// dayToGoOnFrom returns the day of a chain that a recording, which may be no copy of it yet, goes on in.
func (s *source) dayToGoOnFrom(
	ctx context.Context, newest model.Recording, ours *catalog.Recording,
) (catalog.RecordingID, error) {
	switch {
	case ours.IsCopyOfChain(s.cluster, newest.ChainID()):
		return ours.Replication.Recording, nil
	case ours.Replicating() && ours.Replication.Cluster == s.cluster:
		// It may be a copy of one of the chain's days, which was asked for by its id.
		day, err := s.client.Describe(ctx, ours.Replication.Recording)
		if err == nil && day.ChainID() == newest.ChainID() {
			return day.ID, nil
		}
		return newest.ID, nil
	case newest.Previous == 0 || !ours.Stopped:
		return newest.ID, nil
	}
	// The day of its last message comes first, so that it also rolls if the source did just after that.
	day, err := s.dayAt(ctx, newest, &catalog.Cursor{Position: max(ours.Stop, ours.Start+1) - 1})
	if errors.Is(err, fault.Purged) {
		day, err = s.dayAt(ctx, newest, &catalog.Cursor{Position: ours.Stop})
	}
	if err != nil {
		return 0, explain(err, ours.ID)
	}
	return day.ID, nil
}

// rollWithSource ends the copy's day where the source's ended, and moves the replication to the next day of both.
func (k *copier) rollWithSource(ctx context.Context, theirs sourceDay) error {
	mutation := catalog.Mutation{
		Recording: k.id,
		Roll:      &catalog.Roll{Source: &catalog.SourceDay{Recording: theirs.Next, Chain: theirs.ChainID()}},
	}
	// A roll that the catalog refused would cost the epoch, since the day is sealed by then.
	if _, err := mutation.Within(k.mirror.Store.Applied().Format()); err != nil {
		return fault.New(fault.Unavailable, "the source has rolled, and %v", err)
	}
	r, err := k.epoch.Usable(ctx, k.id)
	if err != nil {
		return err
	}
	if err := r.CheckCanRollWithSource(); err != nil {
		return err
	}
	if _, err := k.epoch.Roll(ctx, r, mutation); err != nil {
		return err
	}
	return errNextDay
}

// enterNewestDay takes the copier to the day that its replication has moved to, if it has.
func (k *copier) enterNewestDay(ctx context.Context) error {
	newest, err := k.epoch.NewestDay(ctx, k.id, k.tag)
	if err != nil {
		return err
	}
	if moved := newest.Replication; moved != nil && moved.ID == k.terms.ID {
		k.id = newest.ID
		k.terms.Recording = moved.Recording
		k.terms.Chain = moved.Chain
	}
	return nil
}
