package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func TestANameReadsEveryDayAndAnIDReadsOne(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(0, 3, 0, 0, 4, 1)
	o.write(2)
	times := o.take(o.open("orders", client.ReplayOptions{}), 10)
	count := func(n uint64) *uint64 { return &n }
	middle := idOf(o.days[4]) // has 3-7
	type options = client.ReplayOptions
	for _, row := range []struct {
		sentence, name string
		options        options
		want           string
	}{
		{"a name is all", "orders", options{}, "0-10"},
		{"from a position", "orders", options{From: cursorAt(2), Length: count(6)}, "2-8"},
		{"from a roll", "orders", options{From: cursorAt(3)}, "3-10"},
		{"from the end", "orders", options{From: cursorAt(10)}, "10-10"},
		{"but not beyond", "orders", options{From: cursorAt(11)}, "out_of_range@10"},
		{"the last few", "orders", options{Last: count(4)}, "6-10"},
		{"more than there are", "orders", options{Last: count(1 << 63)}, "0-10"},
		{"none", "orders", options{Last: count(0)}, "10-10"},
		{"last goes with no other start", "orders", options{Last: count(1), From: cursorAt(1)}, "invalid"},
		{"a length ends a follower", "orders", options{Follow: true, Length: count(9)}, "0-9"},
		{"and so does a time", "orders", options{Follow: true, Until: times[7]}, "0-7"},
		{"an id is its day", middle, options{}, "3-7"},
		{"which ends at its roll", middle, options{Follow: true}, "3-7"},
		{"and has its own last", middle, options{Last: count(9)}, "3-7"},
		{"and its own times", middle, options{Since: times[0], Until: times[9]}, "3-7"},
		{"an earlier day is not purged", middle, options{From: cursorAt(2)}, "out_of_range@3"},
		{"nor a later one lost", middle, options{From: &client.Cursor{Position: 9, Span: 99}}, "out_of_range@7"},
		{"through stops it goes on", middle, options{Follow: true, ThroughStops: true, Length: count(7)}, "3-10"},
		{"unless told not to", middle, options{Follow: true, ThroughStops: true, OneDay: true}, "3-7"},
		{"an id can mean all days", middle, options{AllDays: true}, "0-10"},
	} {
		o.want(row.sentence, o.read(row.name, row.options), row.want)
	}
	for since := range times {
		for until := since; until < len(times); until += 3 {
			got := o.read("orders", options{Since: times[since], Until: times[until]})
			o.want("by time", got, fmt.Sprintf("%d-%d", since, until))
		}
		found, err := o.client.PositionAtName(o.ctx, client.Name{Text: "orders"}, times[since])
		o.ok(err)
		o.want("the position at a time", fmt.Sprint(found), fmt.Sprint(since))
	}

	// A cursor from anywhere serves again, and the reader says which day it is in.
	reader := o.open("orders", options{})
	for _, day := range []int{1, 1, 1, 4, 4, 4, 4, 5, 6, 6} {
		o.take(reader, 1)
		cursor := reader.Cursor()
		o.want("the day", idOf(reader.Recording()), idOf(o.days[day]))
		o.want("from a cursor", o.read("orders", options{From: &cursor}), fmt.Sprintf("%d-10", cursor.Position))
	}
}

func TestFollowersCrossRollsThroughAFailover(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 3)
	o.writeDays(2)
	leader := o.cluster.Leader()
	live := o.open("orders", client.ReplayOptions{Follow: true, Member: leader.Name()})
	roaming := o.open("orders", client.ReplayOptions{Follow: true})
	oneDay := o.open(idOf(o.today()), client.ReplayOptions{Follow: true})
	o.writeDays(3, 0, 0, 1)
	o.take(live, 6)
	o.take(roaming, 4)

	for _, member := range o.cluster.Members() { // whichever serves a reader
		member.Kill()
		o.writeDays(1, 0)
		member.Restart()
		o.cluster.WaitHealthy()
	}
	o.write(1)
	o.change(o.client.Stop(o.ctx, o.today()))
	o.want("on one member", o.rest(live), "6-10")
	o.want("on any", o.rest(roaming), "4-10")
	o.want("by id", o.rest(oneDay), "2-5")
}

