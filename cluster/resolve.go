package cluster

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/signal"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// resolveQuery turns a reader's query into exact positions. Only a confirmed leader knows where an
// active recording ends. Without one, this member still serves what it knows to be committed.
func (m *member) resolveQuery(ctx context.Context, query wire.ReplayQuery) (want wire.ReplayRange, err error) {
	const patience = 3 * leaderWait / 2
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for ok := true; ok; ok = signal.Sleep(asking, 20*time.Millisecond) {
		want, err = askLeader[wire.ReplayRange](asking, m, api.ResolvePath, query)
		if errors.Is(err, fault.Blocked) {
			break
		}
		if !errors.Is(err, fault.Unavailable) && !errors.Is(err, fault.OutcomeUnknown) && !errors.Is(err, fault.WrongTarget) {
			return want, err
		}
	}
	c := m.plane.Catalog()
	if c == nil {
		return want, err
	}
	r, unknown := subjectOf(c, query)
	if unknown != nil {
		return want, err
	}
	committed := m.present(r, "").End
	known, unknown := rangeOf(c, r, query, committed, func(t batch.Time) (api.Located, error) { return m.locateAlone(r, t) })
	if unknown != nil || !r.Stopped && !query.Follow && (query.Length == nil || uint64(known.Until-known.From.Position) < *query.Length) {
		return want, err
	}
	known.Unconfirmed = query.Channel != "" || r.Stopped && (query.Follow || known.Until == r.Stop)
	return known, nil
}

func (e *epoch) resolve(request *http.Request, query wire.ReplayQuery) (wire.ReplayRange, error) {
	c, err := e.confirm(request.Context())
	if err != nil {
		return wire.ReplayRange{}, err
	}
	r, err := subjectOf(c, query)
	if err == nil {
		_, err = e.usable(request.Context(), r.ID)
	}
	if err != nil {
		return wire.ReplayRange{}, err
	}
	s, err := e.plane.Stream(r.ID)
	if err != nil {
		return wire.ReplayRange{}, err
	}
	// The catalog first: a cut after it then shows as one that the reader has yet to meet.
	c, v := e.plane.Catalog(), s.View()
	if !v.Leading && !v.Recording.Stopped {
		return wire.ReplayRange{}, errEpochEnded
	}
	return rangeOf(c, v.Recording, query, v.Commit, func(t batch.Time) (api.Located, error) { return e.locate(request.Context(), r.ID, t) })
}

func subjectOf(c *catalog.Catalog, query wire.ReplayQuery) (*catalog.Recording, error) {
	if query.Channel == "" {
		return c.Recording(query.Recording)
	}
	newest := listing{Filter: client.Filter{Channel: query.Channel, Limit: 1}, newestFirst: true}.selectFrom(c)
	if len(newest) == 0 {
		return nil, fault.New(fault.NotFound, "there is no recording of channel %q; list the recordings to see what there is", query.Channel)
	}
	return c.Recording(newest[0])
}

func rangeOf(c *catalog.Catalog, r *catalog.Recording, query wire.ReplayQuery, end batch.Position, locate locator) (wire.ReplayRange, error) {
	from := catalog.Cursor{Position: r.Start}
	if query.From != nil {
		from = *query.From
	}
	if err := r.CheckCursor(from); err != nil {
		return wire.ReplayRange{}, err
	}
	switch {
	case from.Position < r.Start:
		return wire.ReplayRange{}, fault.New(fault.Purged, "position %d is out of range: recording %d now starts at %d; go on from there",
			from.Position, r.ID, r.Start).At(r.Start)
	case from.Position > end:
		return wire.ReplayRange{}, outOfRange(r, from.Position, end)
	}
	want := wire.ReplayRange{Recording: r.ID, From: r.CursorAt(from.Position), Until: end, AsOf: c.Index, Mode: query.Mode}
	if query.Follow {
		want.Until = catalog.Unbounded
	}
	if err := narrowByTime(&want, r, query, end, locate); err != nil {
		return wire.ReplayRange{}, err
	}
	switch {
	case query.Length == nil:
	case want.Pending.Since != nil && *query.Length > 0:
		want.Pending.Length = query.Length
	case *query.Length < uint64(want.Until-want.From.Position):
		want.Until = want.From.Position + batch.Position(*query.Length)
	}
	return want, nil
}
