package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func (s site) awaitRole(role client.SiteRole) {
	s.t.Helper()
	s.await(fmt.Sprint("the role ", role), func() bool { return s.part().Role == role })
}

func TestAPlannedSwitchTakesEveryAcknowledgedMessageAndEveryOtherStandbyAlong(t *testing.T) {
	t.Parallel()
	first, second := newPair(t, 3, time.Hour)
	third := newSite(t, clustertest.Options{Members: 1})
	third.follow(first, time.Hour)
	first.write(3)

	acknowledged := make(chan client.Position)
	publisher, err := first.client.Publisher(first.ctx, first.today(), client.PublisherOptions{Name: "gateway"})
	first.ok(err)
	go func() {
		end := first.end
		for ; ; end++ {
			if _, err := publisher.Publish(first.ctx, fmt.Append(nil, uint64(end))); err != nil {
				break
			}
		}
		acknowledged <- end
	}()
	promotion, err := second.client.Promote(second.ctx)
	second.ok(err)
	end := promotion.Ends[0].End
	if last := <-acknowledged; end < last || end > last+1 || promotion.Forced {
		t.Fatalf("messages were acknowledged up to %d, and the promotion is %+v", last, promotion)
	}
	second.days, second.end = first.days, end
	second.want("the producer's next number", fmt.Sprint(second.nextNumberOf("gateway")), fmt.Sprint(end))
	second.writeDays(2)
	first.awaitRole(client.SiteStandby)
	first.awaitEqual(second)
	third.awaitEqual(second)
	first.want("its delay", fmt.Sprint(first.part().DelaySeconds), "3600")
	first.want("its losses", fmt.Sprint(first.change(first.client.Describe(first.ctx, 1)).PossibleLosses), "[]")

	_, err = first.client.Promote(first.ctx)
	first.ok(err)
	first.takeOverFrom(second)
	first.write(2)
	first.want("all that was written", first.read("orders", client.ReplayOptions{}), fmt.Sprint("0-", end+4))
	second.awaitEqual(first)
	third.awaitEqual(first)
	first.want("the generation", fmt.Sprint(third.part().Generation), "2")
}

func TestAForcedPromotionTellsEveryoneWhatIsLostAndTheOldSiteKeepsThat(t *testing.T) {
	t.Parallel()
	old, standby := newPair(t, 1, time.Hour)
	ctx := old.ctx
	old.write(5)
	standby.awaitEqual(old)
	standby.takeOverFrom(old)
	standby.killAll()

	old.write(3)
	old.ok(old.fill(old.today(), 40))
	reader := old.open("orders", client.ReplayOptions{})
	old.take(reader, 5)
	shared := reader.Cursor()
	_, err := reader.Next(ctx)
	old.ok(err)
	further := reader.Cursor()
	onlyThere := old.start("trades").ID
	old.ok(old.fill(onlyThere, 2))
	old.killAll()

	standby.restartAll()
	standby.awaitState(client.StandbySourceGone)
	_, err = standby.client.Promote(ctx)
	standby.refuses("a planned switch", err, client.ErrConflict, "--force")
	promotion, err := standby.client.ForcePromote(ctx)
	standby.ok(err)
	standby.want("the ends", fmt.Sprint(promotion.Forced, promotion.Ends), "true [{1 orders 1 5}]")
	standby.want("the loss", fmt.Sprint(standby.change(standby.client.Describe(ctx, 1)).PossibleLosses[0].Position), "5")
	standby.want("the producer's next number", fmt.Sprint(standby.nextNumberOf("gateway")), "5")
	standby.write(4)
	standby.want("a reader that was not further", standby.read("orders", client.ReplayOptions{From: &shared}), "5-9")
	_, err = standby.client.Replay(ctx, 1, client.ReplayOptions{From: &further})
	standby.refuses("a reader that was", err, client.ErrLost, "position 5")
	if fresh := standby.start("trades").ID; fresh <= onlyThere {
		t.Fatalf("the promoted site gave out the id %d, and the old one had given out %d", fresh, onlyThere)
	}

	old.restartAll()
	old.awaitRole(client.SiteFenced)
	old.refuses("a write to the old site", old.fill(1, 1), client.ErrStandby, standby.cluster.Addresses()[0])
	standby.await("the telling to end", func() bool { return standby.part().FormerSource == nil })
	rejoined, err := old.client.StartStandby(ctx, client.StandbyOptions{Source: standby.cluster.Addresses()})
	old.ok(err)
	old.want("the delay of a site that has never had one", fmt.Sprint(rejoined.DelaySeconds), "3600")
	old.awaitEqual(standby)

	// Neither a restart nor a purge takes those files away.
	standby.change(standby.client.Stop(ctx, 1))
	standby.ok(standby.client.Purge(ctx, 1))
	old.killAll()
	old.restartAll()
	old.follow(standby, 0)
	old.awaitEqual(standby)
	var kept []string
	for _, aside := range old.part().SetAside {
		messages := messagesIn(t, filepath.Join(old.cluster.Leader().DataDir(), aside.Folder))
		kept = append(kept, fmt.Sprintf("%s %d-%d has %d", aside.Channel, aside.First, aside.End, messages))
	}
	old.want("what is set aside", fmt.Sprint(kept), "[orders 5-48 has 43 trades 0-2 has 2]")
}

