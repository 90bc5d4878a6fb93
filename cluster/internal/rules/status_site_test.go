package rules

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

var (
	east    = &model.Partner{Cluster: "E", Addresses: []string{"e1:1", "e2:1"}}
	siteNow = time.Date(2026, 3, 2, 9, 30, 0, 0, time.UTC)
)

func leaderSays(site model.Site) func(*StatusInput) {
	return func(in *StatusInput) {
		in.Now = batch.Time(siteNow.UnixNano())
		in.Site = &model.Site{Role: site.Role, Source: site.Source}
		reportBy("a", func(r *api.Report) { r.Site = &site })(in)
	}
}

func standbyThatIs(state model.StandbyState, problem string, delayed ...model.DelayedChange) model.Site {
	return model.Site{
		Role: model.SiteStandby, Source: east, State: state, Problem: problem, Delayed: delayed, Lag: new(uint64(7)),
	}
}

func TestStatusOfASite(t *testing.T) {
	const healthy, degraded = "healthy, can lose 1", "degraded, can lose 1: "
	sourceOfOneHeard := func(ago time.Duration) model.Site {
		standby := model.Standby{Partner: *east, Heard: siteNow.Add(-ago), Lapses: siteNow.Add(time.Hour)}
		return model.Site{Role: model.SitePrimary, Standbys: []model.Standby{standby}}
	}
	purge, cut := model.DelayedChange{Kind: model.DelayedPurge}, model.DelayedChange{Kind: model.DelayedCut}
	for _, row := range []struct {
		sentence string
		site     model.Site
		want     string
	}{
		{"a standby that catches up is well", standbyThatIs(model.StandbyCopying, ""), healthy},
		{"and so is one that delays a purge", standbyThatIs(model.StandbyLive, "", purge), healthy},
		{"one that has not reached its source cannot know",
			model.Site{Role: model.SiteStandby, Source: east, State: model.StandbyCopying},
			degraded + "this standby has yet to hear from its source, cluster E ..." + thenWait},
		{"a source that is gone may call for force", standbyThatIs(model.StandbySourceGone, ""),
			degraded + "the source does not answer => " +
				"clusterctl status --cluster e1:1,e2:1, ... promote --force"},
		{"a delayed truncation can be followed now", standbyThatIs(model.StandbyHeldUp, "why", cut),
			degraded + "the standby is held up: why => ... clusterctl standby catch-up"},
		{"which is no cure for anything else", standbyThatIs(model.StandbyHeldUp, "why", purge),
			degraded + "the standby is held up: why => clusterctl standby status"},
		{"a standby is switching", model.Site{Role: model.SiteStandby, Source: east, Switching: true},
			degraded + "this standby is taking over from cluster E ..." + thenWait},
		{"its source waits for that", model.Site{Role: model.SiteFenced, Source: east, Switching: true},
			degraded + "this cluster takes no writes, and waits for cluster E ... => clusterctl standby status ..."},
		{"a fenced site is made a standby", model.Site{Role: model.SiteFenced, Source: east},
			degraded + "this cluster has given way ... => clusterctl standby start --source e1:1,e2:1"},
		{"a former source has not heard", model.Site{Role: model.SitePrimary, FormerSource: east, Problem: "refused"},
			degraded + "the former source, ...: refused => ... clusterctl standby forget E ..."},
		{"a source hears from its standby", sourceOfOneHeard(time.Minute), healthy},
		{"it says so when it does not, and stays healthy", sourceOfOneHeard(2 * time.Minute),
			healthy + ": the standby, ... for 2m0s, ... until 2026-03-02T10:30:00Z => ... standby forget E ..."},
	} {
		expectRow(t, row.sentence, tellStatus(statusOf(scene{up: allWell}, leaderSays(row.site))), row.want)
	}
}

func TestStatusGivesTheRoleWithoutALeader(t *testing.T) {
	site := statusOf(scene{up: "b:adrift"}, leaderSays(standbyThatIs(model.StandbyLive, ""))).Site
	if site == nil || site.Role != model.SiteStandby || site.State != "" {
		t.Errorf("got %+v", site)
	}
}

func TestStatusOfASiteHidesOtherTeamsChannels(t *testing.T) {
	site := standbyThatIs(model.StandbyHeldUp, `"secret" was truncated`,
		model.DelayedChange{Channel: "secret", Kind: model.DelayedCut}, model.DelayedChange{Channel: "ours"})
	site.DelayedCount, site.SetAsideCount, site.Lag = 2, 2, new(uint64(7))
	site.SetAside = []model.SetAside{{Channel: "secret"}, {Channel: "ours"}}
	status := statusOf(scene{up: allWell}, func(in *StatusInput) {
		leaderSays(site)(in)
		in.Sees = func(channel string) bool { return channel == "ours" }
	})
	expectRow(t, "the health is everyone's", tellStatus(status), "degraded, can lose 1: the standby is held up => ...")
	shown, _ := json.Marshal(status)
	seen := status.Site
	if strings.Contains(string(shown), "secret") || seen.DelayedCount != 1 || seen.SetAsideCount != 1 || seen.Lag != nil {
		t.Errorf("got %s", shown)
	}
	if site.Delayed[0].Channel != "secret" || site.SetAside[0].Channel != "secret" {
		t.Errorf("the input has become %+v", site)
	}
}
