package tests

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestEverySubscriberGetsEachEventOnceThroughAFailover(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), c.Context()
	succeeds(operator.Stop(ctx, c.Record("earlier", client.StartOptions{})))(t)
	seen := make(chan string, 20)
	for range cap(seen) {
		events := succeeds(c.Client().Events(ctx, client.EventOptions{}))(t)
		go func() {
			var story []string
			for kind, err := client.EventKind(""), error(nil); kind != catalog.EventDeleted && err == nil; {
				var e client.Event
				e, err = events.Next(ctx)
				kind, story = e.Kind, append(story, fmt.Sprintf("%d %s %d", e.Number, e.Kind, e.Position))
			}
			seen <- strings.Join(story, ", ")
		}()
	}
	printing := c.Spawn(harness.Command{Args: []string{"events", "--after", "0", "--channel", "orders", "--progress", "0", "--count", "6", "--json"}})
	watcher := succeeds(operator.Events(ctx, client.EventOptions{Progress: 10 * time.Millisecond}))(t)
	reaches := func(end client.Position) {
		for e := (client.Event{}); e.Kind != client.EventProgress || e.Position != end; {
			e = succeeds(watcher.Next(ctx))(t)
		}
	}

	id := c.Record("orders", client.StartOptions{})
	p := c.Producer(id, harness.Load{}).Send(10)
	reaches(10)
	c.Leader().Kill()
	p.Send(5)
	reaches(15)
	succeeds(operator.Stop(ctx, id))(t)
	succeeds(operator.Truncate(ctx, id, 7))(t)
	succeeds(operator.Extend(ctx, id))(t)
	c.Producer(id, harness.Load{}).Send(1)
	reaches(8)
	succeeds(operator.Stop(ctx, id))(t)
	harness.Must(t, operator.Purge(ctx, id))
	for range cap(seen) {
		if story := <-seen; story != "3 started 0, 4 stopped 15, 5 truncated 7, 6 extended 7, 7 stopped 8, 8 deleted 8" {
			t.Fatalf("a subscriber saw %s", story)
		}
	}
	if result := printing.Wait(); result.Code != 0 || !strings.HasPrefix(result.Stdout, `{"number":3,"kind":"started"`) || !strings.Contains(result.Stdout, `"deleted"`) {
		t.Errorf("events gave %+v", result)
	}
	isRefused(succeeds(operator.Events(ctx, client.EventOptions{After: new(client.EventNumber(9))}))(t).Next(ctx))(t, client.ErrOutOfRange, "newest is 8")
}

func TestReplayToASubscriptionIsBoundedListedAndStopped(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, receiver, ctx := c.Client(), c.Client(), c.Context()
	c.MustRun("a\nb\nc\nd\ne\nf\n", "record", "orders")
	reads := func(d *client.Delivery, want string) {
		t.Helper()
		for _, letter := range want {
			if got := succeeds(d.Next(ctx))(t); string(got.Data) != string(letter) {
				t.Fatalf("got %q, want %q", got.Data, letter)
			}
		}
	}
	bounded := succeeds(operator.Send(ctx, 1, "audit", client.SendOptions{Bound: new(client.Position(2))}))(t)
	following := succeeds(operator.Send(ctx, 1, "audit", client.SendOptions{ReplayOptions: client.ReplayOptions{From: &client.Cursor{Position: 5}, Follow: true}}))(t)
	c.MustRun("g\n", "record", "orders")

	first := succeeds(receiver.Receive(ctx, "audit"))(t)
	defer first.Close()
	reads(first, "ab")
	var serving string
	harness.WaitFor(t, "the replay to be listed at its bound", func() bool {
		listed := succeeds(operator.Replays(ctx))(t)
		serving = listed[0].Member
		return len(listed) == 2 && listed[0].ID == bounded.ID && listed[0].Position == 2 && listed[1].Member == ""
	})
	if first.Buffered() {
		t.Fatal("the replay went past its bound")
	}
	for _, victim := range []*harness.Member{c.Member(serving), c.Leader()} {
		victim.Kill()
		victim.Start()
		c.WaitHealthy()
	}
	isRefused(0, operator.RaiseBound(ctx, bounded.ID, 1))(t, client.ErrOutOfRange, "only be raised")
	isRefused(0, operator.RaiseBound(ctx, following.ID, 9))(t, client.ErrConflict, "no bound")
	c.MustRun("", "replays", "bound", string(bounded.ID), "3")
	reads(first, "c")

	second := succeeds(receiver.Receive(ctx, "audit"))(t)
	defer second.Close()
	isRefused(first.Next(ctx))(t, client.ErrFenced, "taken over")
	isRefused(0, first.Finish(ctx))(t, client.ErrFenced, "taken over")
	harness.Must(t, operator.RaiseBound(ctx, bounded.ID, 100))
	reads(second, "abcdef")
	if _, err := second.Next(ctx); err != io.EOF { //nolint:errorlint // the end is never wrapped
		t.Fatalf("after what there was when it was asked for came %v", err)
	}
	harness.Must(t, second.Finish(ctx))

	third := succeeds(receiver.Receive(ctx, "audit"))(t)
	defer third.Close()
	reads(third, "fg")
	if stopped := succeeds(operator.StopReplay(ctx, following.ID))(t); len(stopped) != 1 {
		t.Fatalf("stopped %+v", stopped)
	}
	isRefused(third.Next(ctx))(t, client.ErrStopped, "stopped")

	waiting := c.Spawn(harness.Command{Args: []string{"receive", "ops/<1>"}})
	c.MustRun("", "replay", "orders", "--from", "1", "--length", "2", "--to", "ops/<1>")
	if result := waiting.Wait(); result.Code != 0 || result.Stdout != "b\nc\n" {
		t.Errorf("receive gave %+v", result)
	}
	isRefused(operator.Send(ctx, 1, "", client.SendOptions{}))(t, client.ErrInvalid, "name")
	isRefused(operator.Send(ctx, 1, "audit", client.SendOptions{ReplayOptions: client.ReplayOptions{From: &client.Cursor{Position: 8}}}))(t, client.ErrOutOfRange, "from 0 to 7")
	if left := succeeds(operator.Replays(ctx))(t); len(left) > 0 {
		t.Errorf("these are left: %+v", left)
	}
}

