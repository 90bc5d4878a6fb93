package client

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Segment is one file of a recording. Sealed segments are the same bytes on every member.
type Segment struct {
	First Position `json:"first"`
	End   Position `json:"end"`
	Bytes int64    `json:"bytes"`
}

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
