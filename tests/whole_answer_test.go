package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func mustPrint(t *testing.T, c *harness.Cluster, want string, args ...string) {
	t.Helper()
	if got := c.MustRun("", args...); got != want {
		t.Errorf("%q printed %.200q, want %.200q", args, got, want)
	}
}

func nowAsFlag() string { return time.Now().UTC().Format(time.RFC3339Nano) }

func TestATimeRangeCoversAChannelOrSaysWhatIsGone(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Members[0]
	var began []string
	for _, day := range []string{"monday", "tuesday", "wednesday"} {
		began = append(began, nowAsFlag())
		c.MustRun(day+" 1\n"+day+" 2\n", "record", "orders", "--stop")
	}
	c.MustRun("", "extend", "orders")
	mustPrint(t, c, "monday 1\nmonday 2\ntuesday 1\n", "replay", "orders", "--since", began[0], "--length", "3")
	mustPrint(t, c, "tuesday 1\ntuesday 2\n", "replay", "orders", "--since", began[1], "--until", began[2])
	mustPrint(t, c, "tuesday 1\ntuesday 2\n", "replay", "2", "--since", began[0])
	if got := webAsk(t, http.MethodGet, m, "/v1/recordings/orders/messages?format=ndjson&since="+began[1], "").body; strings.Count(got, `{"recording":2,`) != 2 || strings.Count(got, `{"recording":3,`) != 2 {
		t.Errorf("HTTP gave %s", got)
	}
	wantRefusal(t, c.Run("", "replay", "orders", "--since", began[0], "--to", "audit"), "covers the recordings [1 2 3]")
	following := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--since", began[1], "--follow"}})
	harness.WaitFor(t, "the follower to reach the last day", func() bool { return strings.Contains(following.Stdout(), "wednesday 2") })
	c.MustRun("late\n", "record", "orders", "--stop")
	const fromWednesday = "wednesday 1\nwednesday 2\nlate\n"
	if got := following.Wait(); got.Code != 0 || got.Stdout != "tuesday 1\ntuesday 2\n"+fromWednesday {
		t.Errorf("following gave %+v", got)
	}

	c.MustRun("", "purge", "2", "--yes")
	wantRefusal(t, c.Run("", "replay", "orders", "--since", began[0]), "purged recordings", "--allow-purged")
	webAsk(t, http.MethodGet, m, "/v1/recordings/orders/messages?since="+began[0], "").refuses(t, http.StatusGone, "purged")
	mustPrint(t, c, "monday 1\nmonday 2\n"+fromWednesday, "replay", "orders", "--since", began[0], "--allow-purged")
	mustPrint(t, c, "monday 1\nmonday 2\n", "replay", "orders", "--until", began[1])
	mustPrint(t, c, fromWednesday, "replay", "orders", "--since", began[2])

	ticks := recordHistory(c, "ticks", 256<<10)
	after := time.Now()
	ticks.Send(1)
	start := succeeds(c.Client().DetachSegments(t.Context(), ticks.Recording, ticks.End()-1))(t).Start
	wantRefusal(t, c.Run("", "replay", "ticks", "--since", began[0]), fmt.Sprint("below position ", start))
	_, err := c.Client().PositionAt(t.Context(), ticks.Recording, after.Add(-time.Hour))
	mustFailAt(t, "PositionAt", err, client.ErrPurged, start)
	if got := replayed(t, c.Client(), ticks.Recording, client.ReplayOptions{Since: after}); len(got) != 1 {
		t.Errorf("a range after all that is gone has %d messages", len(got))
	}
}

func TestANameMeansOneRecordingOrIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Members[0]
	c.MustRun("a\n", "record", "orders", "--sync", "2")
	if got := webAsk(t, http.MethodPost, m, "/v1/recordings", `{"channel":"orders"}`).body; !strings.HasPrefix(got, `{"id":1,`) {
		t.Errorf("HTTP's default stream gave %s", got)
	}
	c.MustRun("b\n", "record", "orders", "--stream", "2")
	for _, command := range []string{"replay", "describe", "stop"} {
		wantRefusal(t, c.Run("", command, "orders"), "2 streams", "--stream")
	}
	webAsk(t, http.MethodPost, m, "/v1/recordings/orders/messages", "c").refuses(t, http.StatusBadRequest, "2 streams")
	webAsk(t, http.MethodGet, m, "/v1/recordings/orders/messages?stream=2", "").is(t, "b\n")
	c.MustRun("", "stop", "orders", "--stream", "2")
	mustPrint(t, c, "a\n", "replay", "orders")

	c.MustRun("", "stop", "orders")
	c.MustRun("scratch\n", "record", "1", "--stop")
	wantRefusal(t, c.Run("", "purge", "1", "--yes"), "--by-id or --by-name")
	webAsk(t, http.MethodGet, m, "/v1/recordings/1/messages", "").refuses(t, http.StatusBadRequest, "by_id or by_name")
	webAsk(t, http.MethodPost, m, "/v1/recordings/1/messages", "x").refuses(t, http.StatusBadRequest, "by_id or by_name")
	webAsk(t, http.MethodPost, m, "/v1/recordings/1/purge?by_name", "").refuses(t, http.StatusBadRequest, "no parameter")
	webAsk(t, http.MethodPost, m, "/v1/recordings/001/purge", "").refuses(t, http.StatusBadRequest, "not a recording's id")
	mustPrint(t, c, "a\n", "replay", "1", "--by-id")
	mustPrint(t, c, "scratch\n", "replay", "1", "--by-name")

	// A new recording has the level of the channel's last one, unless it asks for another.
	for _, next := range []struct {
		flags []string
		level client.SyncLevel
	}{{nil, 2}, {[]string{"--sync", "0"}, 0}} {
		c.MustRun("x\n", append([]string{"record", "orders", "--stop"}, next.flags...)...)
		if got := succeeds(c.Client().Find(t.Context(), client.Name{Text: "orders"}))(t); got.SyncLevel != next.level {
			t.Errorf("with %q the level is %d", next.flags, got.SyncLevel)
		}
	}
	m.Stop()
	wantRefusal(t, c.Run("", "archive", "dump", "--data", m.DataDir, "1"), "--by-id or --by-name")
}

func TestARequestIDServesOneRequest(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	post := func(path, body string) webAnswer {
		return webAsk(t, http.MethodPost, c.Members[1], "/v1/recordings"+path, body)
	}
	post("", `{"request":"1","channel":"orders","exclusive":true}`)
	c.MakeLeader(c.Others(c.Leader())[0])
	if again := post("", `{"exclusive": true, "channel": "orders", "request": "1"}`); again.status != http.StatusOK {
		t.Errorf("a retry got %d %s", again.status, again.body)
	}
	post("", `{"request":"1","channel":"payroll"}`).refuses(t, http.StatusConflict, "different request")
	post("/1/holds/set", `{"request":"1","name":"legal","position":0}`).refuses(t, http.StatusConflict, "different request")
	post("/1/stop", `{"request":"2"}`)
	post("/1/purge", `{"request":"2"}`).refuses(t, http.StatusConflict, "different request")
}

func TestResumeSkipsOnlyWhatIsStored(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m, load := c.Members[0], []string{"record", "orders", "--producer", "import", "--resume"}
	c.MustRun("header\nmonday 1\n", load...)
	c.MustRun("another producer's\n", "record", "orders")
	wantRefusal(t, c.Run("header\ntuesday 1\ntuesday 2\n", load...), "different message under number 1")
	webAsk(t, http.MethodPost, m, "/v1/recordings/1/messages?producer=import&first=1", "new").refuses(t, http.StatusConflict, "different message")

	const monday, tuesday = "header\nmonday 1\nmonday 2\n", "header\ntuesday 1\n"
	load = append(load, "--stop")
	for _, day := range []string{monday, monday, tuesday, tuesday} {
		c.MustRun(day, load...)
	}
	wantRefusal(t, c.Run(tuesday+"tuesday 2\n", load...), "extend it")
	mustPrint(t, c, "header\nmonday 1\nanother producer's\nmonday 2\n"+tuesday, "replay", "orders", "--since", "1h")
}

func TestAnHTTPReplayCanProveItsEndAndItsHistory(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Members[0]
	c.MustRun("a\nb\n", "record", "orders", "--stop")
	lines := strings.Split(strings.TrimSpace(webAsk(t, http.MethodGet, m, "/v1/recordings/1/messages?format=ndjson&end&spans", "").body), "\n")
	var last struct {
		End struct {
			Position int
			Span     string
		}
	}
	harness.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
	if len(lines) != 3 || last.End.Position != 2 || !strings.Contains(lines[1], `"span":"`+last.End.Span+`"`) {
		t.Fatalf("got %q", lines)
	}
	resume := "/v1/recordings/1/messages?from=2&span=" + last.End.Span
	webAsk(t, http.MethodGet, m, resume, "").is(t, "")
	c.MustRun("", "truncate", "orders", "1", "--yes")
	c.MustRun("", "extend", "orders")
	c.MustRun("B\nC\n", "record", "orders")
	webAsk(t, http.MethodGet, m, resume, "").refuses(t, http.StatusGone, "truncated")
	wantRefusal(t, c.Run("", "replay", "orders", "--from", "2", "--span", last.End.Span), "truncated")
}

