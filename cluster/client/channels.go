package client

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Channel describes a channel's name and stream at one moment, with all of its days.
type Channel = model.Channel

// Channels returns the channels whose names hold a text, in either case, sorted by name and stream. An empty
// text matches all. Snapshots are left out.
func (c *Client) Channels(ctx context.Context, search string) ([]Channel, error) {
	type key struct {
		name   string
		stream StreamID
	}
	// A channel that rolls meanwhile comes again on a later page.
	found := map[key]Channel{}
	for page := (api.Channels{More: true}); page.More; {
		query := url.Values{"search": {search}, "after": {strconv.FormatUint(uint64(page.After), 10)}}
		var err error
		if page, err = get[api.Channels](ctx, c, api.ChannelsPath+"?"+query.Encode()); err != nil {
			return nil, err
		}
		for _, channel := range page.Channels {
			found[key{channel.Name, channel.Stream}] = channel
		}
	}
	all := slices.AppendSeq(make([]Channel, 0, len(found)), maps.Values(found))
	slices.SortFunc(all, func(a, b Channel) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Stream, b.Stream))
	})
	return all, nil
}

// BusiestChannels is Channels for the first few, up to 1,000, in this order: those that are blocked, the active
// ones by their rates, and then the stopped ones, newest first. It also reports whether there are more.
func (c *Client) BusiestChannels(ctx context.Context, search string, limit int) (_ []Channel, more bool, _ error) {
	query := url.Values{"search": {search}, "order": {"busiest"}, "limit": {strconv.Itoa(limit)}}
	page, err := get[api.Channels](ctx, c, api.ChannelsPath+"?"+query.Encode())
	return page.Channels, page.More, err
}
