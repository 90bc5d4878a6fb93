package tests

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func mustRoll(t *testing.T, cl *client.Client, channel string) client.Recording {
	t.Helper()
	next, err := cl.RollChannel(t.Context(), client.Name{Text: channel})
	harness.Must(t, err)
	return next
}

// daysOf lists a channel's recordings, and checks that they are one chain without a hole.
func daysOf(t *testing.T, cl *client.Client, channel string) []client.Recording {
	t.Helper()
	days, err := cl.List(t.Context(), client.Filter{Channel: channel})
	harness.Must(t, err)
	for i := 1; i < len(days); i++ {
		if before, day := days[i-1], days[i]; before.Next != day.ID || before.End != day.Start {
			t.Fatalf("%+v does not lead to %+v", before, day)
		}
	}
	return days
}

// eachDayPrinted replays the days one by one.
func eachDayPrinted(t *testing.T, c *harness.Cluster, channel string) (all string) {
	for _, day := range daysOf(t, c.Client(), channel) {
		all += c.MustRun("", "replay", fmt.Sprint(day.ID))
	}
	return all
}

func TestProducersGoOnThroughRollsAndFailovers(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id, cl := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), c.Client()
	idle := c.Producer(id, harness.Load{}).Send(1)
	busy := []*harness.Producer{c.Producer(id, harness.Load{}).Start(), c.Producer(id, harness.Load{Size: 900}).Start()}
	const rolls = 6
	for i := range rolls {
		busy[i%2].WaitMore(20)
		leader := c.Leader()
		rolling := c.Spawn(harness.Command{Args: []string{"roll", fmt.Sprint(daysOf(t, cl, "orders")[i].ID)}})
		if i%3 == 1 {
			busy[0].WaitMore(10 * i) // so that the kills fall at different steps of the roll
			leader.Kill()
			leader.Start()
		}
		if result := rolling.Wait(); result.Code != 0 {
			t.Fatalf("roll %d: %+v", i, result)
		}
		c.WaitHealthy()
	}
	idle.Send(1)
	for _, p := range busy {
		p.Stop()
	}
	if days := daysOf(t, cl, "orders"); len(days) != rolls+1 || days[rolls].Day != rolls+1 {
		t.Fatalf("%d rolls have made %+v", rolls, days)
	}
	c.Printed(eachDayPrinted(t, c, "orders"), append(busy, idle)...)
}

func TestAResendAcrossARollAndAFailoverIsStoredOnce(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Proxied: true})
	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{}).Send(5)
	leader := c.Leader()
	others := c.Others(leader)
	heal := c.DropReplies(leader)
	p.Queue(1)
	others[0].WaitWritten(id, 6)
	// The producer has had no answer, and a follower passes this on.
	if answer := webAsk(t, http.MethodPost, others[0], fmt.Sprintf("/v1/recordings/%d/roll", id), ""); answer.status != 200 {
		t.Fatalf("the roll got %+v", answer)
	}
	leader.Kill()
	heal()
	p.Send(5)
	c.Printed(eachDayPrinted(t, c, "orders"), p)
}

func TestEveryKindOfWriterFollowsARoll(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	cl, ctx := c.Client(), t.Context()

	t.Run("resume", func(t *testing.T) {
		resume := []string{"record", "resumed", "--producer", "gateway", "--resume"}
		for _, input := range []string{"a\n", "a\nb\n", "a\nb\n", "a\nb\nc\n"} {
			c.MustRun(input, resume...)
			mustRoll(t, cl, "resumed")
		}
		if other := c.Run("x\nb\nc\nd\n", resume...); other.Code == 0 {
			t.Errorf("another input passes for the first day's: %+v", other)
		}
		c.MustRun("a\nb\nc\nd\n", append(resume, "--stop")...)
		c.MustRun("a\nb\nc\nd\n", append(resume, "--stop")...)
		if got := eachDayPrinted(t, c, "resumed"); got != "a\nb\nc\nd\n" {
			t.Errorf("the channel has %q", got)
		}
	})
	t.Run("record and stop", func(t *testing.T) {
		id := c.Record("piped", client.StartOptions{})
		input, feed := io.Pipe()
		record := c.Spawn(harness.Command{Args: []string{"record", "piped", "--stop"}, Stdin: input})
		_, _ = io.WriteString(feed, "a\n")
		c.Members[0].WaitWritten(id, 1)
		mustRoll(t, cl, "piped")
		_, _ = io.WriteString(feed, "b\n")
		harness.Must(t, feed.Close())
		result := record.Wait()
		if last := daysOf(t, cl, "piped")[1]; result.Code != 0 || last.State != client.RecordingStopped || last.End != 2 {
			t.Errorf("%+v has left %+v", result, last)
		}
	})
	t.Run("HTTP", func(t *testing.T) {
		id := c.Record("web", client.StartOptions{})
		for i, rec := range []string{"web", "web", fmt.Sprint(id)} {
			path := "/v1/recordings/" + rec + "/messages?producer=p&first=0"
			answer := webAsk(t, http.MethodPost, c.Members[0], path, "a\nb\nc\n"[:2*i+2])
			if want := fmt.Sprintf(`"duplicates":%d,"positions":[{"first":0,"count":%d}]`, i, i+1); !strings.Contains(answer.body, want) {
				t.Errorf("upload %d got %+v", i, answer)
			}
			mustRoll(t, cl, "web")
		}
	})
	t.Run("exact and named", func(t *testing.T) {
		id := c.Record("exact", client.StartOptions{})
		first, err := cl.Publisher(ctx, id, client.PublisherOptions{Name: "engine", Expect: new(client.Position(0))})
		harness.Must(t, err)
		defer first.Close(ctx)
		for range 2 {
			_, err = first.Publish(ctx, []byte("m"))
			harness.Must(t, err)
			mustRoll(t, cl, "exact")
		}
		if err := cl.AppendAt(ctx, id, 1, []byte("late")); !errors.Is(err, client.ErrConflict) {
			t.Errorf("a position in an ended day gets %v", err)
		}
		harness.Must(t, cl.AppendAt(ctx, id, 2, []byte("m")))
		second, err := cl.Publisher(ctx, id, client.PublisherOptions{Name: "engine"})
		harness.Must(t, err)
		defer second.Close(ctx)
		if _, err := first.Publish(ctx, []byte("stale")); !errors.Is(err, client.ErrFenced) || second.Next() != 2 {
			t.Errorf("the former holder gets %v, and the new one goes on from %d", err, second.Next())
		}
	})
	t.Run("refusals", func(t *testing.T) {
		ended := fmt.Sprint(c.Record("ended", client.StartOptions{}))
		mustRoll(t, cl, "ended")
		c.MustRun("m\n", "record", "exposed")
		c.MustRun("", "aeron", "expose", "exposed")
		for line, words := range map[string]string{
			"roll " + ended:                               "has rolled into",
			"extend " + ended:                             "cannot be extended",
			"truncate " + ended + " 0 --yes":              "cannot be truncated",
			"roll exposed":                                "exposed to Aeron clients",
			"roll exposed --daily 17:00 --zone UTC":       "exposed to Aeron clients",
			"roll ended --daily 17:00":                    "--zone",
			"roll ended --daily 25:00 --zone UTC":         "not a time of day",
			"roll ended --daily 17:00 --zone Mars/Sicily": "not a time zone",
		} {
			if result := c.Run("", strings.Fields(line)...); result.Code == 0 || !strings.Contains(result.Stderr, words) {
				t.Errorf("%s: %+v", line, result)
			}
		}
		c.MustRun("", "stop", "ended")
		c.MustRun("", "purge", "ended", "--with-earlier", "--yes")
		if left := daysOf(t, cl, "ended"); len(left) > 0 {
			t.Errorf("the purge has left %+v", left)
		}
	})
}

