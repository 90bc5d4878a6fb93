package cursors_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

var orders = client.Name{Text: "orders"}

// stage is a cluster with the channel "orders", whose messages begin with their positions.
type stage struct {
	*testing.T
	*clustertest.Cluster
	c  *client.Client
	id client.RecordingID
}

func newStage(t *testing.T, members int) *stage {
	t.Parallel()
	cluster := clustertest.Start(t, clustertest.Options{Members: members, SegmentSize: 64 << 10, Timeout: time.Minute})
	s := &stage{T: t, Cluster: cluster, c: cluster.Client()}
	s.start()
	return s
}

func (s *stage) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *stage) fails(err error, want client.ErrorCode) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got %v, want %s", err, want)
	}
}

func (s *stage) start() {
	s.Helper()
	r, err := s.c.Start(s.Context(), orders.Text, 1, client.StartOptions{})
	s.must(err)
	s.id = r.ID
}

func (s *stage) stop() {
	s.Helper()
	_, err := s.c.Stop(s.Context(), s.id)
	s.must(err)
}

// publish sends each message in a batch of its own, so that they have different times.
func (s *stage) publish(count, size int) {
	s.Helper()
	r, err := s.c.Describe(s.Context(), s.id)
	s.must(err)
	p, err := s.c.Publisher(s.Context(), s.id, client.PublisherOptions{})
	s.must(err)
	for i := range count {
		_, err := p.Publish(s.Context(), fmt.Appendf(nil, "%-*d", size, int(r.End)+i))
		s.must(err)
	}
	s.must(p.Close(s.Context()))
}

func (s *stage) consume(name string, options client.ConsumeOptions) *client.Consumer {
	s.Helper()
	k, err := s.c.Consume(s.Context(), orders, name, options)
	s.must(err)
	s.Cleanup(k.Close)
	return k
}

func (s *stage) read(k *client.Consumer, first, end int) (last client.Message) {
	s.Helper()
	for want := first; want < end; want++ {
		var err error
		last, err = k.Next(s.Context())
		s.must(err)
		if got := string(bytes.TrimSpace(last.Data)); got != fmt.Sprint(want) {
			s.Fatalf("got message %s, want %d", got, want)
		}
	}
	return last
}

func (s *stage) ends(k *client.Consumer) {
	s.Helper()
	if message, err := k.Next(s.Context()); !errors.Is(err, io.EOF) {
		s.Fatalf("got %q and %v, want the end", message.Data, err)
	}
}

func (s *stage) listed(name string) client.ConsumerStatus {
	s.Helper()
	all, err := s.c.Consumers(s.Context(), orders.Text)
	s.must(err)
	at := slices.IndexFunc(all, func(k client.ConsumerStatus) bool { return k.Name == name })
	if at < 0 {
		s.Fatalf("%q is not among %+v", name, all)
	}
	return all[at]
}

func (s *stage) until(what string, met func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !met(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatal("gave up waiting for " + what)
		}
	}
}

func (s *stage) statusSays(words string) bool {
	status, err := s.c.Status(s.Context())
	return err == nil && status.Health == client.Healthy && strings.Contains(strings.Join(status.Problems, "\n"), words)
}

func (s *stage) http(method, path, body string) (status int, answer string) {
	s.Helper()
	request, err := http.NewRequestWithContext(s.Context(), method, "http://"+s.Addresses()[0]+path, strings.NewReader(body))
	s.must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a replay that fails is cut off
	return response.StatusCode, string(text)
}

func TestAConsumerResumesAtItsCommitThroughRollsAndTheLossOfEveryMember(t *testing.T) {
	s := newStage(t, 3)
	s.publish(10, 0)
	first := s.consume("k", client.ConsumeOptions{Follow: true})
	s.read(first, 0, 4)
	s.must(first.Commit(t.Context()))
	oldest := s.read(first, 4, 5)
	s.until("it to be listed as running, with its age", func() bool {
		got := s.listed("k")
		return got.State == client.ConsumerRunning && !got.OldestUnread.IsZero()
	})
	if got := s.listed("k"); got.Position != 4 || got.Lag != 6 || !got.OldestUnread.Equal(oldest.Time) {
		t.Fatalf("got %+v, and the oldest unread message is of %v", got, oldest.Time)
	}

	day, err := s.c.Roll(t.Context(), s.id)
	s.must(err)
	s.id = day.ID
	s.publish(5, 0)
	s.Leader().Kill()
	s.read(first, 5, 12)
	s.must(first.Commit(t.Context()))
	s.read(first, 12, 14)
	first.Close()
	for _, m := range s.Members() {
		if m.Running() {
			m.Stop()
		}
	}
	for _, m := range s.Members() {
		m.Restart()
	}
	s.WaitHealthy()
	if got := s.listed("k"); got.Position != 12 || got.Lag != 3 || got.Recording != day.ID || got.State != client.ConsumerIdle {
		t.Fatalf("got %+v", got)
	}
	second := s.consume("k", client.ConsumeOptions{})
	s.read(second, 12, 15)
	s.ends(second)
}

