package client

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// StartOptions apply when a recording starts.
type StartOptions struct {
	// SyncLevel is the least that will do: an active recording at a lower level is ErrConflict. Zero
	// gives a new recording the level of the last one of its channel and stream, unless NoSync is set.
	SyncLevel SyncLevel
	NoSync    bool
	// SegmentSize is from 64 KiB to 1 GiB. Zero means the leader's default.
	SegmentSize int64
	// Exclusive makes an active recording ErrConflict, for a caller that wants one of its own.
	Exclusive bool
	// Producer is a name that a new recording has among its ProducerNames from its first moment.
	// A caller that is killed can tell by it which recording it had started.
	Producer string
	// Unique makes it ErrConflict if any recording, stopped ones too, already has that Producer. For a credential
	// that is limited to some channels, only the recordings of this channel count.
	Unique bool
	// Start is the first position, for a recording that continues another. Above 0 it implies Exclusive.
	Start Position
	// Aeron makes it a recording of Aeron frames with this descriptor, for Tapedeck's own importer.
	// It implies Exclusive.
	Aeron *Aeron
}

// Start returns the active recording of a channel and stream, starting one if there is none.
func (c *Client) Start(ctx context.Context, channel string, stream StreamID, options StartOptions) (Recording, error) {
	if err := checkText("channel", channel); err != nil {
		return Recording{}, err
	}
	if err := checkText("producer", options.Producer); err != nil {
		return Recording{}, err
	}
	var level *SyncLevel
	if options.SyncLevel != 0 || options.NoSync {
		level = &options.SyncLevel
	}
	return postInTurn[Recording](ctx, c, c.starts, api.RecordingsPath, api.Start{
		Once: api.NewOnce(), Channel: channel, Stream: &stream, Producer: options.Producer, Unique: options.Unique,
		SyncLevel: level, SegmentSize: options.SegmentSize, Exclusive: options.Exclusive, Start: options.Start,
		Aeron: options.Aeron,
	})
}

// checkText refuses what JSON would silently turn into another name.
func checkText(what, name string) error {
	if !utf8.ValidString(name) {
		return fault.New(fault.Invalid, "the %s name %q is not UTF-8; convert it first", what, name)
	}
	return nil
}

// Describe returns a recording, with every change that was complete before the call.
func (c *Client) Describe(ctx context.Context, id RecordingID) (Recording, error) {
	return get[Recording](ctx, c, api.For(api.RecordingPath, id))
}

// Filter selects recordings. Its zero value selects all.
type Filter struct {
	Channel string
	// Contains is any part of the channel's name.
	Contains string
	Stream   *StreamID
	// NewestDays leaves out the days that have rolled. With Channel, those cost nothing.
	NewestDays bool
	// After and Limit page through a listing: at most Limit recordings with ids above After.
	After RecordingID
	Limit int
}

func (f Filter) query() url.Values {
	query := url.Values{"after": {strconv.FormatUint(uint64(f.After), 10)}, "limit": {strconv.Itoa(f.Limit)}}
	if f.Channel != "" {
		query.Set("channel", f.Channel)
	}
	if f.Contains != "" {
		query.Set("contains", f.Contains)
	}
	if f.Stream != nil {
		query.Set("stream", strconv.Itoa(int(*f.Stream)))
	}
	if f.NewestDays {
		query.Set("newest_days", "true")
	}
	return query
}

// List returns the recordings that match, in order of id.
func (c *Client) List(ctx context.Context, filter Filter) ([]Recording, error) {
	const pageSize = 1000
	var pages [][]Recording // joined once, since growing one long list would copy it five times over
	count := 0
	for page := filter; filter.Limit <= 0 || count < filter.Limit; {
		page.Limit = pageSize
		if filter.Limit > 0 {
			page.Limit = min(pageSize, filter.Limit-count)
		}
		found, err := get[[]Recording](ctx, c, api.RecordingsPath+"?"+page.query().Encode())
		if err != nil {
			return nil, err
		}
		pages = append(pages, found)
		count += len(found)
		if len(found) < page.Limit {
			break
		}
		page.After = found[len(found)-1].ID
	}
	if count == 0 {
		return []Recording{}, nil
	}
	return slices.Concat(pages...), nil
}

// Newest returns the matching recording with the highest id, or ErrNotFound.
func (c *Client) Newest(ctx context.Context, filter Filter) (Recording, error) {
	return c.newest(ctx, filter, "")
}

func (c *Client) newest(ctx context.Context, filter Filter, moreParameters string) (Recording, error) {
	filter.Limit = 1
	found, err := get[[]Recording](ctx, c, api.RecordingsPath+"?order=newest&"+filter.query().Encode()+moreParameters)
	if err != nil {
		return Recording{}, err
	}
	if len(found) == 0 && filter.Channel == "" {
		return Recording{}, fault.New(fault.NotFound, "no recording matches; list the recordings to see what there is")
	} else if len(found) == 0 {
		return Recording{}, fault.New(fault.NotFound,
			"there is no such recording of channel %q; list the recordings to see what there is", filter.Channel)
	}
	return found[0], nil
}

// Stop ends a recording after all that was appended, and returns once a majority has synced it.
// Stopping a stopped recording does nothing, even if it has rolled and its channel goes on: see StopChain.
func (c *Client) Stop(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.StopPath, id), api.NewOnce())
}

// Extend makes a stopped recording active again, from its stop position.
func (c *Client) Extend(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.ExtendPath, id), api.NewOnce())
}

// Truncate drops a stopped recording's messages from a position on.
func (c *Client) Truncate(ctx context.Context, id RecordingID, at Position) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.TruncatePath, id), api.At{Once: api.NewOnce(), Position: &at})
}

// Rename moves a recording to another channel. Its producers and readers carry on.
func (c *Client) Rename(ctx context.Context, id RecordingID, channel string) (Recording, error) {
	if err := checkText("channel", channel); err != nil {
		return Recording{}, err
	}
	return post[Recording](ctx, c, api.For(api.RenamePath, id), api.Rename{Once: api.NewOnce(), Channel: channel})
}

// Purge deletes a stopped recording on every member.
func (c *Client) Purge(ctx context.Context, id RecordingID) error {
	_, err := post[api.None](ctx, c, api.For(api.PurgePath, id), api.NewOnce())
	return err
}
