package datatest

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// finishWhole ends a publisher's stream, and requires that one recording has all of it.
func (r *rig) finishWhole(id catalog.RecordingID, p *publisher) {
	r.t.Helper()
	end := p.offer(100)
	p.close()
	await(r.t, "the receiver to leave", func() bool { return p.heard().leftAt >= 0 })
	recording, told := r.describe(id), p.heard()
	if told.leftAt != end || recording.Aeron.End != end {
		r.t.Fatalf("the stream ends at %d, its receiver left at %d, and its recording ends at %d",
			end, told.leftAt, recording.Aeron.End)
	}
	if len(told.receivers) != 1 {
		r.t.Errorf("the members used %d receiver ids", len(told.receivers))
	}
	leader, _ := r.roles()
	connect(r.t, leader).replay(id, -1, -1).finish(p, end)
	r.checkMessages(id, p)
	r.awaitHealthy()
}

func TestEachNewLeaderTakesAStreamOverAndLosesNothing(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	_, followers := r.roles()
	p := publish(t, small, 7)
	id := connect(t, followers[0]).record(p.channel())

	// Each fault comes while the publisher has far more to send than it may.
	during := func(strike, heal func(*member)) {
		leader, _ := r.roles()
		underWay := p.offer(100)
		end := p.offer(1500)
		p.awaitTold(underWay)
		strike(leader)
		p.awaitTold(end)
		p.awaitTold(p.offer(10))
		p.offer(500)
		heal(leader)
		r.awaitHealthy()
	}
	during((*member).kill, (*member).start)
	// This one goes on hearing the publisher, and believes that it receives.
	during(func(m *member) { m.network.cut(false) }, func(m *member) { m.network.mend() })
	during(func(*member) {
		_, err := r.client.TransferLeader(t.Context(), "")
		must(t, err)
	}, func(*member) {})
	if asked := p.heard().setupsAsked; asked > 0 {
		t.Errorf("members asked %d times for the SETUP of a session that they knew", asked)
	}
	r.finishWhole(id, p)
}

func TestAStreamThatEndedDuringAnOutageIsFinishedAfterIt(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	only := r.members[0]
	at := loopback.ReserveFor(t)
	p := publish(t, small, 7, at)
	id := connect(t, only).record(unicast(at))
	p.awaitTold(p.offer(50))

	only.kill()
	end := p.offerOne(100)
	p.close()
	only.start()
	await(t, "the receiver to leave", func() bool { return p.heard().leftAt == end })
	connect(t, only).replay(id, -1, -1).finish(p, end)
}

func TestAnotherMemberBindsAPlainEndpointWhenItComesFree(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	first, followers := r.roles()
	at := loopback.ReserveFor(t)
	p := publish(t, small, 7, at)
	id := connect(t, followers[0]).record(unicast(at))

	// The leader had the first try, and keeps the port as a follower.
	p.offer(1000)
	_, err := r.client.TransferLeader(t.Context(), "")
	must(t, err)
	p.awaitTold(p.offer(500))
	other := publish(t, small, 8, at)
	other.awaitTold(other.offer(10))

	p.offer(1000)
	first.kill()
	p.awaitTold(p.offer(10))
	other.awaitTold(other.offer(10))
	first.start()
	r.finishWhole(id, p)
	r.finishWhole(id+1, other)
}

func TestAWildcardEndpointIsRecordedByTheMemberThatHearsThePublisher(t *testing.T) {
	t.Parallel()
	// Each member has an address of its own, and so each can bind the port.
	r := startOnHosts(t)
	_, followers := r.roles()
	dialled := followers[0]
	port := loopback.ReserveFor(t).Port()
	s := connect(t, followers[1])
	s.ask(control.StartRecording, toRecord(fmt.Sprintf("aeron:udp?endpoint=0.0.0.0:%d", port)))
	p := publish(t, small, 7, netip.AddrPortFrom(dialled.door.Addr(), port))
	id := catalog.RecordingID(s.signal(control.SignalStart).Recording)
	p.awaitTold(p.offer(500))

	dialled.kill()
	p.offer(500)
	dialled.start()
	r.finishWhole(id, p)
}

func TestMembersOnDifferentHostsNeverUseTheSamePort(t *testing.T) {
	t.Parallel()
	r := startOnHosts(t)
	p := publish(t, small, 7)
	connect(t, r.members[0]).record(p.channel())
	var remainders []uint16
	for _, m := range r.members {
		r.awaitHealthy()
		_, err := r.client.TransferLeader(t.Context(), m.config.Name)
		must(t, err)
		await(t, "a status message from "+m.config.Name, func() (heard bool) {
			p.do(func() {
				for from := range p.destinations {
					if from.Addr() == m.door.Addr() && !heard {
						heard, remainders = true, append(remainders, from.Port()%3)
					}
				}
			})
			return heard
		})
	}
	if slices.Sort(remainders); !slices.Equal(remainders, []uint16{0, 1, 2}) {
		t.Errorf("the members' ports have the remainders %v", remainders)
	}
}

func TestOpenStreamsGoOnAfterEveryMemberHasRestarted(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	s, at := connect(t, r.members[0]), loopback.ReserveFor(t)
	dynamic, plain := publish(t, small, 7), publish(t, small, 8, at)
	// The endpoint of a dynamic channel ties it to no member, even if nobody has that address.
	dynamicID := s.record(dynamic.channel() + "|gtag=7|endpoint=127.0.0.9:9000")
	plainID := s.record(unicast(at))
	for _, p := range []*publisher{dynamic, plain} {
		underWay := p.offer(100)
		p.offer(1500)
		p.awaitTold(underWay)
	}
	for _, m := range r.members {
		m.kill()
	}
	for _, m := range r.members {
		m.start()
	}
	r.finishWhole(dynamicID, dynamic)
	r.finishWhole(plainID, plain)
	if fragile := r.describe(dynamicID).Aeron.Fragile; fragile != "" {
		t.Errorf("the recording is said to be fragile: %s", fragile)
	}
}
