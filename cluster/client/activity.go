package client

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Replays lists the replays on every member that answers, oldest first. Members that are catching
// up are in Status instead.
func (c *Client) Replays(ctx context.Context) ([]Replay, error) {
	return get[[]Replay](ctx, c, api.ReplaysPath)
}

// Producers lists the publishers that are connected, oldest first.
func (c *Client) Producers(ctx context.Context) ([]Producer, error) {
	return get[[]Producer](ctx, c, api.ProducersPath)
}

// StopReplay ends a replay. Its reader gets what was already sent, and then ErrStopped. It returns
// the replays that it ended, and none is no error: a replay may end by itself at any moment.
func (c *Client) StopReplay(ctx context.Context, id ReplayID) ([]Replay, error) {
	return post[[]Replay](ctx, c, api.StopReplaysPath, api.StopReplays{ID: string(id)})
}

// StopReplays is StopReplay for all of a recording's replays, or of every recording's if id is 0.
func (c *Client) StopReplays(ctx context.Context, id RecordingID) ([]Replay, error) {
	return post[[]Replay](ctx, c, api.StopReplaysPath, api.StopReplays{Recording: id, All: id == 0})
}
