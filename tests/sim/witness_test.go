package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// In these tests a member falls sick at an awkward moment, while a majority can still work together.

// desk is a healthy cluster with one recording, and a publisher that has stored one message in it.
type desk struct {
	world     *world
	client    *client.Client
	recording client.RecordingID
	publisher *client.Publisher
	leader    *node
	followers []*node
}

func openDesk(t *testing.T, members int) *desk {
	w := newWorld(t, 1, members)
	w.startAll()
	d := &desk{world: w, client: w.client(patience)}
	recording, err := d.client.Start(t.Context(), "orders", 1, client.StartOptions{})
	w.must(err)
	d.recording = recording.ID
	d.leader = w.awaitHealthy(d.client)
	d.leader.site.surveyor.Store(new(d.leader.address())) // the first leader had nothing to survey
	for _, n := range w.nodes {
		if n != d.leader {
			d.followers = append(d.followers, n)
		}
	}
	d.connect()
	d.publishesInASecond("at first")
	time.Sleep(time.Second)
	return d
}

func (d *desk) connect() {
	t := d.world.t
	publisher, err := d.client.Publisher(t.Context(), d.recording, client.PublisherOptions{})
	d.world.must(err)
	d.publisher = publisher
	t.Cleanup(func() { _ = publisher.Close(t.Context()) })
}

func (d *desk) publishesInASecond(when string) {
	t := d.world.t
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if _, err := d.publisher.Publish(ctx, []byte("order")); err != nil {
		t.Errorf("%s: %v", when, err)
	}
}

// holdStreams stalls a member's connections to one of the peers' routes, whichever end has made them.
func (d *desk) holdStreams(n *node, route string) (release func()) {
	return d.world.network.Hold(func(f memnet.Flow) bool {
		return touching(n)(f) && strings.Contains(f.Purpose, "/v1/peer/"+route)
	})
}

func TestAFollowerThatIsCutOffIsAWitnessAgainstTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		oneLink := func(f memnet.Flow) bool { return touching(d.leader)(f) && touching(d.followers[0])(f) }
		defer d.world.network.Hold(oneLink)()
		time.Sleep(2 * time.Second)
		d.publishesInASecond("with one link cut")
		defer d.holdStreams(d.leader, "follow")()
		d.publishesInASecond("with no stream to the other follower")
	})
}

func TestAVoterThatHasNeverHeardOfTheLeaderIsAWitnessAgainstIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		former := d.leader
		kill(former)
		d.publishesInASecond("under the next leader")
		next := d.followers[slices.IndexFunc(d.followers, (*node).leads)]
		defer d.world.network.Hold(func(f memnet.Flow) bool { return touching(former)(f) && touching(next)(f) })()
		former.start()
		time.Sleep(3 * time.Second)
		defer d.holdStreams(next, "follow")()
		d.publishesInASecond("with no stream to the other follower")
	})
}

func TestAVoterInAnOldTermDoesNotShieldASickLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 5)
		stuck, next := d.followers[0], d.followers[1]
		defer d.holdStreams(stuck, "raft")()
		_, err := d.client.TransferLeader(t.Context(), next.name)
		d.world.must(err)
		time.Sleep(2 * time.Second)
		defer d.holdStreams(next, "follow")()
		d.publishesInASecond("with no stream to the new leader")
	})
}

func TestAReaderLeavesAFollowerWhoseCatalogIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		w, ctx := d.world, t.Context()
		reader, err := d.client.Replay(ctx, d.recording, client.ReplayOptions{Follow: true, ThroughStops: true})
		w.must(err)
		defer reader.Close()
		_, err = reader.Next(ctx)
		w.must(err)
		replays, err := d.client.Replays(ctx)
		w.must(err)
		for _, n := range d.followers {
			if n.name == replays[0].Member {
				defer d.holdStreams(n, "raft")()
			}
		}
		if replays[0].Member == d.leader.name {
			t.Fatal("the reader has chosen the leader")
		}

		w.must(d.publisher.Close(ctx))
		_, err = d.client.Stop(ctx, d.recording)
		w.must(err)
		_, err = d.client.Extend(ctx, d.recording)
		w.must(err)
		d.connect()
		d.publishesInASecond("after the extension")
		inASecond, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err = reader.Next(inASecond)
		w.must(err)
	})
}

