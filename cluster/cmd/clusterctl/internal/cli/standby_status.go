package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

func standbyStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Args: arguments, Short: "Show a standby's lag, or a source's standbys",
		Long: `Show the role of the cluster at --cluster: for a standby its lag and the changes that it is delaying, and
for a source its standbys. If several sites answer there, it shows each, and in JSON one on each line.

The exit codes are those of "clusterctl status", for the site that is worst off. It also exits 1 if a
source has not heard from one of its standbys for 90 seconds, or if --wait ends before a standby is live.`,
		Example: "  clusterctl standby status --cluster west1:7101\n" +
			"  clusterctl standby status --cluster west1:7101 --wait 1h && echo caught up",
	}
	limit := cmd.Flags().Duration("wait", 0, "wait up to this long for every site to be healthy, and a standby live")
	cmd.RunE = a.connected(func(ctx context.Context, anywhere *client.Client, _ []string) error {
		if *limit < 0 {
			return usagef("--wait cannot be negative")
		}
		deadline, mustBeLive := time.Now().Add(*limit), *limit > 0
		views, err := a.askSites(ctx, anywhere)
		for (err != nil || judgeSites(views, mustBeLive) != nil) && time.Now().Before(deadline) &&
			wait.Sleep(ctx, 100*time.Millisecond) {
			views, err = a.askSites(ctx, anywhere)
		}
		if err != nil {
			return err
		}
		for i, view := range views {
			err := report(a, view.site(), func(p page) {
				if i > 0 {
					p.row()
				}
				view.renderAsSite(p)
			})
			if err != nil {
				return err
			}
		}
		return judgeSites(views, mustBeLive)
	})
	return cmd
}

// askSites returns the status of each site that answers. A status needs no leader, which a site in trouble may lack.
func (a *app) askSites(ctx context.Context, anywhere *client.Client) (views []*statusView, err error) {
	sites, err := a.listedSites(ctx)
	if err != nil {
		return nil, err
	}
	if len(sites) == 0 {
		view := &statusView{}
		return []*statusView{view}, a.askStatus(ctx, anywhere, view)
	}
	for _, site := range sites {
		c, err := a.dial(site.addresses, client.Options{OneSite: true})
		if err != nil {
			return nil, err
		}
		view := &statusView{}
		err = a.askStatus(ctx, c, view)
		c.Close()
		if err != nil {
			return nil, err
		}
		if len(sites) > 1 {
			view.clusterFlag = strings.Join(site.addresses, ",")
		}
		views = append(views, view)
	}
	return views, nil
}

func judgeSites(views []*statusView, mustBeLive bool) (verdict error) {
	for _, view := range views {
		site := view.site()
		anySilent := slices.ContainsFunc(site.Standbys, func(s client.Standby) bool { return s.Silent })
		hasNoStandby := site.Role == client.SitePrimary && len(site.Standbys) == 0
		isBehind := site.Role == client.SiteStandby && site.State != client.StandbyLive
		notYetLive := mustBeLive && (hasNoStandby || isBehind)
		switch {
		case view.Health == client.Unavailable:
			return exitUnavailable
		case view.Health == client.Degraded, anySilent, notYetLive:
			verdict = exitDegraded
		}
	}
	return verdict
}

// site also describes a cluster that has nothing to do with another, whose status leaves that out.
func (v *statusView) site() client.Site {
	return *cmp.Or(v.Site, &client.Site{ClusterID: v.ClusterID, Role: client.SitePrimary})
}

func (v *statusView) renderAsSite(p page) {
	p.linef("%s  %s  %s", cmp.Or(string(v.ClusterID), "no cluster yet"), strings.ToUpper(string(v.Health)),
		siteLine(v.site()))
	renderSite(p, v.site())
	if len(v.Problems) > 0 {
		p.row()
		p.lines(v.problemLines(wholeStatus))
	}
}
