package datatest

import (
	"errors"
	"math"
	"testing"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

func (r *rig) replays() []client.Replay {
	r.t.Helper()
	replays, err := r.client.Replays(r.t.Context())
	must(r.t, err)
	return replays
}

func TestAFollowerReplaysRangesAndFollowsThroughAFailover(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	leader, followers := r.roles()
	s, p := connect(t, followers[0]), publish(t, small, 7)
	id := s.record(p.channel())
	early := p.offer(100)
	p.offerOne(5000)
	soFar := p.offer(300)
	p.awaitTold(soFar)

	middleFragment := p.between(early, soFar)[1].Position(small)
	s.replay(id, middleFragment, -2).finish(p, soFar)
	s.replay(id, -1, int64(early)).finish(p, early)
	whole, fromNow := s.replay(id, -1, -1), s.replay(id, soFar, math.MaxInt64, "|session-id=7")
	_, err := s.try(control.Replay, s.toReplay(id, soFar, -2, ""))
	isRefusal(t, err, control.EmptyRecording, "nothing from that position")

	must(t, fromNow.readTo(p.offer(1)))
	must(t, fromNow.readTo(p.pad(640)))
	leader.kill()
	end := p.offer(300)
	p.close()
	whole.finish(p, end)
	fromNow.finish(p, end)
}

func TestAStalledReplayKeepsItsPlaceUntilItIsStopped(t *testing.T) {
	t.Parallel()
	r := start(t, 1, func(config *cluster.Config) { config.MaxReplays = 1 })
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	id := s.record(p.channel())
	end := p.offer(1000)
	p.close()
	s.awaitStop(end)

	for name, stop := range map[string]func(*replay){
		"by its id":    func(stalled *replay) { s.ask(control.StopReplay, withID(stalled.id)) },
		"by recording": func(*replay) { s.ask(control.StopAllReplays, about(id)) },
		"by an operator": func(*replay) {
			_, err := r.client.StopReplay(t.Context(), r.replays()[0].ID)
			must(t, err)
		},
	} {
		stalled := s.replay(id, -1, -1)
		if listed := r.replays(); len(listed) != 1 || listed[0].Recording != id {
			t.Fatalf("the replays are %+v", listed)
		}
		_, err := s.try(control.Purge, about(id))
		isRefusal(t, err, control.ActiveRecording, "replay")

		stop(stalled)
		await(t, "the replay to end "+name, func() bool { return len(r.replays()) == 0 })
		if err := stalled.readTo(end + frame.HeaderLength); !errors.Is(err, udp.ErrRevoked) {
			t.Fatalf("a replay that was stopped %s ends with %v", name, err)
		}
	}

	only := s.replay(id, -1, -1)
	_, err := s.try(control.Replay, s.toReplay(id, -1, -1, ""))
	isRefusal(t, err, control.MaxReplays, "max_replays")
	only.finish(p, end)
	s.ask(control.Purge, about(id))
}

func TestAReplayDialsAnEndpointFromTheControlAddressBesideIt(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	id := s.record(p.channel())
	end := p.offer(10)
	p.awaitTold(end)

	from := loopback.ReserveFor(t)
	dialled := s.replay(id, -1, -2, "|control="+from.String())
	if source := dialled.image.Source(); source != from {
		t.Errorf("the replay comes from %v, and not from %v", source, from)
	}
	dialled.finish(p, end)
}

func TestAChannelThatAsksForTimestampsIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	for _, key := range []string{"channel-rcv-ts-offset", "media-rcv-ts-offset"} {
		_, err := s.try(control.StartRecording, toRecord(p.channel()+"|"+key+"=reserved"))
		isRefusal(t, err, control.Generic, "has "+key)
	}
	id := s.record(p.channel() + "|channel-snd-ts-offset=0") // the publisher's own driver writes those
	_, err := s.try(control.Replay, s.toReplay(id, -1, -1, "|channel-snd-ts-offset=0"))
	isRefusal(t, err, control.Generic, "has channel-snd-ts-offset")
}
