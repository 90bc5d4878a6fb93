package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/replay"
)

const (
	sourceAskedEvery = 500 * time.Millisecond
	sourceSilence    = 1500 * time.Millisecond
	maxCopierPause   = time.Second
)

// runReplications keeps one copier going for each running replication in the catalog. That is all
// it takes for them to resume after a restart or a failover.
func (e *epoch) runReplications() {
	running := map[catalog.RecordingID]*copier{}
	var copiers sync.WaitGroup
	defer copiers.Wait()
	for e.ctx.Err() == nil {
		changed, c := e.plane.Changed.Next(), e.plane.Reconciled()
		for id, k := range running {
			if r, err := c.Recording(id); err != nil || !r.Replicating() || r.Replication.ID != k.terms.ID {
				k.cancel()
				<-k.done
				delete(running, id)
			}
		}
		for _, r := range c.Recordings {
			if r.Replicating() && running[r.ID] == nil {
				ctx, cancel := context.WithCancel(e.ctx)
				k := &copier{epoch: e, id: r.ID, terms: *r.Replication, cancel: cancel, done: make(chan struct{})}
				running[r.ID] = k
				copiers.Go(func() { k.run(ctx) })
			}
		}
		select {
		case <-changed:
		case <-e.ctx.Done():
		}
	}
}

// copier is the only writer of a recording that is being replicated into.
type copier struct {
	*epoch
	id     catalog.RecordingID
	terms  catalog.Replication
	lease  sourceLease
	cancel context.CancelFunc
	done   chan struct{}
}

func (k *copier) see(change func(*sourceView)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	view := k.copies[k.terms.ID]
	change(&view)
	k.copies[k.terms.ID] = view
}

// errAskAgain ends an attempt whose source has stopped sending. What it then says of itself tells why.
var errAskAgain = fault.New(fault.Unavailable, "the source's replay has ended")

var errSourceSilent = fault.New(fault.Unavailable, "no leader has answered for %v", sourceSilence)

