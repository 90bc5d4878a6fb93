package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// describeCatalog is what the catalog alone says of a recording.
func describeCatalog(r *catalog.Recording) model.Recording {
	out := model.Recording{
		ID: r.ID, Channel: r.Channel, Stream: r.Stream, State: model.RecordingActive, Start: r.Start, End: r.Settled(),
		SyncLevel: r.SyncLevel, SegmentSize: r.SegmentSize, Created: r.Created.Std().UTC(),
		DetachedFrom: r.DeletedBelow, Detached: r.Detached(),
		Retention: r.Retention, Holds: r.Holds, Replication: describeReplication(r.Replication),
	}
	out.ProducerNames = slices.Sorted(maps.Keys(r.Claims))
	if r.Stopped {
		out.State, out.Stopped = model.RecordingStopped, r.StoppedAt.Std().UTC()
	}
	for _, cut := range r.Cuts {
		if cut.Lost {
			out.PossibleLosses = append(out.PossibleLosses, model.PossibleLoss{Position: cut.Position, Accepted: cut.Time.Std().UTC()})
		}
	}
	for _, loss := range r.Losses {
		out.PossibleLosses = append(out.PossibleLosses, describeLoss(loss))
	}
	for _, lease := range r.Leases {
		out.Leases = append(out.Leases, model.Lease{Name: lease.Name, Position: lease.Position, Lapses: lease.Lapses.Std().UTC()})
	}
	return out
}

func describeLoss(loss catalog.Loss) model.PossibleLoss {
	return model.PossibleLoss{
		Position: loss.Position, Accepted: loss.Time.Std().UTC(),
		Count: uint64(loss.End - loss.Position), SetAsideOn: loss.Member.Name(), Unacknowledged: !loss.Acknowledged,
	}
}

// present describes a recording as this member sees it.
func (m *member) present(r *catalog.Recording, blocked string) model.Recording {
	out := describeCatalog(r)
	if s, err := m.plane.Replica(r.ID); err == nil {
		if out.Bytes = s.Log().BytesFrom(0); !r.Stopped {
			out.End = max(out.End, s.View().Commit)
		}
	}
	if e := m.epoch.Load(); e != nil && r.Replicating() {
		e.mu.Lock()
		e.copies[r.Replication.ID].addTo(&out, r.Replication)
		e.mu.Unlock()
	}
	if blocked != "" {
		out.State, out.Blocked = model.RecordingBlocked, blocked
	}
	return out
}

func (e *epoch) describe(r *http.Request, _ api.None) (model.Recording, error) {
	id, err := recordingID(r)
	if err == nil {
		_, err = e.confirm(r.Context())
	}
	if err != nil {
		return model.Recording{}, err
	}
	c, err := e.awaitTakeover(r.Context(), id)
	if err != nil {
		return model.Recording{}, err
	}
	recording, err := c.Recording(id)
	if err != nil {
		return model.Recording{}, err
	}
	return e.present(recording, e.whyBlocked(id)), nil
}

type listing struct {
	client.Filter
	newestFirst, copiesOnly bool
	named                   bool // only the recording that the channel's name means
}

func parseListing(query url.Values) (l listing, err error) {
	number := func(name string, least int64, bits int) int64 {
		value, failure := strconv.ParseInt(query.Get(name), 10, bits)
		if query.Has(name) && (failure != nil || value < least) {
			err = errors.Join(err, fault.New(fault.Invalid, "%s=%q is not a number in range", name, query.Get(name)))
		}
		return value
	}
	l.Channel, l.After, l.Limit = query.Get("channel"), catalog.RecordingID(number("after", 0, 64)), int(number("limit", 0, 32))
	l.Contains = query.Get("contains")
	if query.Has("stream") {
		l.Stream = new(catalog.StreamID(number("stream", -1<<31, 32)))
	}
	if l.newestFirst = query.Get("order") == "newest"; query.Has("order") && !l.newestFirst && query.Get("order") != "oldest" {
		err = fault.New(fault.Invalid, "order=%q is neither oldest nor newest", query.Get("order"))
	}
	flags := parameters{Values: query}
	l.named = flags.flag("named")
	return l, cmp.Or(err, flags.err)
}

func (l listing) matches(r *catalog.Recording) bool {
	return r.ID > l.After && (l.Channel == "" || r.Channel == l.Channel) && strings.Contains(r.Channel, l.Contains) &&
		(l.Stream == nil || r.Stream == *l.Stream) && (!l.copiesOnly || r.Replication != nil)
}

func (l listing) selectFrom(c *catalog.Catalog) (ids []catalog.RecordingID) {
	order := slices.All(c.Recordings)
	if l.newestFirst {
		order = slices.Backward(c.Recordings)
	}
	for _, r := range order {
		if l.matches(r) {
			if ids = append(ids, r.ID); len(ids) == l.Limit {
				break
			}
		}
	}
	return ids
}

func (e *epoch) list(r *http.Request, _ api.None) ([]model.Recording, error) {
	l, err := parseListing(r.URL.Query())
	if err != nil {
		return nil, err
	}
	return e.listed(r.Context(), l)
}

func (e *epoch) listed(ctx context.Context, l listing) ([]model.Recording, error) {
	c, err := e.confirm(ctx)
	if err == nil && l.named {
		var meant *catalog.Recording
		if meant, err = c.Named(l.Channel, l.Stream); err == nil {
			l.After, l.newestFirst, l.Limit = meant.ID-1, false, 1
		}
	}
	if err == nil {
		c, err = e.awaitTakeover(ctx, l.selectFrom(c)...)
	}
	if err != nil {
		return nil, err
	}
	found := []model.Recording{}
	for _, id := range l.selectFrom(c) {
		recording, _ := c.Recording(id)
		found = append(found, e.present(recording, e.whyBlocked(id)))
	}
	return found, nil
}
