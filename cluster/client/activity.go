package client

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ReplayID names a replay: a number for one to a subscription, and otherwise the member that serves
// it and a number. A reader that moves to another member gets a new one.
type ReplayID string

// Replay describes a replay that is running, or that waits for its receiver.
type Replay struct {
	ID        ReplayID    `json:"id"`
	Recording RecordingID `json:"recording"`
	From      Position    `json:"from"`
	// Position is how far it has been sent.
	Position Position `json:"position"`
	// Until is nil for a replay that follows without an end.
	Until        *Position `json:"until,omitempty"`
	Subscription string    `json:"subscription,omitempty"`
	Bound        *Position `json:"bound,omitempty"`
	// Member serves it to Address. Both are empty while it has no receiver.
	Member  string    `json:"member,omitempty"`
	Address string    `json:"address,omitempty"`
	Since   time.Time `json:"since"`
}

// Producer describes a connected publisher.
type Producer struct {
	Recording RecordingID `json:"recording"`
	// Name is as in Message.Producer.
	Name string `json:"name"`
	// Next is the number after its newest stored message.
	Next    Sequence  `json:"next"`
	Address string    `json:"address"`
	Since   time.Time `json:"since"`
}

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
