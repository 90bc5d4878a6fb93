package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() { register("", statusCommand) }

// The exit codes of status.
const (
	exitDegraded    exitCode = 1
	exitUnavailable exitCode = 2
	exitUnknown     exitCode = 3
)

func statusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", GroupID: sectionOperate, Args: arguments,
		Short: "Show the cluster's health, members and recordings",
		Long: `Ask the members for their state. One that is silent for a second is down.

Exit codes:
  0  healthy      every voter is up, trusted and live, and no membership change is under way
  1  degraded     it takes appends, with less to spare
  2  unavailable  no leader, or a blocked recording
  3  unknown      nobody answers, or bad flags`,
		Example: `  clusterctl status
  clusterctl status --wait 2m && echo ready
  clusterctl status --watch`,
	}
	watch := cmd.Flags().Bool("watch", false, "show it again every second, until interrupted")
	wait := cmd.Flags().Duration("wait", 0, "wait up to this long for the cluster to be healthy")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		if *wait < 0 {
			return usagef("--wait cannot be negative")
		}
		if *watch {
			return a.watchStatus(ctx, c, *wait)
		}
		view := &statusView{}
		err := a.askStatus(ctx, c, view)
		for deadline := time.Now().Add(*wait); !view.healthy(err) && time.Now().Before(deadline) && pause(ctx, 50*time.Millisecond); {
			err = a.askStatus(ctx, c, view)
		}
		if err != nil {
			return err
		}
		if err := report(a, view.Status, view.render); err != nil {
			return err
		}
		return view.verdict()
	})
	return cmd
}

func (a *app) askStatus(ctx context.Context, c *client.Client, view *statusView) error {
	limited, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	status, err := c.Status(limited)
	if err == nil {
		view.update(status, time.Now())
	} else if limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no member answered within %v", a.timeout)
	}
	return err
}

// watchStatus ends when interrupted or, given a time to wait, as the plain command would.
func (a *app) watchStatus(ctx context.Context, c *client.Client, wait time.Duration) error {
	const clearScreen = "\x1b[H\x1b[2J"
	view, verdict, deadline := &statusView{}, error(exitUnknown), time.Now().Add(wait)
	for {
		err := a.askStatus(ctx, c, view)
		if ctx.Err() != nil {
			return verdict
		}
		if !a.json && isTerminal(a.stdout) {
			fmt.Fprint(a.stdout, clearScreen)
		}
		if verdict = view.verdict(); err != nil {
			verdict = exitUnknown
			a.notef("clusterctl: %v", err)
		} else if err := report(a, view.Status, func(p page) { view.render(p); p.row() }); err != nil {
			return err
		}
		if wait > 0 && (verdict == nil || time.Now().After(deadline)) || !pause(ctx, time.Second) {
			return verdict
		}
	}
}

func (v *statusView) healthy(err error) bool { return err == nil && v.Health == client.Healthy }

func (v *statusView) verdict() error {
	switch v.Health {
	case client.Healthy:
		return nil
	case client.Degraded:
		return exitDegraded
	}
	return exitUnavailable
}
