package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/drill"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "drill", GroupID: sectionOperate, Short: "Rehearse failures, and check that nothing is lost",
			Long: `Take the leader away under a probe stream, round after round. Then read back every member's own files
and compare them with what was acknowledged. A drill exits 0 only if every round had a new leader
and no message was lost, duplicated, moved or altered.`,
		}
	})
	register("drill", failoverDrillCommand, siteLossDrillCommand, func(a *app) *cobra.Command {
		return a.drillCommand(&cobra.Command{
			Use: "replace", Short: "Lose a scratch cluster's leader for good, and replace it",
			Long: "Kill a scratch cluster's leader and delete its data. A new member then replays the history " +
				"and takes its seat.",
			Example: "  clusterctl drill replace --local",
		}, func(bool) (drill.Fault, error) { return drill.Replace, nil })
	}, func(a *app) *cobra.Command {
		return a.drillCommand(&cobra.Command{
			Use: "power-loss", Short: "Make a scratch cluster's leader lose what it had not synced",
			Long: `Silence and kill a scratch cluster's leader, remove its mark file, and drop all that it had not synced,
acknowledged messages included. On its restart it must call itself suspect, and then heal.`,
			Example: "  clusterctl drill power-loss --local",
		}, func(bool) (drill.Fault, error) { return drill.PowerLoss, nil })
	})
}

func failoverDrillCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "failover", Short: "Hand leadership over, or inject a fault into a scratch cluster's leader",
		Long: `Hand leadership from voter to voter on a running cluster, which must be healthy. Every producer pauses
briefly at each handover. The probe has a recording of its own, which is removed even on an interrupt.

With --local, inject a real fault into the leader of a scratch cluster instead.`,
		Example: "  clusterctl drill failover --rounds 5 --max-pause 500ms\n" +
			"  clusterctl drill failover --local --fault partition --json",
	}
	kinds := strings.Join(faultNames(), ", ")
	named := cmd.Flags().String("fault", "", "with --local, the `KIND` of fault, kill by default: "+kinds)
	return a.drillCommand(cmd, func(local bool) (drill.Fault, error) {
		switch fault := drill.Fault(strings.ToLower(*named)); {
		case slices.Contains(drill.Failovers, fault):
			return fault, nil
		case cmd.Flags().Changed("fault"):
			return "", usagef("--fault is one of %s, not %q", kinds, *named)
		case local:
			return drill.Kill, nil
		}
		return drill.Handover, nil
	})
}

func siteLossDrillCommand(a *app) *cobra.Command {
	cmd := a.drillCommand(&cobra.Command{
		Use: "site-loss", Short: "Switch between two scratch sites, as planned and then by force",
		Long: `Start a scratch cluster and a standby, under a producer that lists both. Odd rounds are planned switches,
which must lose nothing. In even rounds the link fails, the primary is killed, and the standby is
promoted by force. Exactly what that reports must be lost, and the old site must set it aside when
it returns.`,
		Example: "  clusterctl drill site-loss --local",
	}, func(bool) (drill.Fault, error) { return drill.SiteLoss, nil })
	cmd.Flags().Lookup("local").Usage = "drill two scratch clusters of three processes each, and ignore --cluster"
	rounds := cmd.Flags().Lookup("rounds")
	rounds.Usage, rounds.DefValue = "switch `N` times", "2"
	_ = rounds.Value.Set(rounds.DefValue) // a number
	return cmd
}

func faultNames() (names []string) {
	for _, fault := range drill.Failovers {
		names = append(names, string(fault))
	}
	return names
}

// drillCommand gives cmd the flags and the action that all drills share.
func (a *app) drillCommand(cmd *cobra.Command, choose func(local bool) (drill.Fault, error)) *cobra.Command {
	var options drill.Options
	local := cmd.Flags().Bool("local", false, "drill a scratch cluster of three processes, and ignore --cluster")
	cmd.Flags().IntVar(&options.Rounds, "rounds", 3, "take the leader away `N` times")
	cmd.Flags().DurationVar(&options.MaxPause, "max-pause", 0,
		"fail if the producer waits longer than this for an acknowledgement")
	options.Progress = func(number int, round drill.Round) {
		a.notef("round %d of %d: %s took over from %s, pause %v",
			number, options.Rounds, round.NewLeader, round.OldLeader, round.Pause)
	}
	cmd.Args = arguments
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		options.Timeout = a.timeout
		fault, err := choose(*local)
		switch {
		case err != nil:
			return err
		case options.Rounds < 1:
			return usagef("--rounds must be at least 1")
		case options.MaxPause <= 0 && cmd.Flags().Changed("max-pause"):
			return usagef("--max-pause must be more than zero; leave it out for no limit")
		case *local:
			executable, err := os.Executable()
			if err != nil {
				return err
			}
			return a.reportDrill(drill.RunLocal(cmd.Context(), executable, fault, options))
		case fault != drill.Handover:
			return usagef("a %s drill harms members, so it runs only on a scratch cluster; add --local", fault)
		}
		return a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
			return a.reportDrill(drill.Run(ctx, c, options))
		})(cmd, args)
	}
	return cmd
}

func (a *app) reportDrill(result drill.Report, err error) error {
	if err != nil {
		return err
	}
	if err := report(a, result, func(p page) { renderDrill(p, result) }); err != nil || result.Passed {
		return err
	}
	return fmt.Errorf("the drill failed: %s", result.Problems[0])
}

func renderDrill(p page, result drill.Report) {
	for i, round := range result.Rounds {
		p.linef("Round %d: the producer paused for %v%s", i+1, round.Pause, switchOutcome(round.Switch))
		for _, event := range round.Timeline {
			p.row(fmt.Sprintf("%10v", event.At), strings.ReplaceAll(string(event.Step), "_", " "), event.Detail)
		}
		p.row()
	}
	p.row("MEMBER", "MESSAGES", "LOST", "DUPLICATED", "MOVED", "REORDERED", "ALTERED")
	for _, m := range result.Members {
		p.row(m.Member, commas(m.Messages), commas(m.Lost), commas(m.Duplicated), commas(m.Moved), commas(m.Reordered),
			commas(m.Altered))
	}
	p.row()
	verdict := "FAILED"
	if result.Passed {
		verdict = "PASSED"
	}
	p.linef("%s: %s, %s acknowledged, %s lost, %s duplicated, longest pause %v", verdict,
		plural(len(result.Rounds), string(result.Fault)+" round"), plural(result.Acknowledged, "message"),
		commas(result.Lost), commas(result.Duplicated), result.Pause)
	if result.ReportedLost > 0 {
		p.linef("Besides, forced switches gave up %s, as they reported.",
			plural(result.ReportedLost, "acknowledged message"))
	}
	for _, problem := range result.Problems {
		p.linef("! %s", problem)
	}
	if result.Preferred.Name != "" {
		p.linef("%s", preferenceLine(result.Preferred))
	}
	if result.Evidence != "" {
		p.linef("The members' logs and data are kept in %s", result.Evidence)
	}
}

func switchOutcome(s *drill.Switch) string {
	if s == nil {
		return ""
	}
	kind := "planned"
	if s.Forced {
		kind = "forced"
	}
	return fmt.Sprintf(" in a %s switch, which lost %s", kind, plural(s.Lost, "acknowledged message"))
}
