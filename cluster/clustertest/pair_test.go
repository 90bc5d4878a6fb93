package clustertest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// sites is a pair with a channel "orders", and a client that lists both.
type sites struct {
	*clustertest.Pair
	t      *testing.T
	ctx    context.Context
	client *client.Client
	orders client.RecordingID
}

var ordersChannel = client.Name{Text: "orders"}

func startSites(t *testing.T, members int) sites {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s := sites{Pair: clustertest.StartPair(t, clustertest.Options{Members: members}), t: t, ctx: ctx}
	s.client = s.Client()
	orders, err := s.client.Start(ctx, ordersChannel.Text, 1, client.StartOptions{})
	s.ok(err)
	s.orders = orders.ID
	return s
}

func (s sites) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s sites) publisher(options client.PublisherOptions) *client.Publisher {
	s.t.Helper()
	publisher, err := s.client.Publisher(s.ctx, s.orders, options)
	s.ok(err)
	s.t.Cleanup(func() { _ = publisher.Close(s.t.Context()) })
	return publisher
}

func (s sites) publish(publisher *client.Publisher, messages ...string) {
	s.t.Helper()
	for _, message := range messages {
		_, err := publisher.Publish(s.ctx, []byte(message))
		s.ok(err)
	}
}

func (s sites) reader(options client.ReplayOptions) *client.Reader {
	s.t.Helper()
	reader, err := s.client.ReplayName(s.ctx, ordersChannel, options)
	s.ok(err)
	s.t.Cleanup(reader.Close)
	return reader
}

type messageSource interface {
	Next(context.Context) (client.Message, error)
}

func (s sites) wantNext(from messageSource, messages ...string) {
	s.t.Helper()
	for _, want := range messages {
		if got, err := from.Next(s.ctx); err != nil || string(got.Data) != want {
			s.t.Fatalf("read %.20q, %v; want %.20q", got.Data, err, want)
		}
	}
}

func (s sites) wantEnd(from messageSource) {
	s.t.Helper()
	if got, err := from.Next(s.ctx); !errors.Is(err, io.EOF) {
		s.t.Fatalf("read %.20q, %v; want the end", got.Data, err)
	}
}

func (s sites) wantLostAt(position client.Position, err error) {
	s.t.Helper()
	loss, refused := errors.AsType[*client.Error](err)
	if !errors.Is(err, client.ErrLost) || !refused || loss.Position == nil || *loss.Position != position {
		s.t.Fatalf("got %v; want a loss at position %d", err, position)
	}
}

func (s sites) nextError(from messageSource) error {
	_, err := from.Next(s.ctx)
	return err
}

// loseWhatIsWrittenBy leaves the primary dead, and the standby up without what write has written.
func (s sites) loseWhatIsWrittenBy(write func()) {
	s.WaitCopied()
	s.Standby().Kill()
	write()
	s.Primary().Kill()
	s.Standby().Restart()
}

func (s sites) waitUntilTheCopyStops() {
	s.t.Helper()
	s.WaitCopied()
	reader, err := s.Standby().Client().Replay(s.ctx, s.orders, client.ReplayOptions{Follow: true})
	s.ok(err)
	defer reader.Close()
	for _, err := range reader.Messages(s.ctx) {
		s.ok(err)
	}
}

