package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

func init() {
	register("", retainCommand, func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "hold",
			GroupID: sectionRecord,
			Short:   "Keep a recording's messages from a position on",
		}
	})
	register("hold", holdSetCommand, holdReleaseCommand, holdListCommand)
}

func retainCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "retain REC", GroupID: sectionRecord,
		Short: "Limit a recording by size or age",
		Long: `Have the leader delete a recording's oldest segments while it is larger than --size or all their
messages are older than --age. It spares detached segments, and whatever a hold, a replication or a
replay to a subscription still needs. It asks first if the new limits would delete something at once.

A channel's name means all its days, and a day that has expired leaves the catalog. The id of a day
that has ended limits that day alone.

--local-size and --local-age delete nothing. They say how much stays on the members once it is in the
cold store, from where the rest replays. Without them, the settings local_size and local_age hold.

A limit that is not named stays as it is, and 0 removes one. With none, the limits are shown.
An age takes s, min, h, d, w, mo (31 days) and y (366 days).`,
		Example: "  clusterctl retain orders --size 50GiB --age 30d\n  clusterctl retain orders --age 0\n" +
			"  clusterctl retain orders --age 7y --local-age 7d",
	}
	var given client.Retention
	flags, confirm := cmd.Flags(), a.confirmation(cmd)
	flags.Var(sizeLimit{settings.Size(&given.MaxBytes, 0, settings.MaxSize)}, "size", "the most to keep, such as 50GiB")
	flags.Var(ageLimit{(*span)(&given.MaxAge)}, "age", "how long to keep a message, such as 90min, 30d or 7y")
	flags.Var(sizeLimit{settings.Size(&given.LocalBytes, 0, settings.MaxSize)}, "local-size",
		"the most to keep on each member, if the cold store has the rest")
	flags.Var((*span)(&given.LocalAge), "local-age", "how long to keep a message on the members")
	return a.onRecording(cmd, func(ctx context.Context, c *client.Client, r client.Recording) (err error) {
		limits := r.Retention
		if flags.Changed("size") {
			limits.MaxBytes = given.MaxBytes
		}
		if flags.Changed("age") {
			limits.MaxAge = given.MaxAge
		}
		if flags.Changed("local-size") {
			limits.LocalBytes = given.LocalBytes
		}
		if flags.Changed("local-age") {
			limits.LocalAge = given.LocalAge
		}
		if limits != r.Retention {
			if err := confirmLimits(ctx, c, confirm, r, limits); err != nil {
				return err
			}
			r, err = setLimits(ctx, c, r.ID, limits, namesChannel(cmd))
			if err != nil {
				return err
			}
		}
		if r.Next != 0 {
			a.notef("%s is a day that has ended, and its channel's limits apply to it too", title(r))
		}
		return report(a, r, func(p page) { p.linef("%s keeps %s", title(r), retained(r.Retention)) })
	})
}

// setLimits follows a roll that has come since a channel's name was looked up, as during the question.
func setLimits(
	ctx context.Context, c *client.Client, id client.RecordingID, limits client.Retention, onChannel bool,
) (client.Recording, error) {
	r, err := c.SetRetention(ctx, id, limits)
	if err != nil || !onChannel || r.Next == 0 {
		return r, err
	}
	if _, err := c.SetRetention(ctx, id, client.Retention{}); err != nil && !errors.Is(err, client.ErrNotFound) {
		return r, err
	}
	return setLimits(ctx, c, r.Next, limits, onChannel)
}

// sizeLimit is a size that deletes data, so it must have a unit.
type sizeLimit struct{ pflag.Value }

func (s sizeLimit) Set(written string) error {
	if number, err := strconv.ParseFloat(strings.TrimSpace(written), 64); err == nil && number != 0 {
		return fmt.Errorf("add a unit, such as %vGiB, or %[1]vB for bytes", strings.TrimSpace(written))
	}
	return s.Value.Set(written)
}

func confirmLimits(
	ctx context.Context, c *client.Client, confirm *confirmation, r client.Recording, limits client.Retention,
) error {
	if confirm.yes || limits.MaxBytes == 0 && limits.MaxAge == 0 {
		return nil
	}
	expiring, err := c.WouldExpire(ctx, r.ID, limits)
	if err != nil {
		return fmt.Errorf("cannot tell what the limits would delete: %w; add --yes to set them regardless", err)
	}
	if expiring.First == expiring.End {
		return nil
	}
	return confirm.ask(ctx, "delete positions %s of %s at once, to keep %s",
		positions(expiring.First, expiring.End), title(r), retained(limits))
}

func retained(limits client.Retention) string {
	whole := within(limits.MaxBytes, limits.MaxAge)
	if limits.LocalBytes == 0 && limits.LocalAge == 0 {
		return whole
	}
	return whole + ", and on the members " + within(limits.LocalBytes, limits.LocalAge)
}

func within(bytes int64, age time.Duration) string {
	var words []string
	if bytes > 0 {
		words = append(words, "at most "+settings.FormatSize(bytes))
	}
	if age > 0 {
		words = append(words, "the last "+(*span)(&age).String())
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
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.holds(c.Hold(ctx, r.ID, name, from))
	})
}

func holdReleaseCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "release REC NAME",
		Short:   "Remove a hold, or a replication's lease",
		Example: "  clusterctl hold release orders audit",
	}
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.holds(c.Release(ctx, r.ID, cmd.Flags().Arg(1)))
	})
}

func holdListCommand(a *app) *cobra.Command {
	return a.onChain(&cobra.Command{
		Use: "list REC", Short: "List a recording's holds", Example: "  clusterctl hold list orders",
	}, func(ctx context.Context, c *client.Client, r client.Recording) error {
		return a.holds(c.NewestDay(ctx, r.ID))
	})
}

func (a *app) holds(r client.Recording, err error) error {
	if err != nil {
		return err
	}
	if r.Holds == nil {
		r.Holds = map[string]client.Position{}
	}
	lapses := map[string]time.Time{}
	for _, lease := range r.Leases {
		r.Holds[lease.Name], lapses[lease.Name] = lease.Position, lease.Lapses
	}
	return report(a, r.Holds, func(p page) {
		p.row("HOLD", "FROM")
		for _, name := range slices.Sorted(maps.Keys(r.Holds)) {
			if at, leased := lapses[name]; leased {
				p.row(name, commas(r.Holds[name]), "lapses "+at.Format(time.RFC3339))
			} else {
				p.row(name, commas(r.Holds[name]))
			}
		}
	})
}

func describeRetention(p page, r client.Recording) {
	if r.LocalFrom > r.Start {
		p.row("cold", fmt.Sprintf("%s (%s), only in the cold store", positions(r.Start, r.LocalFrom), size(r.ColdBytes)))
	}
	for _, detached := range r.Detached {
		p.row("detached", positions(detached.First, detached.End))
	}
	if r.Retention != (client.Retention{}) {
		p.row("keeps", retained(r.Retention))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Holds)) {
		p.row("hold", fmt.Sprintf("%q, from position %s", name, commas(r.Holds[name])))
	}
	for _, lease := range r.Leases {
		p.row("hold", fmt.Sprintf("%q, from position %s, lapses %s",
			lease.Name, commas(lease.Position), lease.Lapses.Format(time.RFC3339)))
	}
}
