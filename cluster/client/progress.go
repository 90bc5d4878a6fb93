package client

import (
	"context"
	"errors"
)

// whileProgressing is withLeader for a change that may be slow. The leader answers such a request after each
// turn of work, with the position that it has reached. Each new position begins the timeout afresh.
func (c *Client) whileProgressing(ctx context.Context, attempt func(context.Context, leader) error) error {
	var reached Position
	for {
		advanced := false
		err := c.withLeader(ctx, c.timeout, func(ctx context.Context, to leader) error {
			err := attempt(ctx, to)
			turn, answered := errors.AsType[*Error](err)
			advanced = answered && transient(err) && turn.Position != nil && *turn.Position != reached
			if !advanced {
				return err
			}
			reached = *turn.Position
			return nil
		})
		if !advanced {
			return err
		}
	}
}
