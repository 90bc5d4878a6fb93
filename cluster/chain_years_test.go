package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
)

// beginAnew stops the channel and starts it again, which makes another chain.
func (o *orders) beginAnew() {
	o.t.Helper()
	o.change(o.client.Stop(o.ctx, o.today()))
	o.days = append(o.days, o.change(o.client.Start(o.ctx, "orders", 1, client.StartOptions{})).ID)
	o.end = 0
}

// upload sends lines over HTTP, and returns the status and the answer.
func (o *orders) upload(rec, query, lines string) string {
	o.t.Helper()
	url := fmt.Sprintf("http://%s/v1/recordings/%s/messages?%s", o.cluster.Addresses()[0], rec, query)
	request, err := http.NewRequestWithContext(o.ctx, http.MethodPost, url, strings.NewReader(lines))
	o.ok(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	o.ok(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	o.ok(err)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func TestAReaderOfANameIsToldWhenItsChannelBeginsAnew(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(2, 1)
	last := o.today()
	waiting := client.ReplayOptions{Follow: true, ThroughStops: true}
	follower := o.open("orders", waiting)
	o.change(o.client.Stop(o.ctx, last))
	o.change(o.client.Extend(o.ctx, last))
	o.write(1)
	o.take(follower, 4)
	byID := o.open(idOf(o.days[0]), waiting)

	o.beginAnew()
	o.writeDays(1)
	o.want("the follower", o.rest(follower), "4-4 conflict@4")
	o.want("the days left behind", idOf(o.open("orders", client.ReplayOptions{}).LeftBehind()), idOf(last))

	o.change(o.client.Stop(o.ctx, o.today()))
	o.change(o.client.Extend(o.ctx, last))
	o.days, o.end = append(o.days, last), 4
	o.write(1)
	o.take(byID, 5)
}

func TestTheFirstDaysIDServesAfterThatDayIsGone(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(1, 1, 1)
	first := o.days[0]
	o.ok(o.client.Purge(o.ctx, first))
	if answer := o.upload(idOf(first), "producer=gateway&first=3", "3\n"); !strings.HasPrefix(answer, "200") {
		t.Errorf("an upload got %s", answer)
	}
	consumer, err := o.client.Consume(o.ctx, client.Name{Text: idOf(first)}, "audit", client.ConsumeOptions{})
	o.ok(err)
	defer consumer.Close()
	joining := client.ConsumeOptions{Generation: consumer.Generation()}
	joined, err := o.client.Consume(o.ctx, client.Name{Text: idOf(first)}, "audit", joining)
	o.ok(err)
	defer joined.Close()
	message, err := joined.Next(o.ctx)
	o.ok(err)
	o.check(message, 1)
}

func TestASearchForAProducersMessagesSkipsTheDaysBeforeThem(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	o.writeDays(2, 0, 2)
	late := func() *client.Publisher {
		publisher, err := o.client.Publisher(o.ctx, o.days[0], client.PublisherOptions{Name: "late"})
		o.ok(err)
		return publisher
	}
	for number := range 3 {
		publisher := late()
		_, err := publisher.Publish(o.ctx, fmt.Append(nil, "late ", number))
		o.ok(errors.Join(err, publisher.Close(o.ctx)))
		o.writeDays(0, 0)
	}
	publisher := late()
	o.ok(publisher.Close(o.ctx))
	o.want("where the name began", fmt.Sprint(publisher.Since()), "4")

	stored := resume.NewReader(o.client, o.days[0], "late", 5)
	defer stored.Close()
	for _, want := range []string{"late 1", "late 2"} {
		message, err := stored.Next(o.ctx)
		o.ok(err)
		o.want("the message", string(message.Data), want)
	}
	newest, err := o.client.List(o.ctx, client.Filter{Channel: "orders", NewestDays: true})
	o.ok(err)
	if len(newest) != 1 || newest[0].ID != o.today() {
		t.Errorf("the newest days are %+v", newest)
	}
}

func TestARetryOfAnUploadOfLongAgoIsStillCompared(t *testing.T) {
	t.Parallel()
	o := newOrders(t, 1)
	other, err := o.client.Publisher(o.ctx, o.today(), client.PublisherOptions{})
	o.ok(err)
	defer other.Close(o.ctx)
	own, err := o.client.Publisher(o.ctx, o.today(), client.PublisherOptions{Name: "web"})
	o.ok(err)
	// The other's messages part these into more runs than a log remembers.
	for number := range 100 {
		_, err := own.Publish(o.ctx, fmt.Append(nil, number))
		o.ok(err)
		_, err = other.Publish(o.ctx, nil)
		o.ok(err)
		if number%10 == 9 {
			o.writeDays(0)
		}
	}
	o.ok(own.Close(o.ctx))
	for _, c := range []struct{ first, lines, status string }{
		{"19", "19\n20\n", "200"}, {"20", "20\n", "200"}, {"19", "x\n20\n", "409"}, {"20", "x\n21\n", "409"},
	} {
		if answer := o.upload("orders", "producer=web&first="+c.first, c.lines); !strings.HasPrefix(answer, c.status) {
			t.Errorf("%+v got %s", c, answer)
		}
	}
}
