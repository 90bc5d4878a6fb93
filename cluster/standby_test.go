package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

var ordersByName = client.Name{Text: "orders"}

func (s site) refuses(what string, err, want error, saying string) {
	s.t.Helper()
	if !errors.Is(err, want) || !strings.Contains(err.Error(), saying) {
		s.t.Fatalf("%s: got %v, want %v with %q", what, err, want, saying)
	}
}

// takeOverFrom lets the helpers go on writing where they were in the other site.
func (s site) takeOverFrom(other site) { s.days, s.end = other.days, other.end }

func (s site) nextNumberOf(name string) client.Sequence {
	s.t.Helper()
	publisher, err := s.client.Publisher(s.ctx, s.today(), client.PublisherOptions{Name: name})
	s.ok(err)
	s.ok(publisher.Close(s.ctx))
	return publisher.Next()
}

func TestAStandbyServesAllThatItsSourceHasAndRefusesWrites(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 3, time.Hour)
	c, ctx := primary.client, primary.ctx
	primary.writeDays(2, 0, 3)
	primary.write(2)
	reader := primary.open("orders", client.ReplayOptions{})
	primary.take(reader, 4)
	cursor := reader.Cursor()
	_, err := c.SaveSnapshot(ctx, primary.days[2], "book", cursor, strings.NewReader("the book"))
	primary.ok(err)
	_, err = c.SetConsumer(ctx, ordersByName, "risk", 3)
	primary.ok(err)
	primary.change(c.Hold(ctx, primary.today(), "audit", 1))
	primary.change(c.SetRetention(ctx, primary.today(), client.Retention{MaxAge: 24 * time.Hour}))
	primary.change(c.RollDaily(ctx, primary.today(), client.Daily{At: "17:00", Zone: "UTC"}))
	primary.change(c.ExposeToAeron(ctx, primary.start("quotes").ID, client.ExposeOptions{}))
	standby.awaitEqual(primary)

	c = standby.client
	standby.want("from the source's cursor", standby.read("orders", client.ReplayOptions{From: &cursor}), "4-7")
	snapshot, err := c.LoadSnapshot(ctx, primary.today(), "book")
	standby.ok(err)
	state, err := io.ReadAll(snapshot)
	snapshot.Close()
	standby.ok(err)
	standby.want("the snapshot", string(state), "the book")
	standby.want("the events", standby.firstEvents(8), primary.firstEvents(8))

	follower := standby.open("orders", client.ReplayOptions{From: cursorAt(7), Follow: true})
	primary.writeDays(1)
	primary.write(1)
	for position := range client.Position(2) {
		message, err := follower.Next(ctx)
		standby.ok(err)
		standby.check(message, 7+position)
	}

	today := primary.today()
	failure := func(_ client.Recording, err error) error { return err }
	_, publishErr := c.Publisher(ctx, today, client.PublisherOptions{})
	_, consumeErr := c.Consume(ctx, ordersByName, "risk", client.ConsumeOptions{})
	for what, err := range map[string]error{
		"publish": publishErr, "consume": consumeErr,
		"append": c.AppendAt(ctx, today, 9, []byte("9")),
		"start":  failure(c.Start(ctx, "other", 1, client.StartOptions{})),
		"stop":   failure(c.Stop(ctx, today)),
		"roll":   failure(c.Roll(ctx, today)),
		"hold":   failure(c.Hold(ctx, today, "other", 8)),
		"purge":  c.Purge(ctx, primary.days[0]),
	} {
		standby.refuses(what, err, client.ErrStandby, primary.cluster.Addresses()[0])
	}
	primary.write(1)
	standby.awaitEqual(primary)
}

func (s site) firstEvents(count int) string {
	s.t.Helper()
	events, err := s.client.Events(s.ctx, client.EventOptions{After: new(client.EventNumber(0))})
	s.ok(err)
	var out bytes.Buffer
	for range count {
		event, err := events.Next(s.ctx)
		s.ok(err)
		fmt.Fprintln(&out, event.Number, event.Kind, event.Recording, event.Position, event.Time.UnixNano())
	}
	return out.String()
}

