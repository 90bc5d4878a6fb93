package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("", verifyCommand) }

func verifyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "verify [REC]", GroupID: sectionOperate, Args: arguments,
		Short: "Check every checksum and compare the members",
		Long: `Have every member check every checksum of one recording, or of all, and compare them.
Damage is repaired from a peer where it can be. The exit code is 0 if all agree.`,
		Example: "  clusterctl verify\n  clusterctl verify orders --json",
	}
	selected := newSelector(cmd)
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
		var results []client.Verification
		if len(args) > 0 {
			results, err = a.verifyOne(ctx, c, selected, args[0])
		} else {
			results, err = a.verifyAll(ctx, c)
		}
		if err != nil {
			return err
		}
		return a.reportVerified(results)
	})
	return cmd
}

func (a *app) verifyOne(
	ctx context.Context, c *client.Client, selected *selector, name string,
) ([]client.Verification, error) {
	r, err := selected.find(ctx, c, name)
	if err != nil {
		return nil, err
	}
	if _, id, _ := selected.name(name); id == 0 && r.Previous != 0 {
		days, err := daysUpTo(ctx, c, r)
		if err != nil {
			return nil, err
		}
		return a.verifyMany(ctx, c, days)
	}
	advance, finish := a.progress("verifying", int64(r.End-r.Start))
	defer finish()
	result, err := c.Verify(ctx, r.ID, func(at client.Position) { advance(int64(min(at, r.End) - r.Start)) })
	if err != nil {
		return nil, fmt.Errorf("verifying %s: %w", title(r), err)
	}
	return []client.Verification{result}, nil
}

func (a *app) verifyAll(ctx context.Context, c *client.Client) ([]client.Verification, error) {
	recordings, err := c.List(ctx, client.Filter{})
	if err != nil {
		return nil, err
	}
	return a.verifyMany(ctx, c, recordings)
}

func (a *app) verifyMany(
	ctx context.Context, c *client.Client, recordings []client.Recording,
) ([]client.Verification, error) {
	var total int64
	for _, r := range recordings {
		total += int64(r.End - r.Start)
	}
	advance, finish := a.progress("verifying", total)
	defer finish()
	return c.VerifyAll(ctx, recordings, func(messages uint64) { advance(int64(messages)) })
}

func (a *app) reportVerified(results []client.Verification) error {
	failed := 0
	for _, result := range results {
		failed += min(1, len(result.Problems))
	}
	err := report(a, results, func(p page) {
		for _, result := range results {
			verdict := "all members agree"
			if len(result.Problems) > 0 {
				verdict = plural(len(result.Problems), "problem")
			}
			p.linef("recording %d, positions %s: %s", result.Recording, positions(result.Start, result.End), verdict)
			for _, repair := range result.Repaired {
				p.linef("  repaired: %s", repair)
			}
			for _, problem := range result.Problems {
				p.linef("  ! %s", problem)
			}
		}
		if len(results) == 0 {
			p.linef("there are no recordings")
		}
	})
	if err == nil && failed > 0 {
		return fmt.Errorf("%s failed verification", plural(failed, "recording"))
	}
	return err
}