// A leader's sickness puts its followers out of touch, so they may send their readers away just as it is deposed.
func TestAReaderDoesNotTurnToTheLeaderThatWasJustDeposed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		w, ctx, serving := d.world, t.Context(), d.followers[0]
		c := w.clientOf(slices.Concat([]*node{serving, d.leader}, d.followers[1:]), patience)
		reader, err := c.Replay(ctx, d.recording, client.ReplayOptions{Follow: true})
		w.must(err)
		defer reader.Close()
		_, err = reader.Next(ctx)
		w.must(err)

		defer d.leader.slowDown(true, always(time.Hour))()
		_, err = d.client.Start(ctx, "trades", 1, client.StartOptions{}) // this needs a sync, and so another leader
		w.must(err)
		d.publishesInASecond("under the next leader")
		_, err = reader.Next(ctx)
		w.must(err)

		w.network.Reset(func(f memnet.Flow) bool { return f.To == serving.host && f.Purpose == "/v1/streams/replay" })
		d.publishesInASecond("once the reader has lost its member")
		began := time.Now()
		_, err = reader.Next(ctx)
		w.must(err)
		if took := time.Since(began); took > 100*ms {
			t.Errorf("the reader took %v of simulated time to go on", took)
		}
	})
}

func TestALeaderThatFallsSickJustAfterItsTakeoverGetsNoExtraTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		next := d.followers[0]
		_, err := d.client.TransferLeader(t.Context(), next.name)
		d.world.must(err)
		d.world.awaitHealthy(d.client)
		d.publishesInASecond("after the handover")
		defer d.holdStreams(next, "follow")()
		d.publishesInASecond("with no stream to the new leader")
	})
}

func TestALeaderWhoseLinkCannotCarryItsHeartbeatsIsDeposed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := openDesk(t, 3)
		live := func(f memnet.Flow) bool {
			return f.To == d.leader.host && strings.Contains(f.Purpose, "/v1/peer/follow")
		}
		defer d.world.network.Throttle(live, 10_000)() // half of what they need
		time.Sleep(3 * time.Second)
		if d.leader.leads() {
			t.Error("it still leads")
		}
		d.publishesInASecond("afterwards")
	})
}

// The sick leader's Raft goes on, so the follower with the best log at the poll may be behind by the vote.
func TestAFailedDepositionIsFollowedUpAtOnce(t *testing.T) {
	for attempt := range 3 {
		synctest.Test(t, func(t *testing.T) {
			d := openDesk(t, 3)
			time.Sleep(time.Duration(attempt) * 7 * ms)
			busy, stop := context.WithCancel(t.Context())
			var changing sync.WaitGroup
			defer changing.Wait()
			defer stop()
			for operator := range 3 {
				changing.Go(func() {
					for n := operator; busy.Err() == nil; n++ {
						limit := client.Retention{MaxAge: time.Duration(1+n) * time.Hour}
						_, _ = d.client.SetRetention(busy, d.recording, limit) // each is an entry in the log
					}
				})
			}
			defer d.holdStreams(d.leader, "follow")()
			d.world.eventually("the deposition", 10*ms, func() error {
				if !bytes.Contains(d.world.log.bytes(), []byte("standing for election")) {
					return errors.New("nobody stands")
				}
				return nil
			})
			deposed := time.Now()
			d.publishesInASecond("after the deposition")
			if took := time.Since(deposed); took >= cluster.DefaultConfig().ElectionTimeout {
				t.Errorf("attempt %d took %v of simulated time, so it has waited for Raft's timers", attempt, took)
			}
		})
	}
}
