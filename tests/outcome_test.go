package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAStopUnderLoadTellsEachProducerExactlyWhatWasStored(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	for level := range client.SyncLevel(2) {
		id := c.Record("orders", client.StartOptions{SyncLevel: level})
		var producers []*harness.Producer
		for range 3 {
			producers = append(producers, c.Producer(id, harness.Load{Rate: 5000}).Start())
		}
		for _, p := range producers {
			p.WaitMore(200)
		}
		stopped, err := c.Client().Stop(t.Context(), id)
		harness.Must(t, err)

		acked := 0
		for _, p := range producers {
			harness.WaitFor(t, p.Name+" to be turned away", func() bool { return p.Err() != nil })
			if err := p.Flush(); !errors.Is(err, client.ErrStopped) || errors.Is(err, client.ErrOutcomeUnknown) {
				t.Errorf("%s got %v, want a plain refusal", p.Name, err)
			}
			acked += p.Acked()
		}
		if end := c.Intact(producers...); int(end) != acked || end != stopped.End {
			t.Errorf("%d messages were acknowledged, the stop is at %d, and %d are read", acked, stopped.End, end)
		}
	}
}

func TestWithNoLeaderOnlyAStaleReplayIsServed(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	stopped := c.Producer(c.Record("yesterday", client.StartOptions{}), harness.Load{}).Send(50)
	c.MustRun("", "stop", "yesterday")
	active := c.Producer(c.Record("today", client.StartOptions{}), harness.Load{}).Send(50)
	survivor := c.Others(c.Leader())[0]
	c.Intact(stopped)
	c.Intact(active)
	harness.Kill(c.Others(survivor)...)

	replay := func(args ...string) *harness.Process {
		return c.Spawn(harness.Command{Args: append([]string{"replay"}, args...)})
	}
	whole, ranged := replay("yesterday", "--stale"), replay("today", "--from", "48", "--stale")
	refused := []*harness.Process{
		replay("yesterday", "--timeout", "4s"), replay("today", "--timeout", "4s"), replay("today", "--from", "48", "--length", "2", "--timeout", "4s"),
	}
	webAsk(t, http.MethodGet, survivor, "/v1/recordings/today/messages?from=49&stale", "").is(t, fmt.Sprintf("%s\n", active.Message(49)))
	if got := whole.Wait(); got.Code != 0 || !strings.Contains(got.Stderr, "may be out of date") {
		t.Errorf("the stopped recording: %+v", got)
	}
	c.Printed(whole.Stdout(), stopped)
	if got := ranged.Wait(); got.Code != 0 || got.Stdout != fmt.Sprintf("%s\n%s\n", active.Message(48), active.Message(49)) {
		t.Errorf("the committed range: %+v", got)
	}
	for _, process := range refused {
		if got := process.Wait(); got.Code != 1 || got.Stdout != "" || !strings.Contains(got.Stderr, "clusterctl status") {
			t.Errorf("a range that only a leader can vouch for: %+v", got)
		}
	}
}

func TestErrorsTellRefusedFromOutcomeUnknown(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Proxied: true})
	member, ctx := c.Members[0], t.Context()
	id := c.Record("orders", client.StartOptions{})
	impatient := c.ClientWithTimeout(3 * time.Second)
	publisher, err := impatient.Publisher(ctx, id, client.PublisherOptions{})
	harness.Must(t, err)
	defer publisher.Close(ctx)
	stdin, feed, err := os.Pipe()
	harness.Must(t, err)
	defer stdin.Close()
	defer feed.Close()
	record := c.Spawn(harness.Command{Args: []string{"record", "orders", "--print-acks", "--timeout", "3s"}, Stdin: stdin})
	fmt.Fprintln(feed, "acknowledged")
	harness.WaitFor(t, "the first acknowledgement", func() bool { return record.Stdout() == "0\n" })

	c.DropReplies(member)
	fmt.Fprintln(feed, "unknown to record")
	member.WaitWritten(id, 2)
	started := make(chan error, 1)
	go func() {
		_, err := impatient.Start(ctx, "fills", 1, client.StartOptions{})
		started <- err
	}()
	if _, err := publisher.Publish(ctx, []byte("unknown to the client")); !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a publish whose answer was lost: %v", err)
	}
	if _, err := publisher.Publish(ctx, []byte("refused")); err == nil || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a publish that was never sent: %v", err)
	}
	if err := <-started; !errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a start whose answer was lost: %v", err)
	}
	if got := record.Wait(); got.Code != 1 || !strings.Contains(got.Stderr, "1 message acknowledged, and the outcome of the next 1 is unknown") {
		t.Errorf("a record whose answer was lost: %+v", got)
	}

	c.Heal()
	member.Kill()
	if _, err := c.ClientWithTimeout(200*time.Millisecond).Stop(ctx, id); !errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a stop that reached nobody: %v", err)
	}
	member.Start()
	if got := c.MustRun("", "replay", "orders"); got != "acknowledged\nunknown to record\nunknown to the client\n" {
		t.Errorf("the recording holds %q", got)
	}
	if fills, err := c.Client().Newest(ctx, client.Filter{Channel: "fills"}); err != nil || fills.ID != id+1 {
		t.Errorf("the start that was repeated made recording %d: %v", fills.ID, err)
	}
}

func TestAChangeMeantForAnEarlierLeaderHasNoEffect(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id, old := c.Record("orders", client.StartOptions{}), c.Leader()
	var hello struct{ Term uint64 }
	harness.Must(t, json.Unmarshal([]byte(webAsk(t, http.MethodGet, old, "/v1/hello", "").body), &hello))
	c.MustRun("", "leader", "transfer")
	c.WaitHealthy()

	for _, m := range c.Members {
		late := succeeds(webTry(http.MethodPost, m.Listen, fmt.Sprintf("/v1/recordings/%d/stop?term=%d", id, hello.Term), "{}"))(t)
		if late.status != http.StatusServiceUnavailable {
			t.Errorf("%s answered a late try with %d %s", m.Name, late.status, late.body)
		}
	}
	if recording := succeeds(c.Client().Describe(t.Context(), id))(t); recording.State != client.RecordingActive {
		t.Errorf("the recording is %s", recording.State)
	}
	succeeds(c.Client().Stop(t.Context(), id))(t)
}