// messagesIn counts the messages in a folder's files of batches.
func messagesIn(t *testing.T, folder string) (count int) {
	for _, pattern := range []string{"*.kept", "*.seg"} {
		paths, _ := filepath.Glob(filepath.Join(folder, pattern))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			for err == nil && len(data) > 0 {
				var b batch.Batch
				if b, data, err = batch.Next(data); err == nil {
					count += b.Header().Count
				}
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	return count
}

// The old site rolls before it hears of anything, and the new one truncates where they had parted.
func TestAnOldSiteKeepsItsTailAndItsIdleProducersWhateverBothHaveDoneSince(t *testing.T) {
	t.Parallel()
	old, standby := newPair(t, 1, 0)
	ctx := old.ctx
	old.ok(old.fill(old.today(), 2))
	old.end = 2
	old.writeDays(0)
	old.write(3)
	standby.awaitEqual(old)
	standby.takeOverFrom(old)
	standby.killAll()
	old.writeDays(2)
	old.killAll()

	standby.restartAll()
	_, err := standby.client.ForcePromote(ctx)
	standby.ok(err)
	standby.write(1)
	standby.change(standby.client.Stop(ctx, standby.today()))
	standby.change(standby.client.Truncate(ctx, standby.today(), 5))
	standby.change(standby.client.Extend(ctx, standby.today()))
	old.restartAll()
	old.follow(standby, 0)
	old.awaitEqual(standby)
	aside := old.part().SetAside[0]
	kept := messagesIn(t, filepath.Join(old.cluster.Leader().DataDir(), aside.Folder))
	old.want("what is set aside", fmt.Sprint(aside.First, aside.End, kept), "5 7 2")

	_, err = old.client.Promote(ctx)
	old.ok(err)
	old.takeOverFrom(standby)
	old.want("the idle producer's next number", fmt.Sprint(old.nextNumberOf("filler")), "2")
}

func TestAnOldSiteWaitsForAnOperatorIfItsOwnMessagesHaveNoFiles(t *testing.T) {
	t.Parallel()
	old := newSite(t, clustertest.Options{Members: 1, ColdStore: "file://" + t.TempDir()})
	standby, ctx := newSite(t, clustertest.Options{Members: 1}), old.ctx
	old.days = []client.RecordingID{old.start("orders").ID}
	standby.follow(old, 0)
	old.write(5)
	standby.awaitEqual(old)
	standby.killAll()
	old.ok(old.fill(1, 40))
	old.change(old.client.SetRetention(ctx, 1, client.Retention{LocalAge: time.Millisecond}))
	_, err := old.client.Backup(ctx, nil)
	old.ok(err)
	old.await("the files to go", func() bool { return old.change(old.client.Describe(ctx, 1)).LocalFrom == 45 })
	old.change(old.client.SetRetention(ctx, 1, client.Retention{}))
	old.ok(old.fill(1, 10))
	whole, err := old.digest(1, "")
	old.ok(err)
	old.killAll()

	standby.restartAll()
	_, err = standby.client.ForcePromote(ctx)
	standby.ok(err)
	old.restartAll()
	old.follow(standby, 0)
	old.await("it to wait", func() bool { return strings.Contains(old.part().Problem, "only in the cold store") })
	readable, err := old.digest(1, "")
	old.ok(err)
	old.want("what can be saved", readable, whole)

	_, err = old.client.CatchUpStandby(ctx)
	old.ok(err)
	old.awaitEqual(standby)
	aside := old.part().SetAside[0]
	kept := messagesIn(t, filepath.Join(old.cluster.Leader().DataDir(), aside.Folder))
	old.want("what is set aside", fmt.Sprint(aside.First, aside.End, kept), "45 55 10")
}

func TestAnOldSiteGetsBackWhatItAloneHadMigrated(t *testing.T) {
	t.Parallel()
	old, standby := newPair(t, 1, 0)
	ctx := old.ctx
	old.write(2)
	old.change(old.client.Stop(ctx, 1))
	later := old.change(old.client.Start(ctx, "later", 1, client.StartOptions{Start: 2})).ID
	old.ok(old.fill(later, 5))
	old.change(old.client.Stop(ctx, later))
	standby.awaitEqual(old)
	standby.killAll()
	old.change(old.client.MigrateSegments(ctx, later, 1))
	old.killAll()

	standby.restartAll()
	_, err := standby.client.ForcePromote(ctx)
	standby.ok(err)
	old.restartAll()
	old.follow(standby, 0)
	old.awaitEqual(standby)
	// A start is where a member looks for the files of moves that it may have missed.
	old.killAll()
	old.restartAll()
	_, err = old.digest(1, "")
	old.ok(err)
	old.awaitEqual(standby)
}

func TestAStandbyKeepsItsDelayWhenAnotherTakesOver(t *testing.T) {
	t.Parallel()
	primary, successor := newPair(t, 1, time.Hour)
	other := newSite(t, clustertest.Options{Members: 1})
	other.follow(primary, time.Hour)
	primary.write(2)
	primary.change(primary.client.Stop(primary.ctx, 1))
	other.awaitEqual(primary)
	primary.ok(primary.client.Purge(primary.ctx, 1))
	other.await("the delay", func() bool { return other.part().DelayedCount == 1 })
	other.killAll()
	promotion, err := successor.client.Promote(successor.ctx)
	successor.ok(err)
	successor.want("the standbys that retention waits for", fmt.Sprint(len(successor.part().Standbys)), "2")

	other.restartAll()
	other.await("its move", func() bool {
		part := other.part()
		return part.Generation == promotion.Generation && part.State == client.StandbyLive
	})
	other.want("what it delays and has set aside", fmt.Sprint(other.part().DelayedCount, other.part().SetAsideCount), "1 0")
}

func TestTwoStandbysThatAreBothForcedShareNoNewMessage(t *testing.T) {
	t.Parallel()
	old, first := newPair(t, 1, time.Hour)
	second := newSite(t, clustertest.Options{Members: 1})
	second.follow(old, time.Hour)
	old.write(2)
	first.awaitEqual(old)
	second.awaitEqual(old)
	old.killAll()
	for _, s := range []site{first, second} {
		_, err := s.client.ForcePromote(s.ctx)
		s.ok(err)
		s.takeOverFrom(old)
		s.write(1)
	}
	old.restartAll()
	const clash = "was promoted too"
	old.await("one to hear of the other", func() bool { return strings.Contains(first.part().Problem+second.part().Problem, clash) })
	first.follow(second, time.Hour)
	first.awaitEqual(second)
	aside := first.part().SetAside[0]
	first.want("what is set aside", fmt.Sprint(aside.First, aside.End), "2 3")
}

func TestAStandbyThatIsBehindCallsNoHistoryLostAndNoRecordingComplete(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, time.Hour)
	ctx, orders := primary.ctx, primary.today()
	primary.write(3)
	standby.awaitEqual(primary)
	standby.killAll()
	primary.change(primary.client.Stop(ctx, orders))
	primary.change(primary.client.Truncate(ctx, orders, 2))
	primary.change(primary.client.Extend(ctx, orders))
	primary.end = 2
	primary.write(3)
	reader := primary.open("orders", client.ReplayOptions{})
	primary.take(reader, 5)
	standby.restartAll()
	standby.awaitState(client.StandbyHeldUp)

	impatient := standby.cluster.NewClient(client.Options{Timeout: time.Second})
	err := standby.answerTo(func() error {
		_, err := impatient.Replay(ctx, orders, client.ReplayOptions{From: new(reader.Cursor())})
		return err
	})
	standby.refuses("the source's cursor", err, client.ErrUnavailable, "not yet")
	var follower *client.Reader
	standby.ok(standby.answerTo(func() (err error) {
		follower, err = impatient.Replay(ctx, orders, client.ReplayOptions{From: cursorAt(3), Follow: true})
		return err
	}))
	defer follower.Close()
	err = standby.answerTo(func() error {
		_, err := follower.Next(ctx)
		return err
	})
	standby.refuses("a follower", err, client.ErrUnavailable, "can copy no more")
	_, err = standby.client.Stop(ctx, orders)
	standby.refuses("a stop", err, client.ErrStandby, "standby")
}

// answerTo repeats a call whose short time limit ran out before a busy member had answered.
func (s site) answerTo(call func() error) (err error) {
	s.t.Helper()
	s.await("an answer", func() bool {
		err = call()
		return !strings.Contains(fmt.Sprint(err), context.DeadlineExceeded.Error())
	})
	return err
}

func TestAStoppedStandbyGoesItsOwnWay(t *testing.T) {
	t.Parallel()
	primary, standby := newPair(t, 1, time.Hour)
	primary.write(2)
	standby.awaitEqual(primary)
	_, err := standby.client.StopStandby(standby.ctx)
	standby.ok(err)
	standby.takeOverFrom(primary)
	standby.write(1)
	primary.write(3)
	standby.want("its own", standby.read("orders", client.ReplayOptions{}), "0-3")
	_, err = standby.client.StartStandby(standby.ctx, client.StandbyOptions{Source: primary.cluster.Addresses()})
	standby.refuses("following again", err, client.ErrConflict, "must begin empty")
}

// Wherever the stream breaks off, a standby has no answer without its question.
func TestASourceSendsItsHistoryInTheOrderInWhichItHappened(t *testing.T) {
	t.Parallel()
	s := newSite(t, clustertest.Options{Members: 1})
	channels := []client.RecordingID{s.start("orders").ID, s.start("trades").ID}
	const steps = 60
	for step := range steps {
		if step%17 == 16 {
			channels[step%2] = s.change(s.client.Roll(s.ctx, channels[step%2])).ID
		}
		publisher, err := s.client.Publisher(s.ctx, channels[step%2], client.PublisherOptions{})
		s.ok(err)
		_, err = publisher.Publish(s.ctx, fmt.Append(nil, step))
		s.ok(errors.Join(err, publisher.Close(s.ctx)))
	}

	lanes, _, err := wire.SourceOf(s.client).OpenSupply(s.ctx, "test", "")
	s.ok(err)
	defer lanes.Close()
	conn := lanes.Conns[0] // which carries all of so short a history
	conn.SetLimit(wire.MaxData)
	echo := wire.EchoFields(0)
	s.ok(errors.Join(conn.Send(wire.Wants, api.Ends{}.With(catalog.End{})), conn.Send(wire.Echo, echo[:])))
	for step := 0; step < steps; {
		frame, payload, err := wire.Read(conn)
		s.ok(err)
		if frame != wire.Copies {
			continue
		}
		copies, err := wire.ParseCopies(nil, payload)
		s.ok(err)
		for _, c := range copies {
			message, _, _ := c.Batch.Body().Next()
			s.want("the next message", string(message), fmt.Sprint(step))
			step++
		}
	}
}
