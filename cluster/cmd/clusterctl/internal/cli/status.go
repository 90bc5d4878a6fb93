package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/credfile"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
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
		Short: "Show the cluster's health, members, problems and busiest channels",
		Long: `Ask the members for their state. One that is silent for a second is down.
On a terminal it shows as much as fits. Anywhere else it lists every problem.

Exit codes:
  0  healthy      every voter is up, trusted and live, no membership change is under way, and
                  nothing needs an operator
  1  degraded     it takes appends, with less to spare or with a problem to mend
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
		if err := a.awaitHealth(ctx, c, view, *wait); err != nil {
			return err
		}
		if err := a.reportStatus(ctx, c, view); err != nil {
			return err
		}
		return view.verdict()
	})
	return cmd
}

// awaitHealth asks once, and then again until the cluster is healthy or the wait is over.
func (a *app) awaitHealth(ctx context.Context, c *client.Client, view *statusView, limit time.Duration) error {
	err := a.askStatus(ctx, c, view)
	if view.healthy(err) || limit == 0 {
		return err
	}
	return a.waiting(ctx, c, func() error {
		deadline := time.Now().Add(limit)
		for !view.healthy(err) && time.Now().Before(deadline) && wait.Sleep(ctx, 50*time.Millisecond) {
			err = a.askStatus(ctx, c, view)
		}
		return err
	})
}

func (a *app) reportStatus(ctx context.Context, c *client.Client, view *statusView) error {
	if a.json {
		return report(a, view.Status, nil)
	}
	view.askChannels(ctx, c)
	if terminal := newScreen(a.stdout); terminal != nil {
		return a.write(a.colorHealth(view.fitting(terminal.rows(), terminal.columns()), view.Health))
	}
	return a.print(view.render)
}

// colorHealth colours the verdict in a status's first line.
func (a *app) colorHealth(text string, health client.Health) string {
	if !takesColor(a.stdout) {
		return text
	}
	word := strings.ToUpper(string(health))
	color := map[client.Health]string{client.Healthy: green, client.Degraded: yellow, client.Unavailable: red}[health]
	return strings.Replace(text, word, color+word+plain, 1)
}

func (a *app) askStatus(ctx context.Context, c *client.Client, view *statusView) error {
	limited, cancel := context.WithTimeout(ctx, a.timeout)
	defer cancel()
	status, err := c.Status(limited)
	if err == nil {
		*view = statusView{Status: status, taken: time.Now()}
		if a.cluster != credfile.FromEnvironment().Cluster {
			view.clusterFlag = a.cluster
		}
	} else if limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no member answered within %v", a.timeout)
	}
	return err
}

// watchStatus ends when interrupted or, given a time to wait, as the plain command would.
func (a *app) watchStatus(ctx context.Context, c *client.Client, limit time.Duration) error {
	view := &statusView{}
	verdict := error(exitUnknown)
	deadline := time.Now().Add(limit)
	var live *screen
	if !a.json {
		live = newScreen(a.stdout)
	}
	for {
		unanswered := a.askStatus(ctx, c, view)
		if unanswered == nil && !a.json {
			view.askChannels(ctx, c)
		}
		if ctx.Err() != nil {
			return verdict
		}
		verdict = view.verdict()
		if unanswered != nil {
			verdict = exitUnknown
		}
		var err error
		switch {
		case live != nil && unanswered != nil:
			err = a.write(live.frame(escape("clusterctl: "+unanswered.Error()) + "\n"))
		case live != nil:
			err = a.write(a.colorHealth(live.frame(view.fitting(live.rows(), live.columns())), view.Health))
		case unanswered != nil:
			a.notef("clusterctl: %v", unanswered)
		default:
			err = report(a, view.Status, func(p page) { view.render(p); p.row() })
		}
		if err != nil {
			return err
		}
		waitIsOver := limit > 0 && (verdict == nil || time.Now().After(deadline))
		if waitIsOver || !wait.Sleep(ctx, time.Second) {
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
