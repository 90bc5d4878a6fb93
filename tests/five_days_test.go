package tests

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestOrdersOfFiveDaysReadBackAsOneStream(t *testing.T) {
	t.Parallel()
	const days, perDay = 5, 1000
	c := harness.New(t, harness.Options{Members: 3})
	ctx, archive := t.Context(), c.Client()
	day := c.Record("orders", client.StartOptions{SyncLevel: 1})
	gateway := succeeds(archive.Publisher(ctx, day, client.PublisherOptions{Name: "gateway"}))(t)
	defer gateway.Close(ctx)
	following := c.Spawn(harness.Command{Args: []string{"replay", "orders", "--follow"}})

	var orders []string
	var last client.Receipt
	publish := func(count int) {
		for range count {
			n := len(orders)
			order := fmt.Sprintf("%d,%s,%d.%02d", n, []string{"buy", "sell"}[n%2], 100+n%17, n%100)
			orders = append(orders, order+"\n")
			last = succeeds(gateway.PublishAsync(ctx, []byte(order)))(t)
		}
	}
	for range days - 1 {
		publish(perDay / 2)
		leader := c.Leader()
		rolled := make(chan error, 1)
		go func() {
			next, err := archive.Roll(ctx, day)
			day = next.ID
			rolled <- err
		}()
		publish(perDay / 2)
		leader.Kill()
		harness.Must(t, <-rolled)
		leader.Start()
		c.WaitHealthy()
	}
	publish(perDay)
	succeeds(last.Wait(ctx))(t)
	all := strings.Join(orders, "")
	if got := succeeds(archive.List(ctx, client.Filter{Channel: "orders"}))(t); len(got) != days {
		t.Fatalf("there are %d days", len(got))
	}

	mustPrint(t, c, all, "replay", "orders")
	mustPrint(t, c, strings.Join(orders[700:3700], ""), "replay", "orders", "--from", "700", "--length", "3000")
	mustPrint(t, c, strings.Join(orders[len(orders)-2500:], ""), "replay", "orders", "--last", "2500")

	// The days' own start times cut the stream into parts that have every order once.
	var byTime string
	since := "2000-01-01"
	for _, r := range succeeds(archive.List(ctx, client.Filter{Channel: "orders"}))(t)[2:] {
		until := r.Created.Format("2006-01-02T15:04:05.999999999Z07:00")
		byTime += c.MustRun("", "replay", "orders", "--since", since, "--until", until)
		since = until
	}
	if byTime += c.MustRun("", "replay", "orders", "--since", since); byTime != all {
		t.Errorf("by time there are %d bytes of %d", len(byTime), len(all))
	}

	mustPrint(t, c, strings.Join(orders[:1700], ""), "replay", "orders", "--consumer", "audit", "--length", "1700")
	mustPrint(t, c, strings.Join(orders[1700:], ""), "replay", "orders", "--consumer", "audit")

	harness.WaitFor(t, "the follower to have all", func() bool { return len(following.Stdout()) >= len(all) })
	c.MustRun("", "stop", "orders")
	if got := following.Wait(); got.Code != 0 || got.Stdout != all {
		t.Errorf("the follower got %d bytes of %d, and exit code %d: %s", len(got.Stdout), len(all), got.Code, got.Stderr)
	}
}