func TestASecondProcessFencesTheFirstEvenIfThatIsIdle(t *testing.T) {
	s := newStage(t, 1)
	s.publish(3, 0)
	busy := s.consume("k", client.ConsumeOptions{})
	s.read(busy, 0, 3)
	idle := s.consume("k", client.ConsumeOptions{Follow: true})
	s.fails(busy.Commit(t.Context()), client.ErrFenced)
	s.read(idle, 0, 3)
	s.must(idle.Commit(t.Context()))

	_, err := s.c.SetConsumer(t.Context(), orders, "k", 1)
	s.must(err)
	waiting, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err = idle.Next(waiting)
	s.fails(err, client.ErrFenced)

	last := s.consume("k", client.ConsumeOptions{})
	s.read(last, 1, 3)
	s.must(s.c.DeleteConsumer(t.Context(), orders, "k"))
	s.fails(last.Commit(t.Context()), client.ErrFenced)
	s.fails(s.c.DeleteConsumer(t.Context(), orders, "k"), client.ErrNotFound)
}

func TestACursorIsSetByPositionOrTimeAndMayBeKeptByTheApplication(t *testing.T) {
	s := newStage(t, 1)
	s.publish(6, 0)
	k := s.consume("k", client.ConsumeOptions{})
	s.read(k, 0, 2)
	s.must(k.Commit(t.Context()))
	s.read(k, 2, 4)
	stored := k.Cursor()
	s.fails(k.CommitAt(t.Context(), client.Cursor{Position: 7}), client.ErrOutOfRange)
	fifth := s.read(k, 4, 5)

	s.read(s.consume("k", client.ConsumeOptions{From: &stored}), 4, 6)
	set, err := s.c.SetConsumerSince(t.Context(), orders, "new", fifth.Time)
	if err != nil || set.Position != 4 || set.Lag != 2 {
		t.Fatalf("got %+v, %v", set, err)
	}
	set, err = s.c.SetConsumerSince(t.Context(), orders, "new", fifth.Time.Add(time.Hour))
	if err != nil || set.Position != 6 || set.Lag != 0 || !set.OldestUnread.IsZero() {
		t.Fatalf("got %+v, %v", set, err)
	}
	_, err = s.c.SetConsumer(t.Context(), orders, "k", 7)
	s.fails(err, client.ErrOutOfRange)

	s.stop()
	_, err = s.c.Truncate(t.Context(), s.id, 1)
	s.must(err)
	_, err = s.c.Consume(t.Context(), orders, "k", client.ConsumeOptions{})
	s.fails(err, client.ErrTruncated)
	if got := s.listed("k"); got.State != client.ConsumerCut || got.Position != 2 {
		t.Fatalf("got %+v", got)
	}
}

func TestRetentionWarnsAndThenOvertakesAllButAConsumerThatHolds(t *testing.T) {
	s := newStage(t, 1)
	const size, limit = 16 << 10, 1 << 20
	for _, name := range []string{"slow", "held"} {
		_, err := s.c.SetConsumer(t.Context(), orders, name, 0)
		s.must(err)
	}
	_, err := s.c.SetRetention(t.Context(), s.id, client.Retention{MaxBytes: limit})
	s.must(err)
	s.publish(20, size)
	if got := s.listed("slow"); got.AtRisk {
		t.Fatalf("at a third of the limit: %+v", got)
	}
	s.publish(35, size)
	s.until("a warning", func() bool { return s.statusSays(`"slow" of channel "orders" is so far behind`) })
	_, metrics := s.http("GET", "/metrics", "")
	for _, want := range []string{
		`tapedeck_consumer_lag_messages{channel="orders",consumer="slow",stream="1"} 55`, "tapedeck_consumers_at_risk 2",
	} {
		if !strings.Contains(metrics, want) {
			t.Errorf("the metrics lack %s", want)
		}
	}

	_, err = s.c.HoldForConsumer(t.Context(), orders, "held", true)
	s.must(err)
	s.publish(60, size)
	held := s.consume("held", client.ConsumeOptions{})
	s.read(held, 0, 20)
	s.must(held.Commit(t.Context()))
	s.until("retention to go on", func() bool { return s.statusSays(`"slow" of channel "orders" is at position 0`) })
	_, err = s.c.Consume(t.Context(), orders, "slow", client.ConsumeOptions{})
	s.fails(err, client.ErrPurged)
	if got := s.listed("slow"); got.State != client.ConsumerOvertaken || got.Position != 0 || got.Lag != 115 {
		t.Fatalf("got %+v", got)
	}
	s.read(s.consume("held", client.ConsumeOptions{}), 20, 115)
}