func TestAMigrationMayNotMakeTimeGoBack(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	operator := c.Client()
	older := c.Record("older", client.StartOptions{Start: 2})
	c.MustRun("c\n", "record", "older", "--stop")
	c.MustRun("a\nb\n", "record", "younger", "--stop")
	isRefused(operator.MigrateSegments(t.Context(), older+1, older))(t, client.ErrConflict, "time would go back")
	isRefused(operator.MigrateSegments(t.Context(), older, older+1))(t, client.ErrConflict, "time would go back")
}

func TestASnapshotLoadsOnlyForItsOwnHistory(t *testing.T) {
	t.Parallel()
	source, backup := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1})
	state := filepath.Join(t.TempDir(), "state")
	source.MustRun("a\n", "record", "aaa", "--stop")
	source.MustRun("b\n", "record", "bbb")
	source.MustRun("state of aaa", "snapshot", "save", "aaa", "risk", "1")
	for _, channel := range []string{"bbb", "aaa", "tapedeck.snapshot/1/risk"} {
		backup.MustRun("", "replicate", channel, "--source", source.Members[0].Address)
	}
	wantRefusal(t, backup.Run("", "snapshot", "load", "bbb", "risk", state), "copy of a snapshot")

	source.MustRun("", "hold", "release", "aaa", "snapshot/risk/3")
	source.MustRun("", "truncate", "aaa", "0", "--yes")
	wantRefusal(t, source.Run("", "snapshot", "load", "aaa", "risk", state), "cannot be used", "truncated")
	if fileExists(state) {
		t.Error("a refused snapshot was written")
	}
}

func TestATimeRangeIsInOrderAfterAnOlderRecordingWasExtended(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.MustRun("a1\n", "record", "orders", "--stop")
	c.MustRun("b1\n", "record", "orders", "--stop")
	c.MustRun("", "extend", "1")
	following := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--since", "1h", "--follow"}})
	harness.WaitFor(t, "the follower to read the history", func() bool { return strings.Contains(following.Stdout(), "b1") })
	c.MustRun("a2\n", "record", "orders")
	mustPrint(t, c, "a1\na2\n", "replay", "orders")
	mustPrint(t, c, "a1\nb1\na2\n", "replay", "orders", "--since", "1h")
	mustPrint(t, c, "a1\nb1\n", "replay", "orders", "--since", "1h", "--length", "2")
	c.MustRun("", "stop", "orders") // the active one, which is not the newest
	if got := following.Wait(); got.Code != 0 || got.Stdout != "a1\nb1\na2\n" {
		t.Errorf("following gave %+v", got)
	}
}

func TestAChannelOnTwoStreamsIsNeitherForkedNorHalfRead(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.MustRun("old\n", "record", "orders", "--stream", "0")
	if got := webAsk(t, http.MethodPost, c.Members[0], "/v1/recordings", `{"channel":"orders"}`).body; !strings.HasPrefix(got, `{"id":1,`) {
		t.Errorf("a start with no stream gave %s", got)
	}
	c.MustRun("", "stop", "orders")
	between := nowAsFlag()
	c.MustRun("new\n", "record", "orders")
	wantRefusal(t, c.Run("", "replay", "orders", "--since", "1h"), "stream 0", "--stream")
	mustPrint(t, c, "old\n", "replay", "orders", "--since", "1h", "--stream", "0")
	mustPrint(t, c, "new\n", "replay", "orders", "--since", between)
}

func TestWhatHasExpiredIsNeitherSkippedNorStoredTwice(t *testing.T) {
	t.Parallel()
	c, other := harness.New(t, harness.Options{Members: 1}), harness.New(t, harness.Options{Members: 1})
	record := []string{"record", "orders", "--producer", "gateway", "--resume", "--stop"}
	c.MustRun("a\nb\n", record...)
	c.MustRun("", "retain", "orders", "--age", "1s", "--yes")
	harness.WaitFor(t, "the expiry", func() bool { return succeeds(c.Client().Describe(t.Context(), 1))(t).Start == 2 })
	wantRefusal(t, c.Run("a\nb\n", record...), "purged", "leave --resume out")

	c.MustRun("", "retain", "orders", "--age", "0")
	c.MustRun("", "extend", "orders")
	resent := webAsk(t, http.MethodPost, c.Members[0], "/v1/recordings/orders/messages?producer=gateway&first=0", "x\ny\n")
	resent.refuses(t, http.StatusGone, "purged")
	if !strings.Contains(resent.body, "start of the body: 0") {
		t.Errorf("messages that were never compared count as stored: %s", resent.body)
	}
	c.MustRun("c\n", "record", "orders", "--stop")
	other.MustRun("", "replicate", "orders", "--source", c.Members[0].Address)
	wantRefusal(t, other.Run("", "replay", "orders", "--since", "1h"), "below position 2")
}
