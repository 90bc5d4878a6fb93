package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func (e *epoch) setHold(r *http.Request, request api.Hold) (model.Recording, error) {
	if request.Position == nil {
		return model.Recording{}, errNoPosition
	}
	return e.operate(r, request.Once, func(recording *catalog.Recording, mutation catalog.Mutation) error {
		if end := e.present(recording, "").End; *request.Position > end {
			return outOfRange(recording, *request.Position, end)
		}
		mutation.Hold = &catalog.Hold{Name: request.Name, Position: *request.Position}
		mutation.Authority = e.authority(r.Context(), request.Name)
		return e.commit(r.Context(), mutation)
	})
}

func (e *epoch) releaseHold(r *http.Request, request api.Hold) (model.Recording, error) {
	if request.Name == "" {
		return model.Recording{}, fault.New(fault.Invalid, "the request names no hold; add a name")
	}
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Release, mutation.Authority = request.Name, e.authority(r.Context(), request.Name)
		return e.commit(r.Context(), mutation)
	})
}

// authority says what the caller may do to a hold. A snapshot's is any writer's, as the snapshot is.
func (e *epoch) authority(ctx context.Context, hold string) catalog.Authority {
	switch {
	case !e.credentials.required():
		return ""
	case originOf(ctx).Role == access.Write:
		return catalog.AsWriter
	case strings.HasPrefix(hold, api.SnapshotHolds):
		return ""
	}
	return catalog.AsAdmin
}

// lease sets, renews or ends a lease. Its name ends in the caller's, so nobody can move another's.
func (e *epoch) lease(r *http.Request, request api.Lease) (api.Leased, error) {
	const maxName = 128
	if request.Name == "" || len(request.Name) > maxName {
		return api.Leased{}, fault.New(fault.Invalid, "a lease's name must be 1 to %d bytes long", maxName)
	}
	_, err := e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Lease = &catalog.Lease{Name: fmt.Sprintf("%s@%.64s", request.Name, mutation.Caller)}
		if request.Position != nil {
			mutation.Lease.Position = *request.Position
			mutation.Lease.Lapses = e.clock.Now() + batch.Time(e.config.ReplicationLease)
		}
		return e.commit(r.Context(), mutation)
	})
	return api.Leased{Lasts: e.config.ReplicationLease}, err
}

func (e *epoch) endLapsedLeases(r *catalog.Recording) error {
	for _, lease := range r.Leases {
		if lease.Lapses > e.clock.ForAges() {
			continue
		}
		e.log.Warn().Uint64("recording", uint64(r.ID)).Str("lease", lease.Name).Msg("a replication has been away too long; retention no longer waits for it")
		if err := e.commit(e.ctx, catalog.Mutation{Recording: r.ID, Lease: &catalog.Lease{Name: lease.Name}}); err != nil {
			return err
		}
	}
	return nil
}
