package mirror

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/replay"
)

// copier is the only writer of a recording that is being replicated into, and of the days that follow it.
type copier struct {
	mirror *Mirror
	epoch  *epoch.Epoch
	id     catalog.RecordingID // the day being written
	tag    batch.Tag
	terms  catalog.Replication
	lease  sourceLease
	// setback is why the last attempt failed, until another has got further.
	setback atomic.Pointer[string]
}

// copyRecording is the job of a replication.
func (m *Mirror) copyRecording(ctx context.Context, e *epoch.Epoch, r *catalog.Recording) {
	k := &copier{mirror: m, epoch: e, id: r.ID, tag: r.Tag, terms: *r.Replication}
	k.lease.name = m.leaseName(r.ChainID())
	if r.Rolled() { // a day that was asked for by its id, beside whatever is copied into the newest
		k.lease.name = fmt.Sprintf("%s-%d", k.lease.name, r.ID)
	}
	k.run(ctx)
	m.dropView(k.terms.ID)
	k.endLease()
}

func (k *copier) see(update func(*api.SourceView)) { k.mirror.updateView(k.terms.ID, update) }

// run makes one attempt after another, until the replication is over or ctx ends.
func (k *copier) run(ctx context.Context) {
	log := k.mirror.Log.With().Uint64("recording", uint64(k.id)).Str("source", string(k.terms.Cluster)).Logger()
	attempt := func() error {
		err := k.attempt(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			return k.finish(ctx, catalog.ReplicationNote{End: catalog.ReplicationSynced})
		case hopeless(err):
			log.Error().Err(err).Msg("the replication has failed")
			problem := fmt.Sprintf("%.1000s", err)
			return k.finish(ctx, catalog.ReplicationNote{End: catalog.ReplicationFailed, Problem: problem})
		}
		return err
	}
	keepTrying(ctx, log, "the replication is held up", attempt, func(err error) {
		k.setback.Store(new(err.Error()))
		k.see(func(v *api.SourceView) {
			v.Live = false
			v.Problem = err.Error()
		})
	})
}

// finish ends the replication, and stops the copy if it is active.
func (k *copier) finish(ctx context.Context, note catalog.ReplicationNote) error {
	r, err := k.epoch.Usable(ctx, k.id)
	if err != nil {
		return err
	}
	if r.Stopped {
		return k.note(ctx, note)
	}
	return k.epoch.StopWithNote(k.mutationFor(note))
}

func (k *copier) note(ctx context.Context, note catalog.ReplicationNote) error {
	return k.epoch.Commit(ctx, k.mutationFor(note))
}

func (k *copier) mutationFor(note catalog.ReplicationNote) catalog.Mutation {
	note.ID = k.terms.ID
	return catalog.Mutation{Recording: k.id, Note: &note}
}

// attempt returns nil once the copy has all that was asked for.
func (k *copier) attempt(ctx context.Context) error {
	var s *source
	defer func() {
		if s != nil {
			s.close()
		}
	}()
	dialOnce := func() (_ *source, err error) {
		if s == nil {
			s, err = k.dial(ctx)
		}
		return s, err
	}
	// The end of a day's replay is followed at once by its roll, so that a long chain is copied without pauses.
	for askedAgain := false; ; {
		err := k.copyDay(ctx, dialOnce)
		switch {
		case errors.Is(err, errNextDay):
			askedAgain = false
		case errors.Is(err, errAskAgain) && !askedAgain:
			askedAgain = true
		default:
			return err
		}
	}
}

