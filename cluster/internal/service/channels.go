package service

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// ChannelQuery says which channels to list.
type ChannelQuery struct {
	// Search is any part of the name, in either case.
	Search string
	// Busiest puts the active ones first, by their rates, and then the stopped ones, newest first. Otherwise they
	// come in the order of their newest recordings' ids, from above After.
	Busiest bool
	After   catalog.RecordingID
	// Limit is api.MaxChannels if it is zero.
	Limit int
}

func (q ChannelQuery) check() error {
	switch {
	case q.Limit < 0 || q.Limit > api.MaxChannels:
		return fault.New(fault.Invalid, "one answer lists up to %d channels; lower the limit", api.MaxChannels)
	case q.Busiest && q.After != 0:
		return fault.New(fault.Invalid, "the busiest channels change, so they have no pages; leave out after or order")
	}
	return nil
}

// Channels lists channels with their days, rates and producers. It leaves out those of snapshots.
func (s *Service) Channels(ctx context.Context, caller Caller, query ChannelQuery) (api.Channels, error) {
	if err := cmp.Or(caller.NeedsSomewhere(access.Read), query.check()); err != nil {
		return api.Channels{}, err
	}
	return leadConfirmed(ctx, s, caller,
		func(ctx context.Context, e *epoch.Epoch, c *catalog.Catalog) (api.Channels, error) {
			var active []catalog.RecordingID
			for r := range c.Recordings.Active() {
				if caller.Sees(c, r.Channel) {
					active = append(active, r.ID)
				}
			}
			c, err := e.AwaitTakeover(ctx, active...)
			if err != nil {
				return api.Channels{}, err
			}
			return s.listChannels(e, c, caller, query), nil
		})
}

func (s *Service) listChannels(e *epoch.Epoch, c *catalog.Catalog, caller Caller, query ChannelQuery) api.Channels {
	traffic := s.traffic(e, c)
	candidates := c.Recordings.Heads(query.After)
	if query.Busiest {
		candidates = traffic.busiestFirst(c)
	}
	search, limit := strings.ToLower(query.Search), cmp.Or(query.Limit, api.MaxChannels)
	page := api.Channels{Channels: []model.Channel{}}
	var last catalog.RecordingID
	for r := range candidates {
		matches := strings.Contains(strings.ToLower(r.Channel), search)
		if !matches || rules.IsSnapshot(r) || !caller.Sees(c, r.Channel) {
			continue
		}
		if page.More = len(page.Channels) == limit; page.More {
			break
		}
		page.Channels = append(page.Channels, s.describeChannel(e, c, r, traffic[streamOf(r)]))
		last = r.ID
	}
	if page.More && !query.Busiest {
		page.After = last
	}
	return page
}

// describeChannel is given the channel's newest recording, and nil for its traffic if none is active.
func (s *Service) describeChannel(
	e *epoch.Epoch, c *catalog.Catalog, newest *catalog.Recording, traffic *rules.ActiveChannel,
) model.Channel {
	const mostNames = 10
	if traffic == nil {
		traffic = &rules.ActiveChannel{Current: newest}
	}
	day := s.Monitor.Describe(traffic.Current, e.WhyBlocked(traffic.Current.ID))
	out := rules.DescribeChannel(c, day, s.Plane.HistoryBytes)
	out.Rate = math.Round(traffic.Rate*10) / 10
	out.Producers = len(traffic.Producers)
	out.ProducerNames = slices.Sorted(slices.Values(traffic.Producers))[:min(out.Producers, mostNames)]
	return out
}

type channelStream struct {
	name   string
	stream catalog.StreamID
}

func streamOf(r *catalog.Recording) channelStream { return channelStream{r.Channel, r.Stream} }

// activeChannels has each channel that has an active recording. With Aeron publishers it may have several.
type activeChannels map[channelStream]*rules.ActiveChannel

func (s *Service) traffic(e *epoch.Epoch, c *catalog.Catalog) activeChannels {
	all := activeChannels{}
	for r := range c.Recordings.Active() {
		traffic := cmp.Or(all[streamOf(r)], &rules.ActiveChannel{})
		traffic.Current = r
		traffic.Blocked = e.WhyBlocked(r.ID) != ""
		// Just after a roll, most of the last seconds lie in the day before.
		traffic.Rate += s.rateOf(r.ID) + s.rateOf(r.Previous)
		all[streamOf(r)] = traffic
	}
	for _, served := range s.producers.all() {
		r := c.Recordings.Get(served.described.Recording)
		if r == nil {
			continue
		}
		if traffic := all[streamOf(r)]; traffic != nil {
			traffic.Producers = append(traffic.Producers, served.described.Name)
		}
	}
	return all
}

func (s *Service) rateOf(id catalog.RecordingID) float64 {
	if replica := s.Plane.Opened(id); replica != nil {
		return replica.Rate()
	}
	return 0
}

// busiestFirst yields one recording of every channel.
func (active activeChannels) busiestFirst(c *catalog.Catalog) iter.Seq[*catalog.Recording] {
	return func(yield func(*catalog.Recording) bool) {
		for _, traffic := range slices.SortedFunc(maps.Values(active), rules.BusiestFirst) {
			if !yield(traffic.Current) {
				return
			}
		}
		for r := range c.Recordings.HeadsBackward() {
			if active[streamOf(r)] == nil && !yield(r) {
				return
			}
		}
	}
}
