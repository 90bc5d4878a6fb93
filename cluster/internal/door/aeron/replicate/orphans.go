package replicate

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// sweepEvery is how often active copies are looked at, while there are any.
const sweepEvery = 500 * time.Millisecond

// Run stops the copies that nobody writes any more, until ctx ends. A replication stops its own copy, unless its
// member is killed or cannot reach a leader.
func (r *Replicator) Run(ctx context.Context) {
	s := r.config.Service
	hasCopies := func() bool { return s.Store.Applied().Recordings.Count(catalog.HasCopier) > 0 }
	for s.Leadership.Applied.Await(ctx, hasCopies) == nil && wait.Sleep(ctx, sweepEvery) {
		// An old catalog may show a copy that has since been stopped, and taken up by another replication.
		if len(r.orphans()) == 0 || s.Leadership.AwaitLeadersCatalog(ctx) != nil {
			continue
		}
		for _, orphan := range r.orphans() {
			r.stopOrphan(ctx, orphan)
		}
	}
}

// orphans returns the active copies whose replication was this member's and is over, or whose member has left.
func (r *Replicator) orphans() (found []*catalog.Recording) {
	s := r.config.Service
	copies := s.Store.Applied().Recordings.With(catalog.HasCopier)
	members := s.Raft.Servers()
	r.mu.Lock()
	defer r.mu.Unlock()
	for recording := range copies {
		copier := recording.Aeron.Copier
		isOver := copier.Member == s.Self.ID() && !r.alive[ID(copier.Replication)]
		hasLeft := members.Has(s.Self.ID()) && !members.Has(copier.Member)
		if (isOver || hasLeft) && !recording.Has(catalog.IsEnding) {
			found = append(found, recording)
		}
	}
	return found
}

// stopOrphan names the dead writer's claim, so that the catalog refuses it if there is a new writer.
func (r *Replicator) stopOrphan(ctx context.Context, orphan *catalog.Recording) {
	s := r.config.Service
	self := service.Caller{Caller: access.Caller{Name: s.Self.Name, Role: access.Member}}
	end := api.AeronEnd{Generation: orphan.Claims[catalog.AeronProducer].Generation}
	if s.EndAeron(ctx, self, orphan.ID, end) == nil { // otherwise the next sweep tries again
		r.config.Log.Warn().Uint64("recording", uint64(orphan.ID)).
			Msg("stopped a copy whose replication from an Aeron archive has died; replicate into it to go on")
	}
}
