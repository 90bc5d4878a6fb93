package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

const monitoringDir = "../deploy/monitoring"

func monitoringFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(monitoringDir, name))
	harness.Must(t, err)
	return string(text)
}

func needPrometheus(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed; Debian has it in the package prometheus", program)
	}
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Dir, cmd.Stdin = monitoringDir, strings.NewReader(stdin)
	if _, err := process.Output(cmd); err != nil {
		t.Error(err)
	}
}

func distinctMatches(pattern, text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(pattern).FindAllString(text, -1))))
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	const alert = `Tapedeck[A-Z]\w+`
	alerts := distinctMatches(alert, monitoringFile(t, "alerts.yml"))
	for _, file := range []string{"alerts_test.yml", "../../docs/operate/monitoring.md"} {
		if named := distinctMatches(alert, monitoringFile(t, file)); !slices.Equal(named, alerts) {
			t.Errorf("%s names %v, and the alerts are %v", file, named, alerts)
		}
	}
	needPrometheus(t, "promtool")
	promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
}

// The cluster has TLS, and Prometheus has the shipped configuration with other targets and a quicker pace.
func TestPrometheusScrapesACluster(t *testing.T) {
	t.Parallel()
	needPrometheus(t, "prometheus")
	needPrometheus(t, "promtool")
	dir := t.TempDir()
	c, certs := securedCluster(t, 3)
	certs.run("client", "prometheus", "--role", "read")
	certs.run("token", "west", "--role", "admin") // now, since running members would take it only at a reload
	c.Members[0].Aeron = c.FreeAddress()          // so that the door's metrics are exported too
	c.FreeAddress()
	store := "file://" + t.TempDir()
	for _, m := range c.Members {
		m.Flags = append(m.Flags, "--cold-store", store)
	}
	harness.Start(c.Members...)
	standby := harness.New(t, harness.Options{
		Members: 1, Unstarted: true, Client: client.Options{TLS: trusting(certs), Token: strings.TrimSpace(certs.read("west.token"))},
		Flags: []string{"--source-tls-ca", certs.path("ca.crt"), "--source-token-file", certs.path("west.token")},
	})
	standby.Members[0].Name = "w1" // for a certificate of its own
	certs.secure(standby.Members[0], standby.Host)
	standby.Members[0].Start()
	// One job for both clusters keeps the configuration as it is shipped.
	targets, _ := json.Marshal(slices.Concat(c.Addresses(), standby.Addresses()))
	config := regexp.MustCompile(`targets: .*`).ReplaceAllString(monitoringFile(t, "prometheus.yml"), "targets: "+string(targets))
	harness.Must(t, errors.Join(
		os.Symlink(certs.dir, dir+"/certs"),
		os.WriteFile(dir+"/prometheus.yml", []byte(strings.ReplaceAll(config, "15s", "1s")), 0o600),
		os.WriteFile(dir+"/alerts.yml", []byte(monitoringFile(t, "alerts.yml")), 0o600)))
	promtool(t, "", "check", "config", dir+"/prometheus.yml")
	address := c.FreeAddress()
	server := exec.CommandContext(t.Context(), "prometheus", "--config.file="+dir+"/prometheus.yml", "--storage.tsdb.path="+dir+"/data",
		"--web.listen-address="+address, "--log.level=warn")
	server.Stderr = t.Output()
	t.Cleanup(succeeds(process.Start(server))(t).Kill)

	c.WaitHealthy()
	c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{Rate: 50}).Start()
	succeeds(c.Client().SetConsumer(t.Context(), client.Name{Text: "orders"}, "audit", 0))(t) // it has series of its own
	standby.WaitHealthy()
	succeeds(standby.Client().StartStandby(t.Context(), client.StandbyOptions{Source: c.Addresses()}))(t)
	// await returns the labels of each series, once the expression has any.
	await := func(expression string) (found []struct{ Metric map[string]string }) {
		t.Helper()
		harness.Eventually(t, "a result of "+expression, func() error {
			answer, err := webTry(http.MethodGet, address, "/api/v1/query?query="+url.QueryEscape(expression), "")
			var body struct{ Data struct{ Result any } }
			body.Data.Result = &found
			if err != nil || json.Unmarshal([]byte(answer.body), &body) != nil || len(found) == 0 {
				scraped, _ := webTry(http.MethodGet, address, "/api/v1/targets", "")
				return errors.Join(err, fmt.Errorf("%s, with the targets %s", answer.body, scraped.body))
			}
			return nil
		})
		return found
	}
	await("sum(tapedeck_ready) == 4")
	await("tapedeck_standby_lag_seconds and tapedeck_standby_lag_messages")
	await("count(tapedeck_peer_lag_messages) == 2")
	await("rate(tapedeck_committed_messages_total[1m]) > 0")

	var exported []string
	// Over the whole run, since a leader's metrics are missing during an election.
	for _, series := range await(`count by (__name__) (last_over_time({job="tapedeck"}[10m]))`) {
		exported = append(exported, series.Metric["__name__"])
	}
	const metric = `\b(tapedeck|process|go)_\w+`
	dashboard, manual := monitoringFile(t, "dashboard.json"), monitoringFile(t, "../../docs/operate/monitoring.md")
	for _, name := range distinctMatches(metric, dashboard+monitoringFile(t, "alerts.yml")) {
		if !slices.Contains(exported, name) {
			t.Errorf("no member exports %s", name)
		}
	}
	families := regexp.MustCompile(`_(bucket|sum|count)\b`).ReplaceAllString(strings.Join(exported, " "), "")
	if have, described := distinctMatches(`tapedeck_\w+`, families), distinctMatches(`tapedeck_\w+`, manual); !slices.Equal(have, described) {
		t.Errorf("members export %v, and the manual has %v", have, described)
	}

	var panels struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	harness.Must(t, json.Unmarshal([]byte(dashboard), &panels))
	variables := strings.NewReplacer("$job", "tapedeck", "$__rate_interval", "1m", " offset 1h", " offset 1s")
	for _, panel := range panels.Panels {
		for _, target := range panel.Targets {
			await(variables.Replace(target.Expr))
		}
	}

	await(`absent(ALERTS{alertstate="firing"})`)
	dead := c.Members[2]
	dead.Kill()
	await(fmt.Sprintf(`ALERTS{alertname="TapedeckMemberDown", instance=%q}`, dead.Address))
}

func TestMetricsPassPromtool(t *testing.T) {
	t.Parallel()
	needPrometheus(t, "promtool")
	c := harness.New(t, harness.Options{Members: 1})
	c.Record("orders", client.StartOptions{})
	promtool(t, webAsk(t, http.MethodGet, c.Members[0], "/metrics", "").body, "check", "metrics")
}
