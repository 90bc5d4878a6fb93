package mirror

import (
	"cmp"
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	sourceAskedEvery = 500 * time.Millisecond
	sourceSilence    = 1500 * time.Millisecond
)

// describeSource asks where the source ends, which is at least where the copy does.
func (k *copier) describeSource(ctx context.Context, s *source, copied batch.Position) (sourceDay, error) {
	theirs, err := s.describeDay(ctx, k.terms.Source, copied)
	if err != nil {
		return sourceDay{}, err
	}
	end := theirs.End
	if k.terms.GoesOnAtRoll() {
		end = theirs.chainEnd
	}
	k.see(func(v *api.SourceView) {
		v.End = max(end, copied)
		v.Heard = true
	})
	return theirs, nil
}

// watchSource keeps the lag and the lease current. A replay says nothing of how many messages lie ahead.
func (k *copier) watchSource(ctx context.Context, s *source, ours *plane.Replica) {
	for wait.Sleep(ctx, sourceAskedEvery) {
		newer, err := k.lookAtSource(ctx, s, ours)
		problem := ""
		if setback := k.setback.Load(); setback != nil {
			problem = *setback
		}
		if err != nil && ctx.Err() == nil {
			problem = err.Error()
		}
		k.see(func(v *api.SourceView) {
			v.Problem = problem
			v.Newer = newer
		})
	}
}

// lookAtSource returns a later recording of the source's channel that has no copy here, or 0.
func (k *copier) lookAtSource(ctx context.Context, s *source, ours *plane.Replica) (catalog.RecordingID, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, sourceSilence, errSourceSilent)
	defer cancel()
	theirs, err := k.describeSource(ctx, s, ours.Log().End())
	if err != nil {
		return 0, err
	}
	if err := k.lease.renew(ctx, s, theirs.Recording, ours.View().Commit); err != nil {
		return 0, err
	}
	if err := k.followAeron(ctx, theirs.Recording, ours); err != nil {
		return 0, err
	}
	if theirs.State != model.RecordingStopped || theirs.Next != 0 || !k.terms.ThroughStops {
		return 0, nil
	}
	newest, err := s.client.Newest(ctx, client.Filter{Channel: theirs.Channel, Stream: &theirs.Stream})
	if err != nil {
		return 0, fromSource(err)
	}
	copies := &k.mirror.Store.Applied().Recordings
	if cmp.Or(copies.NewestCopyOf(s.cluster, newest.ID), copies.NewestCopyOfChain(s.cluster, newest.ChainID())) != nil {
		return 0, nil
	}
	return newest.ID, nil
}
