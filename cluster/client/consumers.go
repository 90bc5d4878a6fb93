package client

import (
	"context"
	"net/url"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

type (
	// ConsumerStatus describes a named cursor on a channel. Package model lists its fields, under Consumer.
	ConsumerStatus = model.Consumer
	// ConsumerState says whether a consumer is being read, and whether it can be.
	ConsumerState = model.ConsumerState
)

// The states of a consumer. One that is overtaken or cut goes on only once its cursor has been set.
const (
	ConsumerRunning   = model.ConsumerRunning   // a process has it open
	ConsumerIdle      = model.ConsumerIdle      // none has
	ConsumerOvertaken = model.ConsumerOvertaken // messages that it had not read were deleted
	ConsumerCut       = model.ConsumerCut       // messages that it had read were truncated or lost
)

// Consumers lists a channel's consumers, running or not. An empty channel means all.
func (c *Client) Consumers(ctx context.Context, channel string) ([]ConsumerStatus, error) {
	return get[[]ConsumerStatus](ctx, c, api.ConsumersPath+"?channel="+url.QueryEscape(channel))
}

// SetConsumer moves a consumer's cursor to a position, forward or back, and fences its process. It makes the
// consumer if there is none. The caller must be the one that made it, or have the role write.
func (c *Client) SetConsumer(ctx context.Context, channel Name, consumer string, to Position) (ConsumerStatus, error) {
	return c.setConsumer(ctx, channel, consumer, api.SetConsumer{Place: api.Place{Position: &to}})
}

// SetConsumerSince is SetConsumer to the first message stamped at or after a time, or else to the end.
func (c *Client) SetConsumerSince(
	ctx context.Context, channel Name, consumer string, since time.Time,
) (ConsumerStatus, error) {
	return c.setConsumer(ctx, channel, consumer, api.SetConsumer{Since: since})
}

func (c *Client) setConsumer(
	ctx context.Context, channel Name, consumer string, request api.SetConsumer,
) (_ ConsumerStatus, err error) {
	request.OnConsumer, err = onConsumer(channel, consumer)
	if err != nil {
		return ConsumerStatus{}, err
	}
	return post[ConsumerStatus](ctx, c, api.SetConsumerPath, request)
}

// HoldForConsumer says whether retention waits for a consumer. It needs the role admin. A consumer that is held
// and never read keeps its channel growing without limit.
func (c *Client) HoldForConsumer(
	ctx context.Context, channel Name, consumer string, hold bool,
) (ConsumerStatus, error) {
	on, err := onConsumer(channel, consumer)
	if err != nil {
		return ConsumerStatus{}, err
	}
	return post[ConsumerStatus](ctx, c, api.HoldConsumerPath, api.HoldConsumer{OnConsumer: on, Release: !hold})
}

// DeleteConsumer removes a consumer and fences its process. It needs the same right as SetConsumer.
func (c *Client) DeleteConsumer(ctx context.Context, channel Name, consumer string) error {
	on, err := onConsumer(channel, consumer)
	if err != nil {
		return err
	}
	_, err = post[api.None](ctx, c, api.DeleteConsumerPath, on)
	return err
}

func onConsumer(channel Name, consumer string) (api.OnConsumer, error) {
	id, err := channel.ID()
	if err != nil {
		return api.OnConsumer{}, err
	}
	on := api.OnConsumer{
		Once: api.NewOnce(), Name: consumer, Recording: id, Stream: channel.Stream, Unambiguous: id != 0 && !channel.ByID,
	}
	if id == 0 {
		on.Channel = channel.Text
	}
	return on, checkText("consumer", consumer)
}
