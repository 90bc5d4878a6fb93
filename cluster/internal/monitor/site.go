package monitor

import (
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// site is nil for a cluster that has nothing to do with another.
func (m *Monitor) site(c *catalog.Catalog) *model.Site {
	site := m.Mirror.Site(c)
	if rules.IsLone(site) {
		return nil
	}
	return &site
}

// collectSite gives a standby's progress on the leader alone, which does the copying.
func (m *Monitor) collectSite(s scrape) {
	site := rules.SiteAsSeen(m.Mirror.Site(m.Store.Applied()), m.Clock.Now().Std(), nil)
	for _, role := range []model.SiteRole{model.SitePrimary, model.SiteStandby, model.SiteFenced} {
		s.gauge("site_role", "1 for the cluster's role among its sites.",
			oneIf(site.Role == role), "role", string(role))
	}
	s.gauge("site_generation", "Promotions among the cluster and its standbys.", float64(site.Generation))
	s.gauge("site_switching", "1 during a planned switch.", oneIf(site.Switching))
	s.gauge("site_former_source_untold", "1 until a promoted cluster has told its former source.",
		oneIf(site.FormerSource != nil))
	silent := 0.0
	for _, standby := range site.Standbys {
		silent += oneIf(standby.Silent)
	}
	const standbys = "Clusters that copy this one."
	s.gauge("standbys", standbys, float64(len(site.Standbys))-silent, "state", "heard")
	s.gauge("standbys", standbys, silent, "state", "silent")

	if site.Role != model.SiteStandby || site.State == "" {
		return
	}
	for _, state := range []model.StandbyState{
		model.StandbyCopying, model.StandbyLive, model.StandbyHeldUp, model.StandbySourceGone,
	} {
		s.gauge("standby_state", "1 for the state of a standby. Only its leader gives it.",
			oneIf(site.State == state), "state", string(state))
	}
	s.gauge("standby_delayed_changes", "Purges and truncations that a standby has yet to follow.",
		float64(site.DelayedCount))
	if site.Lag != nil {
		s.gauge("standby_lag_messages", "Messages that a standby lacked when it last heard from its source.",
			float64(*site.Lag))
	}
	if site.LagSeconds != nil {
		s.gauge("standby_lag_seconds", "How long ago the source had no more than the standby has now.",
			*site.LagSeconds)
	}
}
