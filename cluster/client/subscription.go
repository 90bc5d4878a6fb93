package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/replay"
)

// SendOptions selects what Send replays. Member must be empty.
type SendOptions struct {
	ReplayOptions
	// Bound, if set, is a position at which the replay waits until RaiseBound moves it.
	Bound *Position
}

// Send asks for a replay that another process takes with Receive. The range is fixed now, and the
// replay waits in the catalog until it is finished or stopped.
func (c *Client) Send(ctx context.Context, id RecordingID, subscription string, options SendOptions) (Replay, error) {
	return c.send(ctx, api.ReplayQuery{Recording: id}, subscription, options)
}

// SendName is Send for a name, which means what it does to ReplayName. A time range must lie in one chain.
func (c *Client) SendName(ctx context.Context, name Name, subscription string, options SendOptions) (Replay, error) {
	query, err := name.query()
	if err != nil {
		return Replay{}, err
	}
	return c.send(ctx, query, subscription, options)
}

func (c *Client) send(
	ctx context.Context, query api.ReplayQuery, subscription string, options SendOptions,
) (Replay, error) {
	request := api.Deliver{Once: api.NewOnce(), Subscription: subscription, Query: query, Bound: options.Bound}
	if options.Stale {
		return Replay{}, fault.New(fault.Invalid, "a replay to a subscription needs a leader, so it cannot be stale")
	}
	if options.Member != "" {
		return Replay{}, fault.New(fault.Invalid, "a replay to a subscription comes from any member; name none")
	}
	if err := errors.Join(checkText("subscription", subscription), options.fill(&request.Query)); err != nil {
		return Replay{}, err
	}
	if err := c.confirmPrimary(ctx); err != nil {
		return Replay{}, err
	}
	return post[Replay](ctx, c, api.DeliverPath, request)
}

// confirmPrimary comes before a change that a standby would take too. No refusal would then tell the client of a
// switch, and a replay would wait at a site that its receiver has left.
func (c *Client) confirmPrimary(ctx context.Context) error {
	return c.withLeader(PrimaryOnly(ctx), c.timeout, func(ctx context.Context, to leader) error {
		return c.directory.review(ctx, to.respondent(), nil)
	})
}

// RaiseBound lets a bounded replay go on up to a position.
func (c *Client) RaiseBound(ctx context.Context, id ReplayID, to Position) error {
	_, err := post[api.None](ctx, c, api.BoundPath, api.OnDelivery{
		At: api.At{Once: api.NewOnce(), Position: &to},
		ID: string(id),
	})
	return err
}

// Delivery is a replay that was sent to a subscription. Beside a Reader's errors, Next gives
// ErrStopped if the replay was stopped, and ErrFenced if another receiver has taken it over.
type Delivery struct {
	*Reader
	ID ReplayID
}

// Receive waits for the oldest unfinished replay to a subscription, and takes it from its start, even
// from another receiver. So one whose receiver died is not lost. Read it, call Finish, and close it.
func (c *Client) Receive(ctx context.Context, subscription string) (*Delivery, error) {
	if err := checkText("subscription", subscription); err != nil {
		return nil, err
	}
	for {
		request := api.Take{Once: api.NewOnce(), Subscription: subscription}
		taken, err := await[api.Taken](ctx, c, time.Second, http.MethodPost, api.TakePath, request)
		if err != nil {
			return nil, err
		}
		if want := taken.Range; want != nil {
			r := &Reader{client: c}
			r.adopt(api.ReplayPlan{ReplayRange: *want})
			r.merge = replay.New(replay.Config{From: r.cursor, Sources: r.sources, Timeout: c.timeout})
			return &Delivery{r, ReplayID(fmt.Sprint(want.Delivery))}, nil
		}
	}
}

// Finish removes the replay, read to its end or not, so that Receive goes on to the next.
func (d *Delivery) Finish(ctx context.Context) error {
	_, err := post[api.None](ctx, d.client, api.FinishPath, api.OnDelivery{
		At:    api.At{Once: api.NewOnce()},
		ID:    string(d.ID),
		Taken: d.bounds.Taken,
	})
	return err
}
