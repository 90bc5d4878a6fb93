package client

import (
	"context"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// AeronSubscriptions lists what Aeron clients have asked the cluster to record, oldest first.
func (c *Client) AeronSubscriptions(ctx context.Context) ([]AeronSubscription, error) {
	return get[[]AeronSubscription](ctx, c, api.AeronSubscriptionsPath)
}

// EndAeronSubscription stops a subscription's recordings, and has it take no more. One that is gone is no error.
func (c *Client) EndAeronSubscription(ctx context.Context, id SubscriptionID) error {
	_, err := post[api.None](ctx, c, api.EndAeronSubscriptionPath, api.EndAeronSubscription{ID: id})
	return err
}
