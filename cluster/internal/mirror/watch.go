package mirror

import (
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

// describeSource asks where the source's recording ends, which is at least where the copy does.
func (k *copier) describeSource(ctx context.Context, s *source, copied batch.Position) (model.Recording, error) {
	theirs, err := s.client.Describe(ctx, k.terms.Recording)
	if err != nil {
		return model.Recording{}, fromSource(err)
	}
	k.see(func(v *api.SourceView) {
		v.End = max(theirs.End, copied)
		v.Heard = true
	})
	return theirs, nil
}

// watchSource keeps the lag and the lease current. A replay says nothing of how many messages lie ahead.
func (k *copier) watchSource(ctx context.Context, s *source, ours *plane.Replica) {
	for wait.Sleep(ctx, sourceAskedEvery) {
		newer, err := k.lookAtSource(ctx, s, ours)
		problem := ""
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
	if err := k.lease.renew(ctx, s, theirs, ours.View().Commit); err != nil {
		return 0, err
	}
	if err := k.followAeron(ctx, theirs, ours); err != nil {
		return 0, err
	}
	if theirs.State != model.RecordingStopped || !k.terms.ThroughStops {
		return 0, nil
	}
	newest, err := s.client.Newest(ctx, client.Filter{Channel: theirs.Channel, Stream: &theirs.Stream})
	if err != nil {
		return 0, fromSource(err)
	}
	if k.mirror.Store.Applied().Recordings.NewestCopyOf(s.cluster, newest.ID) != nil {
		return 0, nil
	}
	return newest.ID, nil
}
