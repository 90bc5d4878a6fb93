package client

import (
	"context"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// SetRetention replaces a recording's limits. From then on the leader deletes its oldest segments
// while it is larger than MaxBytes or all their messages are older than MaxAge. It spares detached
// segments, and what a hold, a lease or a replay to a subscription needs. WouldExpire shows the effect first.
// The limits of a chain's newest day cover all its days. Those of a day that has ended cover that one alone.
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
	return post[Recording](ctx, c, api.For(api.SetHoldPath, id), api.Hold{
		At:   api.At{Once: api.NewOnce(), Position: &from},
		Name: name,
	})
}

// Release removes a hold. One that does not exist is ErrNotFound.
func (c *Client) Release(ctx context.Context, id RecordingID, name string) (Recording, error) {
	if err := checkText("hold", name); err != nil {
		return Recording{}, err
	}
	return post[Recording](ctx, c, api.For(api.ReleasePath, id), api.Hold{At: api.At{Once: api.NewOnce()}, Name: name})
}

// WouldExpire returns the positions that some limits would delete at once, and changes nothing.
func (c *Client) WouldExpire(ctx context.Context, id RecordingID, limits Retention) (Range, error) {
	path := fmt.Sprintf("%s?max_bytes=%d&max_age_ns=%d", api.For(api.RetentionPath, id), limits.MaxBytes, limits.MaxAge)
	return get[Range](ctx, c, path)
}

// Lease sets or renews the caller's lease of that name, and returns how long it lasts. It needs only
// the role read.
func (c *Client) Lease(ctx context.Context, id RecordingID, name string, from Position) (time.Duration, error) {
	leased, err := post[api.Leased](ctx, c, api.For(api.LeasePath, id), api.Lease{
		At:   api.At{Once: api.NewOnce(), Position: &from},
		Name: name,
	})
	return leased.Lasts, err
}

// EndLease removes the caller's lease of that name, if there is one.
func (c *Client) EndLease(ctx context.Context, id RecordingID, name string) error {
	_, err := post[api.Leased](ctx, c, api.For(api.LeasePath, id), api.Lease{
		At:   api.At{Once: api.NewOnce()},
		Name: name,
	})
	return err
}
