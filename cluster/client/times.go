package client

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// PositionAt returns the position of the first message stamped at or after t, or the recording's end.
// If that message may have been purged or detached, the error is ErrPurged, with the recording's start.
func (c *Client) PositionAt(ctx context.Context, id RecordingID, t time.Time) (Position, error) {
	found, err := c.locate(ctx, api.ReplayQuery{Recording: id, Since: new(wire.TimeOf(t))})
	return found.Position, err
}

// PositionAtName is PositionAt in what a name means: one recording if it is an id, and all days if it is a channel's.
func (c *Client) PositionAtName(ctx context.Context, name Name, t time.Time) (Position, error) {
	r, err := c.Find(ctx, name)
	if err != nil {
		return 0, err
	}
	moment := api.ReplayQuery{Recording: r.ID, Since: new(wire.TimeOf(t))}
	if id, _ := name.ID(); id == 0 {
		moment.Recording = r.ChainID()
		moment.AllDays = true
	}
	found, err := c.locate(ctx, moment)
	return found.Position, err
}

// locate finds the time at which a query begins.
func (c *Client) locate(ctx context.Context, moment api.ReplayQuery) (api.Located, error) {
	query := url.Values{
		"time":         {moment.Since.Std().UTC().Format(time.RFC3339Nano)},
		"allow_purged": {strconv.FormatBool(moment.AllowPurged)},
		"all_days":     {strconv.FormatBool(moment.AllDays)},
	}
	return get[api.Located](ctx, c, api.For(api.PositionPath, moment.Recording)+"?"+query.Encode())
}

// applyPending skips the batch that has just begun, or ends the range, as its time demands.
func (r *Reader) applyPending(h batch.Header) {
	pending := &r.bounds.Pending
	switch {
	case pending.Before != nil && h.Time >= *pending.Before:
		r.endAt(r.cursor.Position)
	case pending.Since != nil && h.Time < *pending.Since:
		r.cursor = Cursor{Position: min(h.End(), r.piece.End), Span: r.piece.Span}
		r.body = nil
	case pending.Since != nil:
		if pending.Length != nil && *pending.Length < uint64(r.bounds.Until-r.cursor.Position) {
			r.endAt(r.cursor.Position + Position(*pending.Length))
		}
		pending.Since, pending.Length = nil, nil
	}
}

// askIfOver ends a range whose time has passed in silence. The leader's clock decides.
func (r *Reader) askIfOver(ctx context.Context) error {
	before := r.bounds.Pending.Before
	if before == nil || time.Now().Before(before.Std()) {
		return nil
	}
	found, err := r.client.locate(ctx, api.ReplayQuery{
		Recording: r.bounds.Recording, Since: before, AllowPurged: true, AllDays: !r.bounds.OneDay,
	})
	if errors.Is(err, ErrNotFound) {
		return nil // the day has just been purged, and the stream will say what that means for this reader
	}
	if err == nil && found.Final {
		r.bounds.Pending.Before = nil
		r.endAt(max(found.Position, r.cursor.Position))
	}
	return err
}

func (r *Reader) endAt(until Position) {
	r.bounds.Until = min(r.bounds.Until, until)
	r.piece.End = min(r.piece.End, until)
}
