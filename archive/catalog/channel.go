package catalog

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// DefaultStream is the stream of a recording that is started without naming one.
const DefaultStream StreamID = 1

// Current returns the active recording of a channel and stream, or else the one with the highest id, or nil.
func (c *Catalog) Current(channel string, stream StreamID) *Recording {
	if active := c.Active(channel, stream); active != nil {
		return active
	}
	return first(c.Recordings.find(streamTerm(byStream, channel, stream), newestFirst))
}

// newestOf returns the recording of a channel with the highest id, on whichever stream, or nil.
func (c *Catalog) newestOf(channel string) *Recording {
	return first(c.Recordings.find(term{kind: byChannel, name: channel}, newestFirst))
}

// Named returns the recording that a channel's name means: the current one of the stream. Without a
// stream, that is the one that is active or, if none is, the one with the newest recording.
func (c *Catalog) Named(channel string, stream *StreamID) (*Recording, error) {
	if stream != nil {
		active := slices.Collect(c.Recordings.find(streamTerm(byActiveStream, channel, *stream), oldestFirst))
		if len(active) > 1 {
			return nil, errSeveralPublishers(active)
		}
		if r := c.Current(channel, *stream); r != nil {
			return r, nil
		}
		return nil, fault.New(fault.NotFound,
			"there is no recording of channel %q on stream %d; list the recordings to see what there is",
			channel, *stream)
	}
	newest := c.newestOf(channel)
	active := slices.Collect(c.Recordings.find(term{kind: byActiveChannel, name: channel}, oldestFirst))
	switch {
	case newest == nil:
		return nil, fault.New(fault.NotFound,
			"there is no recording of channel %q; list the recordings to see what there is", channel)
	case len(active) == 0:
		return newest, nil
	case len(active) == 1:
		return active[0], nil
	}
	slices.SortStableFunc(active, func(a, b *Recording) int { return cmp.Compare(a.Stream, b.Stream) })
	if active[0].Stream == active[1].Stream {
		return nil, errSeveralPublishers(active)
	}
	return nil, fault.New(fault.Invalid,
		"channel %q is active on %d streams, among them %d and %d; name one with --stream, or give a recording's id",
		channel, len(active), active[0].Stream, active[1].Stream)
}

func errSeveralPublishers(active []*Recording) error {
	return fault.New(fault.Invalid,
		"channel %q has several Aeron publishers, among them those of recordings %d and %d; give a recording's id",
		active[0].Channel, active[0].ID, active[1].ID)
}

// CheckUnambiguous refuses a number, as a user has typed it, that is also the name of a channel and
// would then mean another recording.
func (c *Catalog) CheckUnambiguous(id RecordingID) error {
	name := strconv.FormatUint(uint64(id), 10)
	if r := c.newestOf(name); r != nil {
		return CheckSame(id, r.ID)
	}
	return nil
}

// CheckSame is CheckUnambiguous for a caller that has found the newest recording of that channel.
func CheckSame(id, ofChannel RecordingID) error {
	if id == ofChannel {
		return nil
	}
	return fault.New(fault.Invalid,
		"%d may be a recording's id, and is also the name of the channel of recording %d; "+
			"add --by-id or --by-name (in HTTP, by_id or by_name)",
		id, ofChannel)
}

// CheckStream refuses a recording that is not on the stream that was named with it, if one was.
func CheckStream(id RecordingID, has StreamID, named *StreamID) error {
	if named != nil && *named != has {
		return fault.New(fault.Invalid,
			"recording %d is on stream %d, not %d; leave the stream out, or give a channel's name", id, has, *named)
	}
	return nil
}
