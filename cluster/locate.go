package cluster

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// locator finds a time in one recording.
type locator func(batch.Time) (api.Located, error)

func (e *epoch) position(r *http.Request, _ api.None) (api.Located, error) {
	ctx, p := r.Context(), parametersOf(r)
	query := api.ReplayQuery{Since: new(wire.TimeOf(p.time("time"))), AllowPurged: p.flag("allow_purged")}
	if !p.Has("time") {
		p.refuse("the parameter time is missing; give one in RFC 3339, such as 2026-03-02T09:30:00Z")
	}
	id, err := recordingID(r)
	if err = cmp.Or(p.err, err); err == nil {
		_, err = e.confirm(ctx)
	}
	if err != nil {
		return api.Located{}, err
	}
	s, err := e.subject(ctx, id, true)
	if err != nil {
		return api.Located{}, err
	}
	found, err := s.locate(*query.Since)
	return found, cmp.Or(err, s.checkFrontIsThere(query))
}

// locate returns a committed position. It waits for messages that were stamped before t and are
// still on their way to a majority.
func (e *epoch) locate(ctx context.Context, id catalog.RecordingID, t batch.Time) (api.Located, error) {
	s, v, err := e.whole(ctx, id)
	if err != nil {
		return api.Located{}, err
	}
	now, end := s.Clock()
	position, err := s.Log().PositionAt(t)
	if errors.Is(err, fault.Conflict) {
		return api.Located{}, err
	} else if err != nil {
		// Retention may have overtaken the search, or damage may be under repair.
		return api.Located{}, fault.New(fault.Unavailable, "%v", err)
	}
	if !v.Recording.Stopped {
		err = s.AwaitCommit(ctx, position)
	}
	// A copy's messages keep the times of their source, so this clock says nothing of them.
	return api.Located{Position: position, Final: position < end || t <= now && !v.Recording.Replicating()}, err
}

// locateAlone is locate for a member without a leader, which is sure only of what it has.
func (m *member) locateAlone(r *catalog.Recording, t batch.Time) (api.Located, error) {
	s, err := m.plane.Replica(r.ID)
	if err != nil {
		return api.Located{}, err
	}
	readable := s.View().Readable()
	position, err := s.Log().PositionAt(t)
	if err == nil && position >= readable && r.Stopped && readable < r.Stop {
		err = fault.New(fault.Unavailable, "%s does not hold recording %d up to that time", m.config.Name, r.ID)
	}
	return api.Located{Position: min(position, readable), Final: position < readable}, err
}

// narrowByTime keeps a range to a query's times. end is the commit position when it was asked.
func narrowByTime(want *api.ReplayRange, r *catalog.Recording, query api.ReplayQuery, end batch.Position, locate locator) error {
	if query.Since != nil {
		found, err := locate(*query.Since)
		if err != nil {
			return err
		}
		want.From = r.CursorAt(max(want.From.Position, min(found.Position, end)))
		if query.Follow && found.Position >= end {
			want.Pending.Since = query.Since
		}
	}
	if query.Before != nil {
		found, err := locate(*query.Before)
		switch {
		case err != nil:
			return err
		case found.Final || !query.Follow:
			want.Until = max(want.From.Position, min(want.Until, found.Position))
		default:
			want.Pending.Before = query.Before
		}
	}
	return nil
}
