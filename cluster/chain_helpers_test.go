package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// orders is a channel whose every message is its own position, in digits.
type orders struct {
	t       *testing.T
	ctx     context.Context
	cluster *clustertest.Cluster
	client  *client.Client
	days    []client.RecordingID
	end     client.Position
}

func newOrders(t *testing.T, members int) *orders {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	o := &orders{t: t, ctx: ctx, cluster: clustertest.Start(t, clustertest.Options{Members: members})}
	o.client = o.cluster.Client()
	o.cluster.WaitHealthy()
	o.days = []client.RecordingID{o.change(o.client.Start(ctx, "orders", 1, client.StartOptions{})).ID}
	return o
}

func (o *orders) ok(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *orders) change(r client.Recording, err error) client.Recording {
	o.t.Helper()
	o.ok(err)
	return r
}

func (o *orders) today() client.RecordingID { return o.days[len(o.days)-1] }

// write publishes each message by itself, so that each has a time of its own.
func (o *orders) write(count int) {
	o.t.Helper()
	if count == 0 {
		return
	}
	publisher, err := o.client.Publisher(o.ctx, o.today(), client.PublisherOptions{Name: "gateway"})
	o.ok(err)
	for range count {
		_, err := publisher.Publish(o.ctx, fmt.Append(nil, uint64(o.end)))
		o.ok(err)
		o.end++
	}
	o.ok(publisher.Close(o.ctx))
}

// writeDays writes so many messages in each day, and rolls after each.
func (o *orders) writeDays(counts ...int) {
	o.t.Helper()
	for _, count := range counts {
		o.write(count)
		o.days = append(o.days, o.change(o.client.Roll(o.ctx, o.today())).ID)
	}
}

func (o *orders) open(name string, options client.ReplayOptions) *client.Reader {
	o.t.Helper()
	reader, err := o.client.ReplayName(o.ctx, client.Name{Text: name}, options)
	o.ok(err)
	o.t.Cleanup(reader.Close)
	return reader
}

// read returns the positions that a replay gives, as "3-7", or else its error's code and position after them.
func (o *orders) read(name string, options client.ReplayOptions) string {
	o.t.Helper()
	reader, err := o.client.ReplayName(o.ctx, client.Name{Text: name}, options)
	if err != nil {
		return tellFailure(err)
	}
	defer reader.Close()
	return o.rest(reader)
}

func (o *orders) rest(reader *client.Reader) string {
	o.t.Helper()
	from := reader.Cursor().Position
	next := from
	for message, err := range reader.Messages(o.ctx) {
		if err != nil {
			return fmt.Sprintf("%d-%d %s", from, next, tellFailure(err))
		}
		o.check(message, next)
		next++
	}
	return fmt.Sprintf("%d-%d", from, next)
}

func (o *orders) check(message client.Message, at client.Position) {
	o.t.Helper()
	if message.Position != at || string(message.Data) != fmt.Sprint(uint64(at)) || message.Producer != "gateway" {
		o.t.Fatalf("position %d has %+v", at, message)
	}
}

// take reads so many messages, and returns their times.
func (o *orders) take(reader *client.Reader, count int) (times []time.Time) {
	o.t.Helper()
	for range count {
		at := reader.Cursor().Position
		message, err := reader.Next(o.ctx)
		o.ok(err)
		o.check(message, at)
		times = append(times, message.Time)
	}
	return times
}

func (o *orders) want(what, got, want string) {
	o.t.Helper()
	if got != want {
		o.t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

// shape lists the positions of the channel's days.
func (o *orders) shape() string {
	o.t.Helper()
	days, err := o.client.List(o.ctx, client.Filter{Channel: "orders"})
	o.ok(err)
	var ranges []string
	for _, day := range days {
		ranges = append(ranges, fmt.Sprintf("%d-%d", day.Start, day.End))
	}
	return fmt.Sprint(ranges)
}

func (o *orders) await(what string, done func() bool) {
	o.t.Helper()
	for !done() {
		if o.ctx.Err() != nil {
			o.t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func tellFailure(err error) string {
	refusal, known := errors.AsType[*client.Error](err)
	switch {
	case !known:
		return err.Error()
	case refusal.Position == nil:
		return string(refusal.Code)
	}
	return fmt.Sprintf("%s@%d", string(refusal.Code), *refusal.Position)
}

func idOf(day client.RecordingID) string { return strconv.FormatUint(uint64(day), 10) }

func cursorAt(position client.Position) *client.Cursor { return &client.Cursor{Position: position} }
