package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("aeron", aeronSubscriptionsCommand)
	register("aeron", aeronUnsubscribeCommand)
}

func aeronSubscriptionsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "subscriptions",
		Args:    arguments,
		Short:   "List what Aeron clients have asked to have recorded",
		Example: "  clusterctl aeron subscriptions",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			subscriptions, err := c.AeronSubscriptions(ctx)
			if err != nil {
				return err
			}
			return report(a, subscriptions, func(p page) {
				p.row("ID", "STREAM", "RECORDINGS", "CHANNEL")
				for _, s := range subscriptions {
					recordings := strings.Trim(fmt.Sprint(s.Recordings), "[]")
					p.row(fmt.Sprint(s.ID), fmt.Sprint(s.Stream), recordings, s.Channel)
				}
			})
		}),
	}
}

func aeronUnsubscribeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "unsubscribe ID",
		Args:    arguments,
		Short:   "End a subscription, and stop its recordings",
		Example: "  clusterctl aeron unsubscribe 17",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			const seeList = `"clusterctl aeron subscriptions" lists them`
			number, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return usagef("%q is not the id of a subscription; %s", args[0], seeList)
			}
			id := client.SubscriptionID(number)
			subscriptions, err := c.AeronSubscriptions(ctx)
			if err != nil {
				return err
			}
			at := slices.IndexFunc(subscriptions, func(s client.AeronSubscription) bool { return s.ID == id })
			if at < 0 {
				return fault.New(fault.NotFound, "there is no subscription %d; %s", id, seeList)
			}
			if err := c.EndAeronSubscription(ctx, id); err != nil {
				return err
			}
			ended := subscriptions[at]
			return report(a, ended, func(p page) { p.linef("%s is no longer recorded", ended.Channel) })
		}),
	}
}
