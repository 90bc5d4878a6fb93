package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{Use: "leader", GroupID: sectionOperate, Short: "Hand leadership over, or prefer a member"}
	})
	register("leader", transferCommand, preferCommand)
}

func transferCommand(a *app) *cobra.Command {
	type transferred struct {
		Leader    string            `json:"leader"`
		Preferred client.Preference `json:"preferred_leader,omitzero"`
	}
	return &cobra.Command{
		Use: "transfer [NAME]", Args: arguments,
		Short: "Make NAME, or the best follower, the leader",
		Long: `Make NAME, or the best follower, the leader. If another member is preferred, leadership returns to that
one later; see "clusterctl leader prefer".`,
		Example: "  clusterctl leader transfer\n  clusterctl leader transfer n2",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			name := ""
			if len(args) > 0 {
				name = args[0]
			}
			leader, err := c.TransferLeader(ctx, name)
			if err != nil {
				return err
			}
			preferred, _ := c.PreferredLeader(ctx) // the transfer is done, whether or not this can be added
			return report(a, transferred{leader, preferred}, func(p page) {
				p.linef("%s is the leader", leader)
				if preferred.WaitSeconds > 0 {
					p.linef("%s", preferenceLine(preferred))
					p.linef("  to stay on %s: clusterctl leader prefer %s, or --clear", leader, leader)
				}
			})
		}),
	}
}

func preferCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "prefer [NAME]", Args: arguments,
		Short: "Keep leadership on NAME whenever it is well",
		Long: `Keep leadership on NAME. Whenever another member leads, leadership moves to NAME once that has been well
for 10 seconds, or for longer if it keeps losing it. "clusterctl leader transfer NAME" moves it at once.

Without NAME, show the preference. It ends with --clear, or when no member has that name any more.`,
		Example: "  clusterctl leader prefer n1\n  clusterctl leader prefer\n  clusterctl leader prefer --clear",
	}
	clearing := cmd.Flags().Bool("clear", false, "prefer no member, and leave leadership where it is")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, args []string) (err error) {
		var preferred client.Preference
		switch named := len(args) > 0; {
		case named && *clearing:
			return usagef("give either NAME or --clear")
		case named:
			preferred, err = c.PreferLeader(ctx, args[0])
		case *clearing:
			err = c.ClearPreferredLeader(ctx)
		default:
			preferred, err = c.PreferredLeader(ctx)
		}
		if err != nil {
			return err
		}
		return report(a, preferred, func(p page) { p.linef("%s", preferenceLine(preferred)) })
	})
	return cmd
}

func preferenceLine(preferred client.Preference) string {
	switch {
	case preferred.Name == "":
		return "no member is preferred as leader"
	case preferred.WaitSeconds == 0:
		return preferred.Name + " is preferred, and leads"
	}
	wait := time.Duration(preferred.WaitSeconds) * time.Second
	return fmt.Sprintf("%s is preferred, and takes over once it has been well for %v", preferred.Name, wait)
}
