package service

import (
	"context"
	"iter"
	"strings"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/monitor"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Describe says how one recording is.
func (s *Service) Describe(ctx context.Context, caller Caller, id catalog.RecordingID) (model.Recording, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return model.Recording{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) (model.Recording, error) {
			c, err := e.AwaitTakeover(ctx, id)
			if err != nil {
				return model.Recording{}, err
			}
			r, err := c.Recording(id)
			if err != nil {
				return model.Recording{}, err
			}
			return s.withAeronEnd(s.Monitor.Describe(r, e.WhyBlocked(id))), nil
		})
}

// withAeronEnd reads the end that Aeron clients see, where that costs too much for a listing.
func (s *Service) withAeronEnd(out model.Recording) model.Recording {
	if out.Aeron == nil || out.Aeron.End >= 0 {
		return out
	}
	if replica, err := s.Plane.Replica(out.ID); err == nil {
		defer replica.Release()
		monitor.AddAeronEnd(&out, replica)
	}
	return out
}

// Listing says which recordings to list.
type Listing struct {
	Filter      client.Filter
	NewestFirst bool
	// Named lists only the recording that the filter's channel means as a name.
	Named bool
	// CopiesOnly lists only those that are, or were, replicated from another cluster.
	CopiesOnly bool

	viewer access.Caller // set by List
}

func (l Listing) selectFrom(c *catalog.Catalog) iter.Seq[*catalog.Recording] {
	f := l.Filter
	scope := catalog.Scope{
		Channel: f.Channel, CopiesOnly: l.CopiesOnly, NewestDays: f.NewestDays,
		After: f.After, NewestFirst: l.NewestFirst,
	}
	return func(yield func(*catalog.Recording) bool) {
		count := 0
		for r := range c.Recordings.Within(scope) {
			otherStream := f.Stream != nil && r.Stream != *f.Stream
			if otherStream || !strings.Contains(r.Channel, f.Contains) || !l.viewer.Sees(c, r.Channel) {
				continue
			}
			if count++; !yield(r) || count == f.Limit {
				return
			}
		}
	}
}

func (l Listing) activeIn(c *catalog.Catalog) (ids []catalog.RecordingID) {
	for r := range l.selectFrom(c) {
		if !r.Stopped {
			ids = append(ids, r.ID)
		}
	}
	return ids
}

// List describes recordings, in the order of their ids.
func (s *Service) List(ctx context.Context, caller Caller, listing Listing) (iter.Seq[model.Recording], error) {
	if err := caller.NeedsSomewhere(access.Read); err != nil {
		return nil, err
	}
	listing.viewer = caller.Caller
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (iter.Seq[model.Recording], error) {
			if listing.Named {
				name := onChannel(listing.Filter.Channel, listing.Filter.Stream)
				if err := name.judge(caller, c, access.Read); err != nil {
					return nil, err
				}
				meant, err := c.Named(listing.Filter.Channel, listing.Filter.Stream)
				if err != nil {
					return nil, err
				}
				listing.Filter.After = meant.ID - 1
				listing.Filter.Limit = 1
				listing.NewestFirst = false
			}
			c, err := e.AwaitTakeover(ctx, listing.activeIn(c)...)
			if err != nil {
				return nil, err
			}
			return s.describeAll(e, c, listing), nil
		})
}

// describeAll describes the active recordings now, while their ends are a confirmed leader's. The stopped
// ones have no limit, so it describes each only when the caller gets to it.
func (s *Service) describeAll(e *epoch.Epoch, c *catalog.Catalog, listing Listing) iter.Seq[model.Recording] {
	active := map[catalog.RecordingID]model.Recording{}
	for _, id := range listing.activeIn(c) {
		active[id] = s.Monitor.Describe(c.Recordings.Get(id), e.WhyBlocked(id))
	}
	return func(yield func(model.Recording) bool) {
		for r := range listing.selectFrom(c) {
			described := active[r.ID]
			if r.Stopped {
				described = s.Monitor.Describe(r, "")
			}
			if !yield(described) {
				return
			}
		}
	}
}

// Moment is a time to find in a recording.
type Moment struct {
	Time batch.Time
	// AllowPurged accepts a time among messages that are gone.
	AllowPurged bool
	// AllDays searches the recording's whole chain.
	AllDays bool
}

// Position finds the first message that is stamped at or after a time.
func (s *Service) Position(ctx context.Context, caller Caller, id catalog.RecordingID, at Moment) (api.Located, error) {
	if err := s.permit(ctx, caller, access.Read, onRecording(id)); err != nil {
		return api.Located{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (api.Located, error) {
			query := api.ReplayQuery{Recording: id, Since: &at.Time, AllowPurged: at.AllowPurged, AllDays: at.AllDays}
			return s.Resolver.Position(ctx, e, c, query)
		})
}
