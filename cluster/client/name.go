package client

import (
	"context"
	"errors"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Name is a recording as a user writes it: an id, or a channel's name.
//
// A channel means its active recording or, if none is, its newest one. Stream narrows that to one
// stream. A name that could mean two recordings is ErrInvalid.
type Name struct {
	Text   string
	Stream *StreamID
	// ByName takes a number as a channel's name. ByID takes it as an id even if there is such a channel.
	ByName, ByID bool
}

// ID returns the id that the name is, or 0 if it is a channel's. That never depends on what exists,
// so a purged id cannot come to mean some channel.
func (n Name) ID() (RecordingID, error) {
	id, err := strconv.ParseUint(n.Text, 10, 64)
	isNumber := err == nil && n.Text[0] != '0'
	switch {
	case n.Text == "":
		return 0, fault.New(fault.Invalid, "the name is empty; give a recording's id or a channel's name")
	case n.ByID && n.ByName:
		return 0, fault.New(fault.Invalid, "a recording is named either by id or by name; ask for one of the two")
	case n.ByID && !isNumber:
		return 0, fault.New(fault.Invalid, "%.64q is not a recording's id; use the number from the list of recordings",
			n.Text)
	case n.ByName || !isNumber:
		return 0, checkText("channel", n.Text)
	}
	return RecordingID(id), nil
}

// Find returns the recording that a name means.
func (c *Client) Find(ctx context.Context, name Name) (Recording, error) {
	return c.find(ctx, name, c.Describe)
}

// FindNewestDay is Find for what belongs to a whole chain. It takes an id as NewestDay does.
func (c *Client) FindNewestDay(ctx context.Context, name Name) (Recording, error) {
	return c.find(ctx, name, c.NewestDay)
}

func (c *Client) find(
	ctx context.Context, name Name, describe func(context.Context, RecordingID) (Recording, error),
) (Recording, error) {
	id, err := name.ID()
	if err != nil {
		return Recording{}, err
	}
	if id == 0 {
		return c.newest(ctx, Filter{Channel: name.Text, Stream: name.Stream}, "&named=true")
	}
	if !name.ByID {
		namesake, err := c.Newest(ctx, Filter{Channel: name.Text})
		if err == nil {
			err = catalog.CheckSame(id, namesake.ID)
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Recording{}, err
		}
	}
	recording, err := describe(ctx, id)
	if err != nil {
		return Recording{}, err
	}
	return recording, catalog.CheckStream(id, recording.Stream, name.Stream)
}

// ReplayName is Replay or ReplayChannel, whichever the name calls for.
func (c *Client) ReplayName(ctx context.Context, name Name, options ReplayOptions) (*Reader, error) {
	query, err := name.query()
	if err != nil {
		return nil, err
	}
	return c.replay(ctx, query, options)
}

func (n Name) query() (api.ReplayQuery, error) {
	id, err := n.ID()
	query := api.ReplayQuery{Recording: id, Stream: n.Stream, Unambiguous: id != 0 && !n.ByID}
	if id == 0 {
		query.Channel = n.Text
	}
	return query, err
}