func TestAReaderIsToldOfPurgedDaysOnlyIfItNeededThem(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(2)
	o.write(2)
	caughtUp := o.open("orders", client.ReplayOptions{Follow: true})
	times := o.take(caughtUp, 4)
	stale := o.open("orders", client.ReplayOptions{From: cursorAt(2)}).Cursor()
	// The reader loses its stream, and resumes in a day that is gone.
	o.cluster.Members()[0].Stop()
	o.cluster.Members()[0].Restart()
	o.writeDays(0, 0, 3)
	o.write(1)
	for _, day := range o.days[:3] {
		o.ok(o.client.Purge(o.ctx, day))
	}
	o.change(o.client.Stop(o.ctx, o.today()))

	o.want("a reader that had it all", o.rest(caughtUp), "4-8")
	o.want("a cursor", o.read("orders", client.ReplayOptions{From: &stale}), "purged@4")
	o.want("a position", o.read("orders", client.ReplayOptions{From: cursorAt(3)}), "purged@4")
	o.want("what is left", o.read("orders", client.ReplayOptions{}), "4-8")
	o.want("the chain's id", o.read(idOf(o.days[0]), client.ReplayOptions{AllDays: true}), "4-8")
	o.want("a time", o.read("orders", client.ReplayOptions{Since: times[3]}), "purged")
	o.want("a time, by id", o.read(idOf(o.days[0]), client.ReplayOptions{AllDays: true, Until: times[1]}), "purged@4")
	o.want("a later time", o.read("orders", client.ReplayOptions{Since: times[3].Add(time.Nanosecond)}), "4-8")
	o.want("allowed", o.read("orders", client.ReplayOptions{Since: times[0], AllowPurged: true}), "4-8")
}

func TestACursorThatWasCutInAnEarlierDayNamesTheCut(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.write(5)
	reader := o.open("orders", client.ReplayOptions{})
	o.take(reader, 5)
	cut := reader.Cursor()
	o.change(o.client.Stop(o.ctx, o.today()))
	o.change(o.client.Truncate(o.ctx, o.today(), 2))
	o.change(o.client.Extend(o.ctx, o.today()))
	o.end = 2
	o.writeDays(1, 1, 4)
	o.want("the cursor", o.read("orders", client.ReplayOptions{From: &cut}), "truncated@2")
}

func TestATimeRangeCoversTheDaysOfEachRecordingOfAChannel(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(2, 2)
	since := o.take(o.open("orders", client.ReplayOptions{}), 2)[1]
	o.change(o.client.Stop(o.ctx, o.today()))
	o.days = append(o.days, o.change(o.client.Start(o.ctx, "orders", 1, client.StartOptions{})).ID)
	o.end = 0
	o.writeDays(1, 1)
	var got []string
	for message, err := range o.open("orders", client.ReplayOptions{Since: since}).Messages(o.ctx) {
		o.ok(err)
		got = append(got, string(message.Data))
	}
	o.want("the messages", strings.Join(got, " "), "1 2 3 0 1")
}

func TestASubscriptionGetsEveryDay(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(2, 0, 2)
	all := client.SendOptions{ReplayOptions: client.ReplayOptions{AllDays: true, Follow: true}}
	all.Bound = new(client.Position(3))
	sent, err := o.client.Send(o.ctx, o.today(), "audit", all)
	o.ok(err)
	delivery, err := o.client.Receive(o.ctx, "audit")
	o.ok(err)
	defer delivery.Close()
	o.take(delivery.Reader, 3)

	o.writeDays(1)
	o.ok(o.client.RaiseBound(o.ctx, sent.ID, 100))
	o.change(o.client.Stop(o.ctx, o.today()))
	o.want("the rest", o.rest(delivery.Reader), "3-5")
	o.ok(delivery.Finish(o.ctx))

	_, err = o.client.Send(o.ctx, o.days[0], "audit", client.SendOptions{ReplayOptions: client.ReplayOptions{Follow: true}})
	o.ok(err)
	delivery, err = o.client.Receive(o.ctx, "audit")
	o.ok(err)
	defer delivery.Close()
	o.want("one day", o.rest(delivery.Reader), "0-2")
}

func TestSnapshotsBelongToTheChain(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.write(2)
	save := func(day client.RecordingID, at client.Position) {
		t.Helper()
		_, err := o.client.SaveSnapshot(o.ctx, day, "book", *cursorAt(at), strings.NewReader(fmt.Sprint("as of ", at)))
		o.ok(err)
	}
	load := func(day client.RecordingID) string {
		t.Helper()
		snapshot, err := o.client.LoadSnapshot(o.ctx, day, "book")
		o.ok(err)
		defer snapshot.Close()
		state, err := io.ReadAll(snapshot)
		o.ok(err)
		return fmt.Sprintf("%s, then %s", state, o.read("orders", client.ReplayOptions{From: &snapshot.Cursor}))
	}
	save(o.today(), 1)
	o.writeDays(0, 3, 1)
	o.want("after rolls", load(o.today()), "as of 1, then 1-6")
	if err := o.client.Purge(o.ctx, o.days[0]); !errors.Is(err, client.ErrConflict) {
		t.Errorf("the purge of a day that a snapshot needs gave %v", err)
	}
	save(o.today(), 4)
	o.ok(o.client.Purge(o.ctx, o.days[0]))
	o.want("by the chain's id", load(o.days[0]), "as of 4, then 4-6")
	listed, err := o.client.Snapshots(o.ctx, o.days[2])
	o.ok(err)
	o.want("snapshots", fmt.Sprint(len(listed)), "1")
	o.ok(o.client.DeleteSnapshot(o.ctx, o.days[1], "book"))
	o.want("holds", fmt.Sprint(o.change(o.client.Describe(o.ctx, o.today())).Holds), "map[]")
}