func TestRetentionRemovesWholeDays(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id, cl, ctx := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), c.Client(), t.Context()
	mustRoll(t, cl, "orders")
	// It names a day that is not the first, and is silent while that expires.
	idle := c.Producer(id+1, harness.Load{}).Send(1)
	busy := c.Producer(id, harness.Load{Size: 1000})
	var days []client.Recording
	for range 5 {
		busy.Send(200)
		days = append(days, mustRoll(t, cl, "orders"))
	}
	awaitStart := func(from, to client.Position) {
		t.Helper()
		harness.Eventually(t, "retention", func() error {
			left, err := cl.List(ctx, client.Filter{Channel: "orders", Limit: 1})
			if err == nil && (left[0].Start < from || left[0].Start > to) {
				err = fmt.Errorf("the oldest day is %+v", left[0])
			}
			return err
		})
	}

	held := days[0].Start + 100
	c.MustRun("", "hold", "set", "orders", "audit", fmt.Sprint(held))
	limits := client.Retention{MaxBytes: 300 << 10}
	expiring, err := cl.WouldExpire(ctx, days[4].ID, limits)
	if err != nil || expiring.First != 0 || expiring.End <= days[0].Start || expiring.End > held {
		t.Fatalf("%+v would expire, with a hold at %d: %v", expiring, held, err)
	}
	c.MustRun("", "retain", "orders", "--size", "300KiB", "--yes")
	awaitStart(expiring.End, expiring.End)

	c.MustRun("", "hold", "release", "orders", "audit")
	awaitStart(days[2].Start+1, days[3].Start-1) // a day and a part of one fit
	c.MustRun("", "retain", "orders", "--age", "1s", "--yes")
	harness.WaitFor(t, "every ended day to expire", func() bool {
		left, err := cl.List(ctx, client.Filter{Channel: "orders"})
		return err == nil && len(left) == 1
	})

	c.Leader().Kill()
	if end := idle.Send(1).End(); end != days[4].Start+1 {
		t.Errorf("the idle producer's message ends at %d", end)
	}
	busy.Send(1)
}

func TestADailyRollHappensOnceAfterDowntime(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(1)
	// On a slow machine the moment may pass before the leader hears of it, and then means tomorrow.
	var due time.Time
	var today int // an earlier try may have rolled before its answer was made
	for lead := 2 * time.Second; due.IsZero() || time.Until(due) > time.Hour; lead *= 2 {
		at := time.Now().Add(lead).In(time.FixedZone("", 9*60*60)).Format(time.TimeOnly)
		var set client.Recording
		output := c.MustRun("", "roll", "orders", "--daily", at, "--zone", "Asia/Tokyo", "--json")
		harness.Must(t, json.Unmarshal([]byte(output), &set))
		due, today = set.Daily.Due, set.Day
	}
	for _, m := range c.Members {
		m.Stop()
	}
	time.Sleep(time.Until(due))
	harness.Start(c.Members...)
	harness.WaitFor(t, "the roll", func() bool { return len(daysOf(t, c.Client(), "orders")) > max(today, 1) })
	c.WaitHealthy()
	c.Leader().Kill()
	p.Send(1)

	days := daysOf(t, c.Client(), "orders")
	if len(days) != max(today, 1)+1 || !days[len(days)-1].Daily.Due.Equal(due.Add(24*time.Hour)) {
		t.Fatalf("the roll that was due at %s has left %+v", due, days)
	}
	if output := c.MustRun("", "roll", "orders", "--daily", "off"); !strings.Contains(output, "no daily roll") {
		t.Errorf("--daily off prints %q", output)
	}
}
