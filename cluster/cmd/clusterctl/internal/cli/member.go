package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "member", GroupID: sectionOperate, Short: "List, remove and replace members",
			Long: "List, remove and replace members. To add one, start it with \"clusterctl serve --join\".",
		}
	})
	register("member", memberListCommand, memberRemoveCommand, memberReplaceCommand)
}

func memberListCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Args: arguments, Short: "List the members", Example: "  clusterctl member list --json",
		RunE: a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			var view statusView
			if err := a.askStatus(ctx, c, &view); err != nil {
				return err
			}
			return report(a, view.Members, func(p page) {
				p.row("MEMBER", "ADDRESS", "ROLE", "STATE", "ID")
				for _, m := range view.Members {
					p.row(m.Name, m.Address, string(m.Role), memberState(m), string(m.ID))
				}
			})
		}),
	}
}

type memberChange struct {
	Removed    string `json:"removed"`
	ReplacedBy string `json:"replaced_by,omitempty"`
}

func memberRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME", Args: arguments,
		Short: "Take a member out of the cluster",
		Long: `Take a member out of the cluster, and revoke its certificate. It is refused if that would lose a
majority or the only copy of anything.`,
		Example: "  clusterctl member remove n5",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := a.waiting(ctx, c, func() error { return c.RemoveMember(ctx, args[0]) }); err != nil {
				return err
			}
			return report(a, memberChange{Removed: args[0]}, func(p page) {
				p.linef("%s is out of the cluster", args[0])
			})
		}),
	}
}

func memberReplaceCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "replace OLD NEW", Args: arguments,
		Short: "Give a member's seat to one that has joined",
		Long: `Give OLD's seat to NEW, which has joined or is joining, and wait until OLD is out and its certificate
revoked. "clusterctl serve --join ADDR --replace OLD" does both in one step.`,
		Example: "  clusterctl member replace n3 n4",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if err := a.waiting(ctx, c, func() error { return c.ReplaceMember(ctx, args[0], args[1]) }); err != nil {
				return err
			}
			return report(a, memberChange{args[0], args[1]}, func(p page) {
				p.linef("%s has replaced %s", args[1], args[0])
			})
		}),
	}
}
