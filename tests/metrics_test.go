package tests

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// scrapeOf maps each series, written with its labels, to its value.
func scrapeOf(t *testing.T, m *harness.Member) map[string]float64 {
	t.Helper()
	answer, err := webTry(http.MethodGet, m.Listen, "/metrics", "")
	if err != nil || answer.status != http.StatusOK {
		t.Fatalf("scrape %s: %v, %d %s", m.Name, err, answer.status, answer.body)
	}
	series := map[string]float64{}
	for line := range strings.Lines(answer.body) {
		if at := strings.LastIndexByte(line, ' '); line[0] != '#' {
			series[line[:at]], err = strconv.ParseFloat(strings.TrimSpace(line[at:]), 64)
			harness.Must(t, err)
		}
	}
	return series
}

// awaitMetric waits until the sum of a series over the members is within a range.
func awaitMetric(t *testing.T, name string, least, most float64, members ...*harness.Member) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("tapedeck_%s from %v to %v", name, least, most), func() error {
		sum, found := 0.0, false
		for _, m := range members {
			value, ok := scrapeOf(t, m)["tapedeck_"+name]
			sum, found = sum+value, found || ok
		}
		if !found || sum < least || sum > most {
			return fmt.Errorf("it is %v (present: %v)", sum, found)
		}
		return nil
	})
}

func awaitProbe(t *testing.T, m *harness.Member, path string, status int, words string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%d from %s of %s", status, path, m.Name), func() error {
		answer, err := webTry(http.MethodGet, m.Listen, path, "")
		if err == nil && (answer.status != status || !strings.Contains(answer.body, words)) {
			err = fmt.Errorf("%d %.200s", answer.status, answer.body)
		}
		return err
	})
}

func TestProbesAndMetricsFollowAMembersLife(t *testing.T) {
	t.Parallel()
	const plenty = 1e12
	c := harness.New(t, harness.Options{Unstarted: true})
	alone := c.Members[0]
	alone.Start()
	awaitProbe(t, alone, "/healthz", http.StatusOK, "ok")
	awaitProbe(t, alone, "/readyz", http.StatusServiceUnavailable, "starting")
	awaitMetric(t, "ready", 0, 0, alone)

	harness.Start(c.Others(alone)...)
	c.WaitHealthy()
	p := c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{Size: 1000}).Send(100)
	for _, m := range c.Members {
		for _, path := range []string{"/", "/healthz", "/readyz", "/debug/pprof/", "/debug/pprof/heap"} {
			awaitProbe(t, m, path, http.StatusOK, "")
		}
		awaitProbe(t, m, "/debug/pprof/cmdline", http.StatusNotFound, "")
		awaitMetric(t, "ready", 1, 1, m)
	}
	awaitMetric(t, "is_leader", 1, 1, c.Members...)
	awaitMetric(t, "sync_duration_seconds_count", 2, plenty, c.Members...)
	// What a change of leader commits is counted by neither leader, so send until some is counted.
	p.Start()
	awaitMetric(t, "committed_messages_total", 100, plenty, c.Members...)
	p.Stop()
	awaitMetric(t, "committed_messages_total", 100, float64(p.Sent()), c.Members...)
	awaitMetric(t, "committed_bytes_total", 100*1000, float64(p.Sent())*1200, c.Members...)
	awaitMetric(t, "commit_duration_seconds_count", 1, float64(p.Sent()), c.Members...)

	dead := c.Others(c.Leader())[0]
	others := c.Others(dead)
	dead.Wipe()
	p.Start()
	awaitMetric(t, `peer_lag_messages{peer="`+dead.Name+`"}`, 1500, plenty, others...)
	p.Stop()

	p.Send(8000)
	dead.Flags = append(dead.Flags, "--catch-up-rate", "64KiB")
	dead.Start()
	awaitMetric(t, "catch_up_received_bytes_total", 1, plenty, dead)
	awaitMetric(t, "catch_up_sent_bytes_total", 1, plenty, others...)
	awaitMetric(t, "lag_messages", 1000, float64(p.Sent()), dead)
	awaitMetric(t, "catching_up", 1, 1, dead)
	awaitProbe(t, dead, "/readyz", http.StatusServiceUnavailable, "catching up")

	harness.Kill(dead, others[0])
	awaitProbe(t, others[1], "/readyz", http.StatusServiceUnavailable, "no leader")
	awaitProbe(t, others[1], "/healthz", http.StatusOK, "ok")
	awaitMetric(t, "has_leader", 0, 0, others[1])
}

func TestMetricsShowDamageAndPossibleLoss(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{}).Send(100)
	c.Intact(p)
	damaged := c.Members[0]
	segment, err := os.OpenFile(damaged.Segments(id)[0], os.O_WRONLY, 0)
	harness.Must(t, err)
	_, err = segment.WriteAt([]byte("damage"), 3000)
	harness.Must(t, err)
	harness.Must(t, segment.Close())
	c.Run("", "verify")
	awaitMetric(t, "repairs_total", 1, 10, damaged)
	c.WaitHealthy()

	harness.Kill(c.Members...)
	for _, m := range c.Members {
		m.PowerLoss(harness.DropUnsynced)
	}
	harness.Start(c.Members...)
	awaitMetric(t, "blocked_recordings", 1, 1, c.Members...)
	awaitMetric(t, "suspect", 3, 3, c.Members...)
	awaitProbe(t, damaged, "/readyz", http.StatusServiceUnavailable, "suspect")
}

func TestProbesAndScrapesAnswerWhileTheDiskHangs(t *testing.T) {
	t.Parallel()
	image, mount := filepath.Join(t.TempDir(), "image"), t.TempDir()
	run := func(args ...string) error { return exec.Command(args[0], args[1:]...).Run() }
	if run("mkfs.ext4", "-q", image, "64M") != nil || run("mount", "-o", "loop", image, mount) != nil {
		t.Skip("this needs root, mkfs.ext4 and a loop device")
	}
	t.Cleanup(func() { harness.Must(t, run("umount", mount)) })
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--disk-reserve", "1MiB", "--disk-timeout", "200ms"}})
	m := c.Members[0]
	m.DataDir = filepath.Join(mount, "data")
	m.Start()
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(1)
	awaitMetric(t, "ready", 1, 1, m)

	harness.Must(t, run("fsfreeze", "--freeze", mount))
	defer func() { _ = run("fsfreeze", "--unfreeze", mount) }()
	p.Queue(1)
	awaitProbe(t, m, "/healthz", http.StatusServiceUnavailable, "hung")
	awaitProbe(t, m, "/readyz", http.StatusServiceUnavailable, "disk")
	if s := scrapeOf(t, m); s["tapedeck_disk_stalled_seconds"] < 0.2 || s["tapedeck_ready"] != 0 || s["tapedeck_disk_size_bytes"] == 0 {
		t.Errorf("the scrape hides the hung disk: %v", s)
	}
	harness.Must(t, run("fsfreeze", "--unfreeze", mount))
	p.Stop()
	awaitProbe(t, m, "/readyz", http.StatusOK, "ok")
}
