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
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Describe says how one recording is.
func (s *Service) Describe(ctx context.Context, caller Caller, id catalog.RecordingID) (model.Recording, error) {
	if err := caller.Needs(access.Read); err != nil {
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
			return s.Monitor.Describe(r, e.WhyBlocked(id)), nil
		})
}

// Listing says which recordings to list.
type Listing struct {
	Filter      client.Filter
	NewestFirst bool
	// Named lists only the recording that the filter's channel means as a name.
	Named bool
	// CopiesOnly lists only those that are, or were, replicated from another cluster.
	CopiesOnly bool
}

func (l Listing) matches(r *catalog.Recording) bool {
	f := l.Filter
	switch {
	case r.ID <= f.After:
	case f.Channel != "" && r.Channel != f.Channel:
	case !strings.Contains(r.Channel, f.Contains):
	case f.Stream != nil && r.Stream != *f.Stream:
	case l.CopiesOnly && r.Replication == nil:
	default:
		return true
	}
	return false
}

// candidates yields, in the listing's order, few recordings but those that match.
func (l Listing) candidates(all *catalog.Recordings) iter.Seq[*catalog.Recording] {
	switch {
	case l.NewestFirst:
		return all.Backward()
	case l.Filter.After > 0:
		return all.After(l.Filter.After)
	case l.Filter.Channel != "":
		return all.OfChannel(l.Filter.Channel)
	case l.CopiesOnly:
		return all.With(catalog.IsCopy)
	}
	return all.All()
}

func (l Listing) selectFrom(c *catalog.Catalog) (ids []catalog.RecordingID) {
	for r := range l.candidates(&c.Recordings) {
		if !l.matches(r) {
			continue
		}
		ids = append(ids, r.ID)
		if len(ids) == l.Filter.Limit {
			break
		}
	}
	return ids
}

// List describes recordings, in the order of their ids.
func (s *Service) List(ctx context.Context, caller Caller, listing Listing) ([]model.Recording, error) {
	if err := caller.Needs(access.Read); err != nil {
		return nil, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) ([]model.Recording, error) {
			if listing.Named {
				meant, err := c.Named(listing.Filter.Channel, listing.Filter.Stream)
				if err != nil {
					return nil, err
				}
				listing.Filter.After = meant.ID - 1
				listing.Filter.Limit = 1
				listing.NewestFirst = false
			}
			c, err := e.AwaitTakeover(ctx, listing.selectFrom(c)...)
			if err != nil {
				return nil, err
			}
			found := []model.Recording{}
			for _, id := range listing.selectFrom(c) {
				r, _ := c.Recording(id) // the id has just come from c
				found = append(found, s.Monitor.Describe(r, e.WhyBlocked(id)))
			}
			return found, nil
		})
}

// Moment is a time to find in a recording.
type Moment struct {
	Time batch.Time
	// AllowPurged accepts a time among messages that are gone.
	AllowPurged bool
}

// Position finds the first message that is stamped at or after a time.
func (s *Service) Position(ctx context.Context, caller Caller, id catalog.RecordingID, at Moment) (api.Located, error) {
	if err := caller.Needs(access.Read); err != nil {
		return api.Located{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, _ *catalog.Catalog) (api.Located, error) {
			return s.Resolver.Position(ctx, e, id, at.Time, at.AllowPurged)
		})
}
