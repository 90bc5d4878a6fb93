package tests

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/browser"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// followAndWait makes a cluster a live standby.
func followAndWait(standby, source *harness.Cluster) {
	standby.MustRun("", "standby", "start", "--source", strings.Join(source.Addresses(), ","))
	standby.MustRun("", "standby", "status", "--wait", harness.Patience.String())
}

func TestThePageAndTheMetricsFollowASwitch(t *testing.T) {
	t.Parallel()
	east, west := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{})
	serving := west.Others(west.Leader())[0] // which has the lag only from its leader
	tab := statusPage{t, browser.Open(t, serving.Listen)}
	tab.shows(textOf("health"), "^healthy$")
	tab.shows(`document.getElementById("sites").hidden`, "true")

	followAndWait(west, east)
	east.Producer(east.Record("orders", client.StartOptions{}), harness.Load{}).Send(100)
	tab.shows(textOf("role"), "^standby$")
	tab.shows(textOf("site-rows"), `(?s)standby\s+live\s+0 messages, \d.*`+east.Members[0].Address+`\s+source`)
	tab.shows(textOf("channels"), `(?s)orders.*100`)
	tab.shows(`document.getElementById("charts").offsetHeight`, "^0$")
	tab.save("standby")
	awaitMetric(t, `site_role{role="standby"}`, 3, 3, west.Members...)
	awaitMetric(t, `standby_state{state="live"}`, 1, 1, west.Members...)
	awaitMetric(t, "standby_lag_messages", 0, 0, west.Members...)
	awaitMetric(t, `standbys{state="heard"}`, 1, 1, east.Members...)
	refusal := webAsk(t, http.MethodPost, serving, "/v1/recordings/orders/messages", "buy")
	if refusal.status != http.StatusConflict || !strings.Contains(refusal.body, `"code":"standby"`) ||
		!strings.Contains(refusal.body, east.Members[0].Address) {
		t.Errorf("a write got %d %s", refusal.status, refusal.body)
	}

	east.Members[0].Kill()
	tab.shows(textOf("health"), "^degraded$")
	tab.shows(textOf("site-rows"), "source gone")
	tab.shows(textOf("next"), "promote --force")
	tab.save("source-gone")
	tab.Resize(390)
	tab.shows("document.documentElement.scrollWidth", "^390$")
	tab.save("source-gone-narrow")
	tab.Resize(1040)
	awaitMetric(t, `standby_state{state="source_gone"}`, 1, 1, west.Members...)
	awaitMetric(t, "standby_lag_seconds", 1, harness.Patience.Seconds()*10, west.Members...)

	succeeds(west.Client().ForcePromote(t.Context()))(t)
	tab.shows(textOf("role"), "^primary$")
	tab.shows(textOf("site-rows"), `former source\s+not told`)
	awaitMetric(t, "site_generation", 1, 1, serving)
	awaitMetric(t, "site_former_source_untold", 1, 1, serving)
	east.Members[0].Start()
	awaitMetric(t, `site_role{role="fenced"}`, 1, 1, east.Members...)
	tab.shows(textOf("health"), "^healthy$")
	if len(tab.Complaints) > 0 {
		t.Errorf("the browser said %q", tab.Complaints)
	}
}

func TestAStandbyNamesNoHiddenChannel(t *testing.T) {
	t.Parallel()
	source := harness.New(t, harness.Options{Members: 1})
	standby, certs := securedCluster(t, 1)
	certs.run("token", "desk", "--channels", "read:ours")
	harness.Start(standby.Members...)
	standby.WaitHealthy()
	succeeds(standby.Client().StartStandby(t.Context(), client.StandbyOptions{Source: source.Addresses()}))(t)
	for _, channel := range []string{"ours", "secret"} {
		source.MustRun("one\ntwo\n", "record", channel, "--stop")
	}
	standby.WaitStatus("the copies", func(s client.Status) bool { return len(s.Recordings) == 2 && s.Recordings[1].End == 2 })
	source.MustRun("", "purge", "ours", "--yes")
	source.MustRun("", "truncate", "secret", "1", "--yes")
	source.MustRun("", "extend", "secret")
	source.MustRun("other\n", "record", "secret")
	standby.WaitStatus("a standby that is held up", func(s client.Status) bool {
		return s.Site.State == client.StandbyHeldUp && s.Site.DelayedCount == 2
	})

	options := client.Options{TLS: trusting(certs), Token: certs.read("desk.token")}
	desk := succeeds(client.New(standby.Addresses(), options))(t)
	defer desk.Close()
	status := succeeds(desk.Status(t.Context()))(t)
	for _, site := range []client.Site{*status.Site, succeeds(desk.Site(t.Context()))(t)} {
		shown := fmt.Sprintf("%+v %q", site, status.Problems)
		if strings.Contains(shown, "secret") || site.Problem != "" || site.DelayedCount != 1 || status.Health != client.Degraded {
			t.Errorf("it is %s, with %s", status.Health, shown)
		}
	}
}
