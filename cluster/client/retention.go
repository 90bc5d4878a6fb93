package client

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Retention limits a recording by size or by age. A zero field sets no limit.
type Retention = catalog.Retention

// SetRetention replaces a recording's limits. From then on the leader deletes its oldest segments,
// detached ones too, while it is larger than MaxBytes or all their messages are older than MaxAge.
// It never deletes the newest segment, or a message that is held.
func (c *Client) SetRetention(ctx context.Context, id RecordingID, limits Retention) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.RetentionPath, id), api.Retain{Once: api.NewOnce(), Retention: limits})
}

// Hold keeps every message from a position on, until the name is released or held elsewhere.
// Retention stops short of it, and a purge, truncation, detach or migration that would take a held
// message away is ErrConflict. A position below the recording's start is ErrPurged.
func (c *Client) Hold(ctx context.Context, id RecordingID, name string, from Position) (Recording, error) {
	if err := checkText("hold", name); err != nil {
		return Recording{}, err
	}
	return post[Recording](ctx, c, api.For(api.SetHoldPath, id), api.Hold{At: api.At{Once: api.NewOnce(), Position: &from}, Name: name})
}

// Release removes a hold. One that does not exist is ErrNotFound.
func (c *Client) Release(ctx context.Context, id RecordingID, name string) (Recording, error) {
	if err := checkText("hold", name); err != nil {
		return Recording{}, err
	}
	return post[Recording](ctx, c, api.For(api.ReleasePath, id), api.Hold{At: api.At{Once: api.NewOnce()}, Name: name})
}
