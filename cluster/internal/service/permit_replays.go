package service

import (
	"context"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// permitReplay is permit for all that a reader's first frame names. It may change the query, as permitQuery does.
func (s *Service) permitReplay(ctx context.Context, caller Caller, open *wire.ReplayOpen) error {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return err
	}
	if open.Query != nil {
		open.Query = new(*open.Query)
		if err := s.permitQuery(ctx, caller, access.Read, open.Query); err != nil {
			return err
		}
	}
	if open.Resume == nil {
		return nil
	}
	err := s.permit(ctx, caller, access.Read, onCarriedOn(open.Resume.Recording, open.Resume.Tag))
	if err != nil || open.Resume.Delivery == 0 {
		return err
	}
	return s.permit(ctx, caller, access.Read, onDelivery(open.Resume.Delivery))
}

// permitQuery is permit for what a query names. An id is not ambiguous with the name of a channel that is hidden,
// so it then takes that check out of the query.
func (s *Service) permitQuery(ctx context.Context, caller Caller, role access.Role, query *api.ReplayQuery) error {
	query.Unambiguous = query.Unambiguous && s.seesNamesake(caller, query.Recording)
	return s.permit(ctx, caller, role, onEither(query.Recording, query.Channel, query.Stream))
}

// seesNamesake reports whether a channel that is named like an id would exist for the caller.
func (s *Service) seesNamesake(caller Caller, id catalog.RecordingID) bool {
	return !caller.Scoped() || caller.Sees(s.Store.Applied(), strconv.FormatUint(uint64(id), 10))
}

// onDelivery is a replay to a subscription, which goes with its recording.
func onDelivery(id catalog.Index) target {
	return target{
		roleOf: func(caller access.Caller, c *catalog.Catalog) access.Role {
			d, _ := c.Delivery(id, 0) // one that has ended is of recording 0, which nobody has
			return caller.RoleOnRecording(c, d.Recording)
		},
		missing: func() error {
			_, err := nothing.Delivery(id, 0)
			return err
		},
	}
}
