package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", consumersCommand, func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "consumer",
			GroupID: sectionRecord,
			Short:   "Move or delete a consumer, or have retention wait for it",
		}
	})
	register("consumer", consumerSetCommand, consumerDeleteCommand, consumerHoldCommand, consumerReleaseCommand)
}

func consumersCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "consumers [CHANNEL]", GroupID: sectionRecord, Args: arguments,
		Short: "List the consumers, running or not, with their lag",
		Long: `List the named cursors that "replay --consumer" and applications keep in the cluster.

LAG counts the messages that a consumer has not committed, and OLDEST is the age of the first of them.`,
		Example: "  clusterctl consumers\n  clusterctl consumers orders --json",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			consumers, err := c.Consumers(ctx, strings.Join(args, ""))
			if err != nil {
				return err
			}
			return report(a, consumers, func(p page) { listConsumers(p, consumers...) })
		}),
	}
}

func listConsumers(p page, consumers ...client.ConsumerStatus) {
	p.row("CONSUMER", "CHANNEL", "STREAM", "POSITION", "LAG", "OLDEST", "STATE")
	for _, k := range consumers {
		oldest := "-"
		switch {
		case !k.OldestUnread.IsZero():
			oldest = age(time.Duration(k.AgeSeconds * float64(time.Second)))
		case k.Lag > 0:
			oldest = "?"
		}
		state := string(k.State)
		if k.Holding {
			state += ", holding"
		}
		if k.AtRisk {
			state += ", at risk"
		}
		p.row(k.Name, k.Channel, fmt.Sprint(k.Stream), commas(k.Position), commas(k.Lag), oldest, state)
	}
}

// onConsumer gives cmd an action on the consumer that its arguments NAME REC name.
func (a *app) onConsumer(
	cmd *cobra.Command, do func(ctx context.Context, c *client.Client, channel client.Name, consumer string) error,
) *cobra.Command {
	selected := newSelector(cmd)
	if cmd.Args == nil {
		cmd.Args = arguments
	}
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) error {
		channel, _, err := selected.name(args[1])
		if err != nil {
			return err
		}
		return do(ctx, c, channel, args[0])
	})
	return cmd
}

func (a *app) consumer(k client.ConsumerStatus, err error) error {
	if err != nil {
		return err
	}
	return report(a, k, func(p page) { listConsumers(p, k) })
}

func consumerSetCommand(a *app) *cobra.Command {
	var position client.Position
	var since time.Time
	cmd := &cobra.Command{
		Use: "set NAME REC [POS]", Short: "Move a consumer's cursor, or make a consumer",
		Long: `Have a consumer go on from position POS, or from the first message recorded at or after --since.
This is the only way back, and the way on for a consumer that retention or a truncation has stopped.
A process that has the consumer open is fenced. With "--since 0s" it gets only what is still to come.

` + timeHelp,
		Example: "  clusterctl consumer set audit orders 1000\n  clusterctl consumer set audit orders --since 1h",
		Args: cobra.MatchAll(arguments, func(cmd *cobra.Command, args []string) (err error) {
			hasPosition := len(args) == 3
			if hasPosition == cmd.Flags().Changed("since") {
				return usagef("give either POS or --since")
			}
			if hasPosition {
				position, err = parsePosition(args[2])
			}
			return err
		}),
	}
	cmd.Flags().Var((*moment)(&since), "since", "go on from the first message recorded at or after this time")
	return a.onConsumer(cmd, func(ctx context.Context, c *client.Client, channel client.Name, consumer string) error {
		if cmd.Flags().Changed("since") {
			return a.consumer(c.SetConsumerSince(ctx, channel, consumer, since))
		}
		return a.consumer(c.SetConsumer(ctx, channel, consumer, position))
	})
}

func consumerDeleteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete NAME REC", Short: "Remove a consumer",
		Long:    "Forget a consumer's cursor, and fence a process that has it open. No message is deleted.",
		Example: "  clusterctl consumer delete audit orders",
	}
	return a.onConsumer(cmd, func(ctx context.Context, c *client.Client, channel client.Name, consumer string) error {
		if err := c.DeleteConsumer(ctx, channel, consumer); err != nil {
			return err
		}
		deleted := struct {
			Deleted string `json:"deleted"`
		}{consumer}
		return report(a, deleted, func(p page) { p.linef("deleted the consumer %q", consumer) })
	})
}

func consumerHoldCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "hold NAME REC", Short: "Have retention wait for a consumer",
		Long: `Keep retention from deleting what a consumer has not committed. If the consumer is never read, its
channel grows beyond its limits. Only an admin may do this, and then set or delete the consumer.`,
		Example: "  clusterctl consumer hold audit orders",
	}
	return a.onConsumer(cmd, func(ctx context.Context, c *client.Client, channel client.Name, consumer string) error {
		return a.consumer(c.HoldForConsumer(ctx, channel, consumer, true))
	})
}

func consumerReleaseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "release NAME REC", Short: "Let retention overtake a consumer again",
		Example: "  clusterctl consumer release audit orders",
	}
	return a.onConsumer(cmd, func(ctx context.Context, c *client.Client, channel client.Name, consumer string) error {
		return a.consumer(c.HoldForConsumer(ctx, channel, consumer, false))
	})
}