func TestAClientRidesOutPlannedSwitches(t *testing.T) {
	s := startSites(t, 3)
	publisher := s.publisher(client.PublisherOptions{Name: "g1"})
	follower := s.reader(client.ReplayOptions{Follow: true})
	consumer, err := s.client.Consume(s.ctx, ordersChannel, "audit", client.ConsumeOptions{Follow: true})
	s.ok(err)
	defer consumer.Close()
	events, err := s.client.Events(s.ctx, client.EventOptions{})
	s.ok(err)

	var sent []string
	publishing, stop := context.WithCancel(s.ctx)
	defer stop()
	failure := make(chan error, 1)
	go func() {
		for ; publishing.Err() == nil; time.Sleep(time.Millisecond) {
			sent = append(sent, fmt.Sprint("order ", len(sent)))
			if _, err := publisher.PublishAsync(s.ctx, []byte(sent[len(sent)-1])); err != nil {
				break
			}
		}
		failure <- publisher.Flush(s.ctx)
	}()
	for i := range 3 {
		s.Switch()
		_, err := s.client.Start(s.ctx, fmt.Sprint("after ", i), 1, client.StartOptions{})
		s.ok(err)
		s.wantNext(consumer, fmt.Sprint("order ", i))
		s.ok(consumer.Commit(s.ctx))
		_, err = s.client.SaveSnapshot(s.ctx, s.orders, "book", consumer.Cursor(), strings.NewReader("state"))
		s.ok(err)
	}
	stop()
	s.ok(<-failure)

	all := s.reader(client.ReplayOptions{})
	s.wantNext(all, sent...)
	s.wantEnd(all)
	s.wantNext(follower, sent...)
	s.wantNext(consumer, sent[3:]...)
	var started []string
	for last := client.EventNumber(0); len(started) < 3; {
		event, err := events.Next(s.ctx)
		s.ok(err)
		if last != 0 && event.Number != last+1 {
			t.Fatalf("event %d follows %d", event.Number, last)
		}
		last = event.Number
		if strings.HasPrefix(event.Channel, "after ") && event.Kind == client.EventStarted {
			started = append(started, event.Channel)
		}
	}
	if want := []string{"after 0", "after 1", "after 2"}; !slices.Equal(started, want) {
		t.Errorf("the events tell of %q", started)
	}
}

func TestAForcedSwitchTellsThoseWhoWereFurther(t *testing.T) {
	s := startSites(t, 1)
	idle, further := s.publisher(client.PublisherOptions{}), s.publisher(client.PublisherOptions{Name: "g1"})
	s.publish(idle, "a")
	s.publish(further, "b")
	beyond := s.reader(client.ReplayOptions{Follow: true})
	events, err := s.client.Events(s.ctx, client.EventOptions{})
	s.ok(err)
	s.loseWhatIsWrittenBy(func() {
		s.publish(further, "lost")
		_, err := s.client.Roll(s.ctx, s.orders)
		s.ok(err)
		s.publish(further, "lost with its day")
		s.wantNext(beyond, "a", "b", "lost", "lost with its day")
		_, err = events.Next(s.ctx)
		s.ok(err)
	})

	// Until it is promoted the standby serves reads, and cannot know that anything is lost.
	meanwhile := s.reader(client.ReplayOptions{Follow: true})
	s.wantNext(meanwhile, "a", "b")
	briefly, cancel := context.WithTimeout(s.ctx, time.Second/2)
	defer cancel()
	if _, err := beyond.Next(briefly); !errors.Is(err, context.DeadlineExceeded) || !meanwhile.FromStandby() {
		t.Fatalf("beyond the standby's end: %v; from the standby: %t", err, meanwhile.FromStandby())
	}

	s.ForceSwitch()
	s.publish(idle, "c", "d", "e")
	s.wantNext(meanwhile, "c", "d", "e")
	s.wantLostAt(2, s.nextError(beyond))
	<-further.Done()
	s.wantLostAt(2, further.Err())
	if next := s.publisher(client.PublisherOptions{Name: "g1"}).Next(); next != 1 {
		t.Errorf("the name goes on from %d", next)
	}
	for err = nil; err == nil; {
		_, err = events.Next(s.ctx)
	}
	if !errors.Is(err, client.ErrPurged) {
		t.Errorf("a subscriber that saw lost events gets %v", err)
	}

	s.Standby().Restart()
	s.publish(idle, "f")
	if aside := s.Rejoin(); len(aside) != 2 {
		t.Errorf("the old primary has set aside %+v", aside)
	}
	s.Switch()
	s.wantNext(meanwhile, "f")
	s.wantNext(s.reader(client.ReplayOptions{}), "a", "b", "c", "d", "e", "f")
}

