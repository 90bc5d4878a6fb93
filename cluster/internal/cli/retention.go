package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/settings"
)

func init() {
	register("", retainCommand, func(*app) *cobra.Command {
		return &cobra.Command{Use: "hold", GroupID: sectionRecord, Short: "Keep a recording's messages from a position on"}
	})
	register("hold", holdSetCommand, holdReleaseCommand, holdListCommand)
}

func retainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "retain REC", GroupID: sectionRecord,
		Short: "Limit a recording by size or age",
		Long: `Have the leader delete a recording's oldest segments, detached ones too, while it is larger than
--size or all their messages are older than --age. It spares the newest segment and whatever is held.

A limit that is not named stays as it is, and 0 removes one. With neither, the limits are shown.`,
		Example: "  clusterctl retain orders --size 50GiB --age 30d\n  clusterctl retain orders --age 0",
	}
	var given client.Retention
	flags := cmd.Flags()
	flags.Var(settings.Size(&given.MaxBytes, 0, settings.MaxSize), "size", "the most to keep, such as 50GiB")
	flags.Var((*span)(&given.MaxAge), "age", "how long to keep a message, such as 90m or 30d")
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) (err error) {
		limits := r.Retention
		if flags.Changed("size") {
			limits.MaxBytes = given.MaxBytes
		}
		if flags.Changed("age") {
			limits.MaxAge = given.MaxAge
		}
		if limits != r.Retention {
			if r, err = c.SetRetention(ctx, r.ID, limits); err != nil {
				return err
			}
		}
		return report(a, r, func(p page) { p.linef("%s keeps %s", title(r), retained(r.Retention)) })
	})
}

func retained(limits client.Retention) string {
	var words []string
	if limits.MaxBytes > 0 {
		words = append(words, "at most "+settings.FormatSize(limits.MaxBytes))
	}
	if limits.MaxAge > 0 {
		words = append(words, "the last "+(*span)(&limits.MaxAge).String())
	}
	if words == nil {
		return "everything"
	}
	return strings.Join(words, " of ")
}

func holdSetCommand(a *app) *cobra.Command {
	var name string
	var from client.Position
	cmd := &cobra.Command{
		Use: "set REC NAME POS", Short: "Set or move a hold",
		Long: `Keep every message from POS on. Retention stops short of it, and a purge, truncation, detach or
migration that would take a held message away is refused.`,
		Example: "  clusterctl hold set orders audit 1000000",
		Args: cobra.MatchAll(arguments, func(_ *cobra.Command, args []string) (err error) {
			name = args[1]
			from, err = parsePosition(args[2])
			return err
		}),
	}
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.holds(c.Hold(ctx, r.ID, name, from))
	})
}

func holdReleaseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "release REC NAME", Short: "Remove a hold", Example: "  clusterctl hold release orders audit"}
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.holds(c.Release(ctx, r.ID, cmd.Flags().Arg(1)))
	})
}

func holdListCommand(a *app) *cobra.Command {
	return a.onRecording(&cobra.Command{
		Use: "list REC", Short: "List a recording's holds", Example: "  clusterctl hold list orders",
	}, func(_ context.Context, _ *client.Client, r client.Recording) error { return a.holds(r, nil) })
}

func (a *app) holds(r client.Recording, err error) error {
	if err != nil {
		return err
	}
	if r.Holds == nil {
		r.Holds = map[string]client.Position{}
	}
	return report(a, r.Holds, func(p page) {
		p.row("HOLD", "FROM")
		for _, name := range slices.Sorted(maps.Keys(r.Holds)) {
			p.row(name, commas(r.Holds[name]))
		}
	})
}

func describeRetention(p page, r client.Recording) {
	if r.DetachedFrom < r.Start {
		p.row("detached", positions(r.DetachedFrom, r.Start))
	}
	if r.Retention != (client.Retention{}) {
		p.row("keeps", retained(r.Retention))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Holds)) {
		p.row("hold", fmt.Sprintf("%q, from position %s", name, commas(r.Holds[name])))
	}
}
