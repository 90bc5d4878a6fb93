package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// standbySilence is how long a source goes without word of a standby before it says so: three renewals of its lease.
const standbySilence = 90 * time.Second

const (
	nextStandbyStatus = "clusterctl standby status"
	nextForce         = "clusterctl standby promote --force"
)

// SiteAsSeen completes a site's description for a viewer. sees is nil for one who is not limited to some channels.
func SiteAsSeen(site model.Site, now time.Time, sees Sight) model.Site {
	site.Standbys = slices.Clone(site.Standbys)
	for i, standby := range site.Standbys {
		site.Standbys[i].Silent = now.Sub(standby.Heard) > standbySilence
	}
	if sees == nil {
		return site
	}
	site.Problem = "" // it may name any recording
	site.Lag = nil    // it sums up what other teams do
	site.Delayed = slices.DeleteFunc(slices.Clone(site.Delayed), func(change model.DelayedChange) bool {
		return !sees(change.Channel)
	})
	site.DelayedCount = len(site.Delayed)
	site.SetAside = slices.DeleteFunc(slices.Clone(site.SetAside), func(aside model.SetAside) bool {
		return !sees(aside.Channel)
	})
	site.SetAsideCount = len(site.SetAside)
	return site
}

// IsLone reports whether a cluster has nothing to do with any other site.
func IsLone(site model.Site) bool {
	return site.Role == model.SitePrimary && site.Generation == 0 && len(site.Standbys) == 0
}

// describeSite prefers the leader's description, since only the leader knows how the copying goes. Its problems
// are fit for every viewer, because all that could name a channel has gone from the description by then.
func (s *statusMaker) describeSite() {
	described := cmp.Or(s.leaderReport.Site, s.in.Site)
	if described == nil {
		return
	}
	site := SiteAsSeen(*described, s.in.Now.Std(), s.in.Sees)
	s.out.Site = &site
	switch {
	case site.Role == model.SiteStandby:
		s.describeStandby(site, described.Lag != nil)
	case site.Role == model.SiteFenced:
		s.describeFence(site)
	case site.FormerSource != nil:
		s.siteProblem(
			fmt.Sprintf("bring that cluster back, or clusterctl standby forget %s if it is gone for good",
				site.FormerSource.Cluster),
			"the former source, %s, has not heard of the promotion, and may take writes that will be set aside%s",
			partner(site.FormerSource), prefixed(": ", site.Problem))
	}
	for _, standby := range site.Standbys {
		// This leaves the source healthy, or trouble at the other site would hold up a rolling restart here.
		if standby.Silent {
			s.problemForAll(
				fmt.Sprintf("start that standby, or clusterctl standby forget %s if it is gone for good",
					standby.Cluster),
				"the standby, %s, has not been heard from for %v, and retention waits for it until %s",
				partner(&standby.Partner), s.in.Now.Std().Sub(standby.Heard).Round(time.Second),
				standby.Lapses.UTC().Format(time.RFC3339))
		}
	}
}

// describeStandby is told whether the leader knows its lag, which some viewers are not shown.
func (s *statusMaker) describeStandby(site model.Site, knowsLag bool) {
	source, why := partner(site.Source), prefixed(": ", site.Problem)
	switch {
	case site.State == model.StandbySourceGone:
		s.siteProblem(fmt.Sprintf("clusterctl status --cluster %s, and if that site is lost, %s",
			addressesOf(site.Source), nextForce), "%s", cmp.Or(site.Problem, "the source does not answer"))
	case site.State == model.StandbyHeldUp && slices.ContainsFunc(site.Delayed, holdsUp):
		s.siteProblem(nextStandbyStatus+", save what you need, and then clusterctl standby catch-up",
			"the standby is held up%s", why)
	case site.State == model.StandbyHeldUp:
		s.siteProblem(nextStandbyStatus, "the standby is held up%s", why)
	case site.Switching:
		s.siteProblem(nextWait, "this standby is taking over from %s%s", source, why)
	case !knowsLag && s.leaderReport.Site != nil:
		s.siteProblem(nextWait, "this standby has yet to hear from its source, %s", source)
	}
}

// holdsUp reports whether a delayed change is of a kind that can keep later messages from being copied.
func holdsUp(change model.DelayedChange) bool {
	return catalog.Delayed{Kind: change.Kind}.HoldsUp()
}

func (s *statusMaker) describeFence(site model.Site) {
	successor, addresses := partner(site.Source), addressesOf(site.Source)
	if site.Switching {
		next := fmt.Sprintf("%s --cluster %s, and if that site is lost, %s", nextStandbyStatus, addresses, nextForce)
		s.siteProblem(next, "this cluster takes no writes, and waits for %s to finish taking over", successor)
		return
	}
	s.siteProblem("clusterctl standby start --source "+addresses,
		"this cluster has given way to %s; it takes no writes, and copies nothing", successor)
}

// siteProblem is problemForOperator for a line that every viewer gets.
func (s *statusMaker) siteProblem(next, format string, args ...any) {
	s.needsOperator = true
	s.problemForAll(next, format, args...)
}

func partner(p *model.Partner) string {
	if p == nil || p.Cluster == "" {
		return "the cluster at " + addressesOf(p)
	}
	return fmt.Sprintf("cluster %s at %s", p.Cluster, addressesOf(p))
}

func addressesOf(p *model.Partner) string {
	if p == nil {
		return "ADDR"
	}
	return strings.Join(p.Addresses, ",")
}
