package client

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Segments lists a recording's segments, in order.
func (c *Client) Segments(ctx context.Context, id RecordingID) ([]Segment, error) {
	return get[[]Segment](ctx, c, api.For(api.SegmentsPath, id))
}

// DetachSegments raises a recording's start to the first position of the segment that holds
// before. Each member moves the earlier files to the recording's "detached" folder.
func (c *Client) DetachSegments(ctx context.Context, id RecordingID, before Position) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.DetachPath, id), api.At{Once: api.NewOnce(), Position: &before})
}

// PurgeSegments is DetachSegments and DeleteDetachedSegments in one step.
func (c *Client) PurgeSegments(ctx context.Context, id RecordingID, before Position) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.PurgeSegmentsPath, id), api.At{Once: api.NewOnce(), Position: &before})
}

// DeleteDetachedSegments deletes a recording's detached files on every member.
func (c *Client) DeleteDetachedSegments(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.DeleteDetachedPath, id), api.NewOnce())
}

// AttachSegments lowers a recording's start again, over the files in the recording's "detached" or
// "staging" folder on any member. It goes down to the segment that holds from, or with nil over all
// that was detached or is there. Every batch is checked, and a majority has synced it on return. A
// segment that is missing (ErrNotFound), foreign (ErrConflict) or ErrDamaged changes nothing.
func (c *Client) AttachSegments(ctx context.Context, id RecordingID, from *Position) (Recording, error) {
	for request := (api.At{Once: api.NewOnce(), Position: from}); ; {
		turn, err := post[api.Attaching](ctx, c, api.For(api.AttachPath, id), request)
		if err != nil || !turn.Unfinished {
			return turn.Recording, err
		}
	}
}

// MigrateSegments moves all of a stopped recording onto the end of another that it adjoins, and
// leaves it empty. It returns the destination, which may be active if it gets a new front.
func (c *Client) MigrateSegments(ctx context.Context, source, destination RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.MigratePath, destination), api.Migrate{
		Once:   api.NewOnce(),
		Source: source,
	})
}
