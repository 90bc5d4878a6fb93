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
	// A round ends at the first member that names a leader, and that one may be sick, or have stopped since.
	all, _ := c.directory.all()
	rest := slices.DeleteFunc(all, func(to transport.Target) bool { return isAmong(answered, to) })
	members := slices.Concat(answered, rest, c.directory.unproven())
	first := race[Status]{
		tries: len(members),
		try:   func(ctx context.Context, i int) (Status, error) { return c.statusFrom(ctx, members[i]) },
	}.run(ctx)
	if first.err != nil {
		return Status{}, fault.GaveUp(first.err)
	}
	return first.answer, nil
}

func (c *Client) statusFrom(ctx context.Context, member transport.Target) (Status, error) {
	const timeout = 4 * time.Second // a member gives its peers one second
	ctx, limit := withStallLimit(ctx, timeout)
	defer limit.release()
	return transport.Call[Status](ctx, c.dialer, member, http.MethodGet, api.StatusPath, api.None{})
}