func TestAMistakeCanBeUndoneFromAStandbyUntilItsDelayIsOver(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, time.Hour)
	c, ctx, orders := primary.client, primary.ctx, primary.today()
	primary.write(10)
	purged, trimmed := primary.start("purged").ID, primary.start("trimmed").ID
	primary.ok(errors.Join(primary.fill(purged, 3), primary.fill(trimmed, 40)))
	primary.change(c.Stop(ctx, purged))
	standby.awaitEqual(primary)
	whole, err := primary.digest(purged, "")
	primary.ok(err)

	primary.ok(c.Purge(ctx, purged))
	primary.change(c.PurgeSegments(ctx, trimmed, 35))
	primary.ok(primary.fill(trimmed, 5))
	primary.change(c.Stop(ctx, orders))
	primary.change(c.Truncate(ctx, orders, 4))
	standby.await("three delayed changes", func() bool { return standby.part().DelayedCount == 3 })
	standby.awaitState(client.StandbyLive)
	kept, err := standby.digest(purged, "")
	standby.ok(err)
	standby.want("the purged recording", kept, whole)
	standby.want("the truncated one", standby.read("orders", client.ReplayOptions{}), "0-10")
	described := standby.change(standby.client.Describe(ctx, trimmed))
	standby.want("the trimmed one, which goes on", fmt.Sprint(described.Start, described.End), "0 45")

	primary.copyFrom(standby.orders, client.ReplicateOptions{Recording: orders, Into: orders})
	primary.want("the undone truncation", primary.read("orders", client.ReplayOptions{}), "0-10")
	standby.awaitState(client.StandbyHeldUp)
	standby.want("its lag", fmt.Sprint(*standby.part().Lag), "6")
	_, err = standby.client.Promote(ctx)
	standby.refuses("a switch", err, client.ErrConflict, "standby catch-up")

	_, err = standby.client.CatchUpStandby(ctx)
	standby.ok(err)
	standby.awaitEqual(primary)
	standby.awaitState(client.StandbyLive)
	standby.want("what is set aside", fmt.Sprint(standby.part().SetAsideCount), "0")

	standby.follow(primary, 300*time.Millisecond)
	primary.ok(c.Purge(ctx, orders))
	standby.awaitEqual(primary)
}

func TestRetentionWaitsForAStandbyThatIsAway(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, time.Hour)
	standby.awaitState(client.StandbyLive)
	standby.killAll()
	limited := primary.start("limited").ID
	primary.change(primary.client.SetRetention(primary.ctx, limited, client.Retention{MaxBytes: 64 << 10}))
	primary.ok(primary.fill(limited, 100))
	expiring, err := primary.client.WouldExpire(primary.ctx, limited, client.Retention{MaxBytes: 64 << 10})
	primary.ok(err)
	primary.want("what may expire", fmt.Sprint(expiring), "{0 0}")

	standby.restartAll()
	startOf := func(s site) client.Position { return s.change(s.client.Describe(s.ctx, limited)).Start }
	primary.await("retention to go on", func() bool { return startOf(primary) > 0 })
	digest, err := standby.digest(limited, "")
	standby.ok(err)
	standby.want("the copy", digest[:12], "100 messages")

	standby.killAll()
	primary.ok(primary.fill(limited, 100))
	_, err = primary.client.ForgetStandby(primary.ctx, primary.part().Standbys[0].Cluster)
	primary.ok(err)
	primary.await("retention to go on without it", func() bool { return startOf(primary) > 100 })
	standby.restartAll()
	standby.awaitState(client.StandbyHeldUp)
	standby.want("its change", string(standby.part().Delayed[0].Kind), string(client.DelayedOvertake))
}

func TestAStandbyGetsWhatOnlyItsSourcesColdStoreHas(t *testing.T) {
	t.Parallel()
	primary := newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	standby := newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	id := primary.start("orders").ID
	primary.days = []client.RecordingID{id}
	primary.ok(primary.fill(id, 100))
	primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{LocalAge: time.Millisecond}))
	leaveAllToTheStore := func(s site, end client.Position) {
		_, err := s.client.Backup(s.ctx, nil)
		s.ok(err)
		s.await("the files to go", func() bool { return s.change(s.client.Describe(s.ctx, id)).LocalFrom == end })
	}
	leaveAllToTheStore(primary, 100)

	standby.follow(primary, 0)
	standby.awaitEqual(primary)
	leaveAllToTheStore(standby, 100)
	primary.change(primary.client.SetRetention(primary.ctx, id, client.Retention{}))
	primary.ok(primary.fill(id, 20))
	standby.awaitEqual(primary)
	_, err := standby.client.Promote(standby.ctx)
	standby.ok(err)
	standby.takeOverFrom(primary)
	standby.want("the producer's next number", fmt.Sprint(standby.nextNumberOf("filler")), "120")
}

func TestOnlyAnEmptyClusterBecomesAStandby(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, time.Hour)
	other := newSite(t, clustertest.Options{Members: 1})
	follow := func(s, source site, delay time.Duration) error {
		_, err := s.client.StartStandby(s.ctx, client.StandbyOptions{Source: source.cluster.Addresses(), Delay: &delay})
		return err
	}
	other.refuses("itself", follow(other, other, 0), client.ErrInvalid, "this same cluster")
	other.refuses("a standby", follow(other, standby, 0), client.ErrConflict, "not a primary")
	other.refuses("a negative delay", follow(other, primary, -1), client.ErrInvalid, "negative")
	primary.refuses("the other way round", follow(primary, standby, 0), client.ErrConflict, "not a primary")
	other.start("own")
	other.refuses("with recordings", follow(other, primary, 0), client.ErrConflict, "must begin empty")
	_, err := other.client.ForcePromote(other.ctx)
	other.refuses("a primary's promotion", err, client.ErrConflict, "not a standby")
}
