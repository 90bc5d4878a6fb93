package client

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// Status asks the members for their state. It needs no leader, and fails with ErrUnavailable only
// if nobody answers.
func (c *Client) Status(ctx context.Context) (Status, error) {
	answered, err := c.directory.ask(ctx, 0)
	if err != nil {
		return Status{}, err
	}
	status, err := c.firstStatus(ctx, answered)
	if err != nil && transient(err) {
		// A round ends at the first member that names a leader, and that one may have stopped since.
		rest := slices.DeleteFunc(c.directory.all(), func(to transport.Target) bool { return isAmong(answered, to) })
		if status, failed := c.firstStatus(ctx, rest); failed == nil {
			return status, nil
		}
	}
	if err != nil {
		return Status{}, fault.From(err, fault.Unavailable)
	}
	return status, nil
}

// firstStatus asks the members in turn until one answers.
func (c *Client) firstStatus(ctx context.Context, members []transport.Target) (status Status, err error) {
	const limit = 4 * time.Second // a member gives its peers one second
	err = ErrUnavailable
	for _, to := range members {
		asking, cancel := context.WithTimeout(ctx, limit)
		status, err = transport.Call[Status](asking, c.dialer, to, http.MethodGet, api.StatusPath, api.None{})
		cancel()
		if err == nil {
			break
		}
	}
	return status, err
}