func TestAConsumerFollowsAChannelThatIsStoppedAndStartedAnew(t *testing.T) {
	s := newStage(t, 1)
	first := s.id
	s.publish(3, 0)
	s.consume("k", client.ConsumeOptions{}).Close()
	s.consume("late", client.ConsumeOptions{}).Close()
	s.stop()
	s.start()
	s.publish(2, 0)
	if got := s.listed("k"); got.Lag != 5 {
		t.Fatalf("got %+v", got)
	}
	k := s.consume("k", client.ConsumeOptions{Length: new(uint64(4))})
	s.read(k, 0, 3)
	_, err := k.Next(t.Context())
	s.fails(err, client.ErrConflict)
	s.must(k.Commit(t.Context()))
	s.read(k, 0, 1)
	s.ends(k)
	s.must(k.Commit(t.Context()))
	if got := s.listed("k"); got.Recording != s.id || got.Lag != 1 {
		t.Fatalf("got %+v", got)
	}

	s.stop()
	s.must(errors.Join(s.c.Purge(t.Context(), first), s.c.Purge(t.Context(), s.id)))
	_, err = s.c.Consume(t.Context(), orders, "late", client.ConsumeOptions{})
	s.fails(err, client.ErrPurged)
	s.start()
	_, err = s.c.Consume(t.Context(), orders, "late", client.ConsumeOptions{From: &client.Cursor{Position: 1}})
	s.fails(err, client.ErrPurged)
	s.must(s.c.DeleteConsumer(t.Context(), orders, "late"))
}

func TestAConsumerThatWaitsAtAStopGoesOnInTheChannelsNextRecording(t *testing.T) {
	s := newStage(t, 1)
	s.publish(2, 0)
	k := s.consume("k", client.ConsumeOptions{Follow: true, ThroughStops: true})
	s.read(k, 0, 2)
	s.must(k.Commit(t.Context()))
	s.stop()
	s.start()
	s.publish(1, 0)
	waiting, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	message, err := k.Next(waiting)
	if err != nil || message.Position != 0 || k.Recording() != s.id {
		t.Fatalf("got %+v of recording %d, and %v", message, k.Recording(), err)
	}
}

func TestManyConsumersCommitAtOnceAndLeaveNoEvent(t *testing.T) {
	s := newStage(t, 1)
	const consumers, messages = 40, 5
	s.publish(messages, 0)
	_, eventsBefore := s.http("GET", "/v1/events", "")
	var all sync.WaitGroup
	for i := range consumers {
		k := s.consume(fmt.Sprint(i), client.ConsumeOptions{Length: new(uint64(1 + i%messages))})
		all.Go(func() {
			for _, err := range k.Messages(t.Context()) {
				if err := errors.Join(err, k.Commit(t.Context())); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	for i := range consumers {
		if got := s.listed(fmt.Sprint(i)); int(got.Position) != 1+i%messages {
			t.Errorf("got %+v", got)
		}
	}
	if _, after := s.http("GET", "/v1/events", ""); after != eventsBefore {
		t.Errorf("the events went from %s to %s", eventsBefore, after)
	}
}

func TestAConsumerOverHTTP(t *testing.T) {
	s := newStage(t, 1)
	s.publish(4, 0)
	_, err := s.c.Start(t.Context(), "other", 1, client.StartOptions{})
	s.must(err)
	open := func() client.Index {
		var opened struct{ Generation client.Index }
		_, answer := s.http("POST", "/v1/consumers/open", `{"name":"k","channel":"orders"}`)
		s.must(json.Unmarshal([]byte(answer), &opened))
		return opened.Generation
	}
	fenced, generation := open(), open()
	read := func(channel string, generation client.Index, more string) string {
		return fmt.Sprintf("/v1/recordings/%s/messages?consumer=k&generation=%d%s", channel, generation, more)
	}
	commit := func(generation client.Index, position int) string {
		return fmt.Sprintf(`{"name":"k","generation":%d,"position":%d}`, generation, position)
	}
	for _, c := range []struct {
		method, path, body string
		ok                 bool
		want               string
	}{
		{"GET", read("orders", generation, "&length=2"), "", true, "0\n1\n"},
		{"POST", "/v1/consumers/commit", commit(generation, 2), true, `"position":2`},
		{"POST", "/v1/consumers/commit", commit(generation, 2), true, `"position":2`},
		{"POST", "/v1/consumers/commit", commit(generation, 1), false, "never goes back"},
		{"POST", "/v1/consumers/commit", commit(generation, 5), false, "ends at 4"},
		{"POST", "/v1/consumers/commit", commit(fenced, 3), false, `"fenced"`},
		{"POST", "/v1/consumers/commit", commit(0, 3), false, "give the generation"},
		{"GET", read("orders", fenced, ""), "", false, `"fenced"`},
		{"GET", read("other", generation, ""), "", false, "name that one"},
		{"GET", read("orders", 0, ""), "", false, "give both"},
		{"GET", read("orders", generation, "&last=1"), "", false, "has no place"},
		{"GET", read("orders", generation, "&format=ndjson"), "", true, `{"position":2,`},
		{"POST", "/v1/consumers/open", `{"name":"k"}`, false, "give either"},
		{"POST", "/v1/consumers/set", `{"name":"k","channel":"orders"}`, false, "give either"},
		{"GET", "/v1/consumers?channel=other", "", true, "[]"},
	} {
		status, answer := s.http(c.method, c.path, c.body)
		if c.ok != (status == http.StatusOK) || !strings.Contains(answer, c.want) {
			t.Errorf("%s %s %s: got %d %s, want %s", c.method, c.path, c.body, status, answer, c.want)
		}
	}
}