// copyDay is attempt as far as the present day goes. It returns errNextDay if there is another.
func (k *copier) copyDay(ctx context.Context, dial func() (*source, error)) error {
	if err := k.enterNewestDay(ctx); err != nil {
		return err
	}
	ours, view, err := k.epoch.Whole(ctx, k.id)
	if err != nil {
		return err
	}
	defer ours.Release()
	end := ours.Log().End()
	if end >= k.terms.Until && !k.terms.OwesDays() {
		return k.finishAeron(ctx, ours)
	}
	s, err := dial()
	if err != nil {
		return err
	}
	theirs, err := k.describeSource(ctx, s, end)
	if err != nil {
		return err
	}
	if err := k.takeLease(ctx, s, theirs.Recording, view.Commit); err != nil {
		return err
	}
	cursor, err := s.cursorAfter(ctx, k.epoch, theirs.Recording, view.Recording, end)
	if err != nil {
		return err
	}
	released := &releases{copier: k, source: s, replica: ours}
	if err := released.takeOver(ctx, theirs.Recording); err != nil {
		return err
	}

	if err := k.followAeron(ctx, theirs.Recording, ours); err != nil {
		return err
	}

	hasRolled := theirs.Next != 0
	rollIsDue := hasRolled && theirs.End <= end && k.terms.GoesOnAtRoll()
	nothingMore := theirs.State == model.RecordingStopped && theirs.End == end && !rollIsDue
	switch {
	case nothingMore && !k.terms.Follow:
		return historyChanged("it was cut back to position %d before all up to %d was copied", end, k.terms.Until)
	case nothingMore && (hasRolled || !k.terms.ThroughStops):
		return k.finishAeron(ctx, ours)
	}
	if view.Recording.Stopped {
		next := epoch.Successor{Replication: k.terms.ID}
		if err := k.epoch.Extend(ctx, view.Recording, catalog.Mutation{Recording: k.id}, next); err != nil {
			return err
		}
	}
	if rollIsDue {
		return k.rollWithSource(ctx, theirs)
	}
	err = k.replay(ctx, s, theirs.Recording, ours, cursor, released)
	if gone := errors.Is(err, fault.NotFound) || errors.Is(err, fault.Purged); gone && k.terms.GoesOnAtRoll() {
		return errAskAgain // retention may have taken the day as soon as it was copied, which is no loss
	}
	return err
}

func (k *copier) dial(ctx context.Context) (*source, error) {
	s, err := k.mirror.dialPartner(ctx, catalog.Partner{Cluster: k.terms.Cluster, Addresses: k.terms.Addresses})
	if err != nil {
		return nil, err
	}
	k.terms.Addresses = s.addresses
	return s, nil
}

// replay copies from a cursor at the copy's end, until the source's replay ends or something fails.
func (k *copier) replay(
	ctx context.Context, s *source, theirs model.Recording, ours *plane.Replica, from catalog.Cursor,
	released *releases,
) error {
	options := client.ReplayOptions{From: &from, Follow: true, ThroughStops: k.terms.ThroughStops, OneDay: true}
	if k.terms.Until != catalog.Unbounded {
		options.Length = new(uint64(k.terms.Until - from.Position))
	}
	reader, err := s.client.Replay(ctx, theirs.ID, options)
	if err != nil {
		return explain(err, k.id)
	}
	defer reader.Close()

	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { k.watchSource(ctx, s, ours) })

	if theirs.End == from.Position {
		k.forgetProblem()
		if err := k.noteLive(ctx, from.Position); err != nil {
			return err
		}
	}
	isNewestDay := theirs.Next == 0
	return k.copyFrom(ctx, reader, newIntake(k, ours, theirs, released), isNewestDay)
}

// forgetProblem waits for proof that the source can be read. A replay also opens if its next message is damaged.
func (k *copier) forgetProblem() {
	k.setback.Store(nil)
	k.see(func(v *api.SourceView) { v.Problem = "" })
}

func (k *copier) copyFrom(ctx context.Context, reader *client.Reader, in *intake, isNewestDay bool) error {
	for first := true; ; first = false {
		if err := in.take(ctx, reader); err != nil {
			return err
		}
		if first {
			k.forgetProblem()
		}
		if reader.Buffered() {
			continue
		}
		if err := in.flush(ctx); err != nil {
			return err
		}
		if reader.State() != replay.Live || !isNewestDay {
			k.see(func(v *api.SourceView) { v.Live = false })
			continue
		}
		if err := k.noteLive(ctx, reader.Cursor().Position); err != nil {
			return err
		}
	}
}

// noteLive shows that the copy has merged with the source's live stream. The first time, that is an event.
func (k *copier) noteLive(ctx context.Context, at batch.Position) error {
	if !k.terms.Follow {
		return nil
	}
	k.see(func(v *api.SourceView) { v.Live = true })
	if k.terms.WasLive {
		return nil
	}
	if err := k.note(ctx, catalog.ReplicationNote{LiveAt: &at}); err != nil {
		return err
	}
	k.terms.WasLive = true
	return nil
}