func TestRunningReplaysAndProducersAndPagedListing(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	operator, ctx := c.Client(), c.Context()
	orders, quotes := c.Record("orders", client.StartOptions{}), c.Record("quotes", client.StartOptions{})
	gateway := succeeds(operator.Publisher(ctx, orders, client.PublisherOptions{Name: "gateway"}))(t)
	succeeds(gateway.Publish(ctx, []byte("a")))(t)
	var producers []client.Producer
	harness.Must(t, json.Unmarshal([]byte(c.MustRun("", "producers", "--json")), &producers))
	if len(producers) != 1 || producers[0].Name != "gateway" || producers[0].Next != 1 || producers[0].Recording != orders || producers[0].Address == "" {
		t.Errorf("the producers are %+v", producers)
	}

	var readers []*client.Reader
	for i, id := range []client.RecordingID{orders, orders, quotes} {
		readers = append(readers, succeeds(operator.Replay(ctx, id, client.ReplayOptions{Follow: true, Member: c.Members[i].Name}))(t))
		defer readers[i].Close()
	}
	listed := func(count int) (replays []client.Replay) {
		harness.WaitFor(t, fmt.Sprint(count, " replays"), func() bool {
			replays = succeeds(operator.Replays(ctx))(t)
			return len(replays) == count
		})
		return replays
	}
	listed(3)
	for _, reader := range readers[:2] {
		succeeds(reader.Next(ctx))(t)
	}
	c.MustRun("", "replays", "stop", "--recording", "orders")
	for _, reader := range readers[:2] {
		isRefused(reader.Next(ctx))(t, client.ErrStopped, "replay was stopped")
	}
	last := listed(1)[0]
	c.MustRun("", "replays", "stop", string(last.ID))
	isRefused(readers[2].Next(ctx))(t, client.ErrStopped, "replay was stopped")
	listed(0)
	if again := succeeds(operator.StopReplay(ctx, last.ID))(t); last.Member != "n3" || len(again) > 0 {
		t.Errorf("stopping %+v again stopped %+v", last, again)
	}
	harness.Must(t, gateway.Close(ctx))
	harness.WaitFor(t, "the producer to go", func() bool { return len(succeeds(operator.Producers(ctx))(t)) == 0 })

	for stream := range client.StreamID(3) {
		succeeds(operator.Start(ctx, "orders", 2+stream, client.StartOptions{}))(t)
	}
	for flags, want := range map[string][]client.RecordingID{
		"--channel orders --limit 2": {1, 3}, "--channel orders --limit 2 --after 3": {4, 5}, "--after 5": nil,
		"--contains uot": {2}, "--stream 1 --newest": {2}, "--channel orders --stream 3 --newest": {4},
	} {
		var found []client.Recording
		harness.Must(t, json.Unmarshal([]byte(c.MustRun("", strings.Fields("list --json "+flags)...)), &found))
		if !slices.EqualFunc(found, want, func(r client.Recording, id client.RecordingID) bool { return r.ID == id }) {
			t.Errorf("list %s gave %+v", flags, found)
		}
	}
	isRefused(operator.Newest(ctx, client.Filter{Contains: "trades"}))(t, client.ErrNotFound, "no recording matches")
}