func (k *copier) run(ctx context.Context) {
	defer close(k.done)
	k.lease = k.newLease()
	defer k.endLease()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.copies, k.terms.ID)
	}()
	log, logged := k.log.With().Uint64("recording", uint64(k.id)).Str("source", string(k.terms.Cluster)).Logger(), time.Time{}
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, maxCopierPause) {
		began, err := time.Now(), k.attempt(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			err = k.finish(ctx, catalog.ReplicationNote{End: catalog.ReplicationSynced})
		case hopeless(err):
			log.Error().Err(err).Msg("the replication has failed")
			err = k.finish(ctx, catalog.ReplicationNote{End: catalog.ReplicationFailed, Problem: fmt.Sprintf("%.1000s", err)})
		}
		if err == nil {
			return
		}
		if !errors.Is(err, errAskAgain) && ctx.Err() == nil {
			k.see(func(v *sourceView) { v.Live, v.Problem = false, err.Error() })
			if time.Since(logged) > time.Minute {
				logged = time.Now()
				log.Warn().Err(err).Msg("the replication is held up")
			}
		}
		if time.Since(began) > maxCopierPause {
			pause = 5 * time.Millisecond
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// hopeless is false for all that time or an operator can mend, such as a full disk or a credential.
func hopeless(err error) bool {
	return errors.Is(err, fault.Conflict) || errors.Is(err, fault.Purged) || errors.Is(err, fault.NotFound)
}

func (k *copier) finish(ctx context.Context, note catalog.ReplicationNote) error {
	r, err := k.usable(ctx, k.id)
	if err != nil {
		return err
	}
	note.ID = k.terms.ID
	mutation := catalog.Mutation{Recording: k.id, Note: &note}
	if r.Stopped {
		return k.commit(ctx, mutation)
	}
	return k.stopRecording(mutation)
}

func (k *copier) note(ctx context.Context, note catalog.ReplicationNote) error {
	note.ID = k.terms.ID
	return k.commit(ctx, catalog.Mutation{Recording: k.id, Note: &note})
}

// attempt returns nil once the copy has all that was asked for.
func (k *copier) attempt(ctx context.Context) error {
	ours, v, err := k.whole(ctx, k.id)
	if err != nil {
		return err
	}
	end := ours.Log().End()
	if end >= k.terms.Until {
		return nil
	}
	s, err := k.dialSource(ctx, k.terms.Addresses)
	if err != nil {
		return err
	}
	defer s.Close()
	if s.cluster != k.terms.Cluster {
		// Only one address may have changed hands, so this is no reason to give up.
		return fault.New(fault.Unavailable, "cluster %q answers at the addresses of the source, %s; stop the replication if that is gone", s.cluster, k.terms.Cluster)
	}
	k.terms.Addresses = s.addresses
	theirs, err := k.describeSource(ctx, s, end)
	if err != nil {
		return err
	}
	if err := k.takeLease(ctx, s, theirs, v.Commit); err != nil {
		return err
	}
	cursor, err := s.cursorAfter(ctx, theirs, ours, end)
	if err != nil {
		return err
	}
	if over := theirs.State == model.RecordingStopped && theirs.End == end; over && !k.terms.Follow {
		return historyChanged("it was cut back to position %d before all up to %d was copied", end, k.terms.Until)
	} else if over && !k.terms.ThroughStops {
		return nil
	}
	if r := v.Recording; r.Stopped {
		if err := k.extendRecording(ctx, r, catalog.Mutation{Recording: k.id}, k.terms.ID); err != nil {
			return err
		}
	}
	options := client.ReplayOptions{From: &cursor, Follow: true, ThroughStops: k.terms.ThroughStops}
	if k.terms.Until != catalog.Unbounded {
		options.Length = new(uint64(k.terms.Until - end))
	}
	reader, err := s.Replay(ctx, theirs.ID, options)
	if err != nil {
		return explain(err, k.id)
	}
	defer reader.Close()
	k.see(func(v *sourceView) { v.Problem = "" })

	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { k.watchSource(ctx, s, ours) })
	if theirs.End == end {
		if err := k.noteLive(ctx, end); err != nil {
			return err
		}
	}
	return k.copyFrom(ctx, reader, newIntake(k, ours, theirs))
}

func (k *copier) describeSource(ctx context.Context, s *source, copied batch.Position) (model.Recording, error) {
	theirs, err := s.Describe(ctx, k.terms.Recording)
	if err == nil {
		k.see(func(v *sourceView) { v.End, v.Heard = max(theirs.End, copied), true })
	}
	return theirs, fromSource(err)
}

// watchSource keeps the lag and the lease current. A replay says nothing of how many messages lie ahead.
func (k *copier) watchSource(ctx context.Context, s *source, ours *plane.Replica) {
	for wait.Sleep(ctx, sourceAskedEvery) {
		asking, cancel := context.WithTimeoutCause(ctx, sourceSilence, errSourceSilent)
		theirs, err := k.describeSource(asking, s, ours.Log().End())
		if err == nil {
			err = k.lease.renew(asking, s, theirs, ours.View().Commit)
		}
		var newer catalog.RecordingID
		if err == nil {
			newer, err = k.newerInSource(asking, s, theirs)
		}
		cancel()
		k.see(func(v *sourceView) {
			v.Problem, v.Newer = "", newer
			if err != nil && ctx.Err() == nil {
				v.Problem = err.Error()
			}
		})
	}
}

func (k *copier) copyFrom(ctx context.Context, reader *client.Reader, in *intake) error {
	for {
		message, err := reader.Next(ctx)
		if errors.Is(err, io.EOF) {
			return errAskAgain
		} else if err != nil {
			return explain(err, k.id)
		}
		if err := in.add(ctx, message, reader.Cursor().Span); err != nil {
			return err
		}
		if reader.Buffered() {
			continue
		}
		if err := in.flush(ctx); err != nil {
			return err
		}
		if reader.State() != replay.Live {
			k.see(func(v *sourceView) { v.Live = false })
		} else if err := k.noteLive(ctx, message.Position+1); err != nil {
			return err
		}
	}
}

func (k *copier) noteLive(ctx context.Context, at batch.Position) error {
	if !k.terms.Follow {
		return nil
	}
	k.see(func(v *sourceView) { v.Live = true })
	if !k.terms.WasLive {
		if err := k.note(ctx, catalog.ReplicationNote{LiveAt: &at}); err != nil {
			return err
		}
		k.terms.WasLive = true
	}
	return nil
}