func TestARangeKeepsToItsMessagesAtAnotherSite(t *testing.T) {
	s := startSites(t, 1)
	// Each is a piece of its own, so that a reader has no more than one at hand.
	large := func(letter string) string { return strings.Repeat(letter, 900<<10) }
	s.publish(s.publisher(client.PublisherOptions{}), large("a"), large("b"))
	var intact, reaching, wholly, ofMember *client.Reader
	s.loseWhatIsWrittenBy(func() {
		s.publish(s.publisher(client.PublisherOptions{}), large("x"), large("y"))
		intact = s.reader(client.ReplayOptions{Length: new(uint64(2))})
		reaching = s.reader(client.ReplayOptions{})
		wholly = s.reader(client.ReplayOptions{From: &client.Cursor{Position: 2}})
		ofMember = s.reader(client.ReplayOptions{Member: "n1"})
	})
	s.ForceSwitch()
	s.publish(s.publisher(client.PublisherOptions{}), "c", "d", "e")

	s.wantNext(intact, large("a"), large("b"))
	s.wantEnd(intact)
	s.wantNext(reaching, large("a"), large("b"))
	s.wantLostAt(2, s.nextError(reaching))
	s.wantLostAt(2, s.nextError(reaching))
	s.wantLostAt(2, s.nextError(wholly))
	if err := s.nextError(ofMember); !errors.Is(err, client.ErrStopped) {
		t.Errorf("a reader of the old site's n1 gets %v", err)
	}
}

func TestAFollowerGoesOnAtAStandbyOnlyInTheHistoryThatItBeganIn(t *testing.T) {
	cases := map[string]struct {
		truncate, extend bool
		want             []string
	}{
		"unchanged":           {want: []string{"a", "b"}},
		"truncated":           {truncate: true, want: []string{"a"}},
		"extended":            {extend: true, want: []string{"a", "b", "c"}},
		"truncated, extended": {truncate: true, extend: true, want: []string{"a", "c"}},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			s := startSites(t, 1)
			// Each is a piece of its own, so that a reader has no more than one at hand.
			large := func(letter string) string { return strings.Repeat(letter, 900<<10) }
			s.publish(s.publisher(client.PublisherOptions{}), large("a"), large("b"))
			_, err := s.client.Stop(s.ctx, s.orders)
			s.ok(err)
			s.waitUntilTheCopyStops()
			var follower *client.Reader
			s.loseWhatIsWrittenBy(func() {
				if c.truncate {
					_, err = s.client.Truncate(s.ctx, s.orders, 1)
					s.ok(err)
				}
				if c.extend {
					_, err = s.client.Extend(s.ctx, s.orders)
					s.ok(err)
					s.publish(s.publisher(client.PublisherOptions{}), large("c"))
					_, err = s.client.Stop(s.ctx, s.orders)
					s.ok(err)
				}
				follower = s.reader(client.ReplayOptions{Follow: true})
			})
			s.reader(client.ReplayOptions{}) // which waits until the client has turned to the standby

			if c.truncate || c.extend {
				briefly, cancel := context.WithTimeout(s.ctx, time.Second/2)
				defer cancel()
				if got, err := follower.Next(briefly); !errors.Is(err, context.DeadlineExceeded) {
					t.Fatalf("a standby that missed the change gave %.20q, %v", got.Data, err)
				}
				s.Primary().Restart()
			}
			for _, letter := range c.want {
				s.wantNext(follower, large(letter))
			}
			s.wantEnd(follower)
		})
	}
}

func TestAClientLeavesALivePrimaryThatWasReplacedByForce(t *testing.T) {
	s := startSites(t, 1)
	publisher := s.publisher(client.PublisherOptions{})
	wary := s.publisher(client.PublisherOptions{UntilPromotion: true})
	s.publish(publisher, "a")
	follower := s.reader(client.ReplayOptions{Follow: true})
	s.wantNext(follower, "a")
	s.WaitCopied()

	// Fenced, the old site would keep the follower waiting for ever.
	s.ForceSwitch()
	s.ok(s.Primary().Client().AppendAt(s.ctx, s.orders, 1, []byte("b")))
	s.wantNext(follower, "b")
	s.publish(publisher, "c")
	if _, err := wary.Publish(s.ctx, []byte("made from a lost one")); !errors.Is(err, client.ErrFenced) {
		t.Errorf("a publisher that is to end at a promotion gets %v", err)
	}
	all := s.reader(client.ReplayOptions{})
	s.wantNext(all, "a", "b", "c")
	s.wantEnd(all)
}

func TestAClientOfTheStandbyAloneReadsAndIsRefusedWrites(t *testing.T) {
	s := startSites(t, 1)
	s.publish(s.publisher(client.PublisherOptions{}), "a")
	s.WaitCopied()
	s.client = s.Standby().Client()
	s.wantNext(s.reader(client.ReplayOptions{}), "a")
	if err := s.client.AppendAt(s.ctx, s.orders, 1, []byte("b")); !errors.Is(err, client.ErrStandby) {
		t.Errorf("a write gets %v", err)
	}
}
