package cli

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/demo"
)

func init() { register("", demoCommand) }

func demoCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "demo", GroupID: sectionRun, Args: arguments,
		Short: "Watch a scratch cluster survive a failover and a replacement",
		Long: `Start three members on free loopback ports and record a generated order flow. Kill the leader in
mid-stream and restart it, then kill another member for good and replace it. Finally replay from each
member's own files and compare with what was sent. Nothing is left behind, and --cluster is ignored.`,
		Example: "  clusterctl demo",
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.demo(cmd.Context()) },
	}
}

func (a *app) demo(ctx context.Context) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	narrator := *a
	if a.json {
		narrator.stdout = a.stderr
	}
	narrate := func(render func(page)) {
		if err := narrator.print(render); err != nil {
			cancel(err)
		}
	}
	result, err := demo.Run(ctx, demo.Config{
		Executable: executable, Timeout: a.timeout,
		Say: func(line string) { narrate(func(p page) { p.row(line) }) },
		Show: func(status client.Status) {
			narrate(func(p page) {
				p.row()
				(&statusView{Status: status, taken: time.Now()}).render(p)
				p.row()
			})
		},
	})
	if cause := context.Cause(ctx); cause != nil && errors.Is(err, cause) {
		return cause // what became of the orders in flight does not matter
	} else if err != nil {
		return err
	}
	return report(a, result, func(p page) {
		p.linef("OK: %s acknowledged, none lost or repeated on %s. The producer's longest pause was %dms.",
			plural(result.Orders, "order"), strings.Join(result.Verified, ", "), result.LongestPauseMillis)
	})
}
