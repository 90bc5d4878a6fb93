package peertest

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/clustertest"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest/lossy"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/remote"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// pair is two clusters, with a session on each.
type pair struct {
	source, destination *client
	sourceDoor, ownDoor netip.AddrPort
}

func startPair(t *testing.T) pair {
	return pairOf(t, start(t, 1).Leader(), start(t, 1).Leader())
}

func pairOf(t *testing.T, from, to *clustertest.Member) pair {
	return pair{connect(t, from, lossy.Faults{}), connect(t, to, lossy.Faults{}), doorOf(from), doorOf(to)}
}

func (p pair) tryToReplicate(recording int64, adjust func(*control.Request)) (int64, error) {
	return p.destination.try(control.Replicate, func(r *control.Request) {
		r.Recording, r.Channel, r.Stream = recording, endpoint(p.sourceDoor), control.RequestStream
		adjust(r)
	})
}

func (p pair) replicate(recording int64, adjust func(*control.Request)) int64 {
	p.destination.t.Helper()
	id, err := p.tryToReplicate(recording, adjust)
	check(p.destination.t, err)
	return id
}

func plainly(*control.Request) {}

func into(recording int64) func(*control.Request) {
	return func(r *control.Request) { r.Destination = recording }
}

func (c *client) expectNewCopy(start frame.Position) int64 {
	c.t.Helper()
	c.expect(control.SignalReplicate, start)
	return c.expect(control.SignalExtend, start)
}

func (c *client) expectEnd(stop frame.Position) {
	c.t.Helper()
	c.expect(control.SignalReplicateEnd, control.Null)
	c.expect(control.SignalStop, stop)
}

func TestACopyHasItsSourcesFramesOverEveryKindOfChannel(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	tape := p.source.finish(p.source.record(usual, 1<<40+64).write(600 << 10))
	original, err := p.source.archive.Describe(bounded(t), tape.recording)
	check(t, err)
	responses := remote.ResponseChannel(loopback.ReserveFor(t))
	for _, channels := range [][2]string{
		{"", ""},
		{endpoint(loopback.ReserveFor(t)) + "|eos=false", "aeron:udp?endpoint=localhost:0"},
		{fmt.Sprintf("aeron:udp?control=%v|control-mode=dynamic", loopback.ReserveFor(t)), ""},
		{fmt.Sprintf("aeron:udp?endpoint=0.0.0.0:%d|control=%v", loopback.ReserveFor(t).Port(), loopback.ReserveFor(t)), ""},
		{responses, responses},
	} {
		p.replicate(tape.recording, func(r *control.Request) {
			r.ReplicationChannel, r.SourceResponseChannel = channels[0], channels[1]
		})
		copied := p.destination.expectNewCopy(tape.start)
		p.destination.expect(control.SignalSync, tape.end)
		p.destination.expectEnd(tape.end)
		tape.expectReplay(p.destination.replay(copied, control.Null))

		got, err := p.destination.archive.Describe(bounded(t), copied)
		check(t, err)
		got.Session, got.Correlation, got.Recording = original.Session, original.Correlation, original.Recording
		got.StartMillis, got.StopMillis = original.StartMillis, original.StopMillis
		if *got != *original {
			t.Errorf("over %q the copy is\n%+v, and its source\n%+v", channels, got, original)
		}
	}
}

func TestACopyGoesOnFromWhereverItWasStopped(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	to := p.destination
	tape := p.source.record(usual, 0)
	first := tape.write(100 << 10).end
	p.source.awaitPosition(tape.recording, tape.write(100<<10).end)

	p.replicate(tape.recording, func(r *control.Request) { r.Position = first })
	copied := to.expectNewCopy(0)
	to.expectEnd(first)

	replication := p.replicate(tape.recording, into(copied))
	to.expect(control.SignalExtend, first)
	to.awaitPosition(copied, tape.write(100<<10).end)
	_, err := p.tryToReplicate(tape.recording, into(copied))
	expectRefusal(t, err, control.ActiveRecording, "stop it")
	stop := func(r *control.Request) { r.ID = replication }
	to.ask(control.StopReplication, stop)
	to.expectEnd(tape.end)
	_, err = to.try(control.StopReplication, stop)
	expectRefusal(t, err, control.UnknownReplication, "has ended")

	p.replicate(tape.recording, into(copied))
	to.expect(control.SignalExtend, tape.end)
	to.ask(control.StopByRecording, func(r *control.Request) { r.Recording = copied })
	to.expectEnd(tape.end)

	p.replicate(tape.recording, into(copied))
	to.expect(control.SignalExtend, tape.end)
	to.awaitPosition(copied, tape.write(100<<10).end)
	p.source.ask(control.StopAllReplays, plainly)
	to.expectError(control.Generic, "replicate into it")
	to.expectEnd(tape.end)

	p.replicate(tape.recording, into(copied))
	to.expect(control.SignalExtend, tape.end)
	p.source.finish(tape.write(100 << 10))
	to.expectEnd(tape.end)
	tape.expectReplay(to.replay(copied, control.Null))

	p.replicate(tape.recording, into(copied))
	to.expect(control.SignalSync, tape.end)
	to.expect(control.SignalReplicateEnd, control.Null)
}

func TestAReplicationThatCannotWorkSaysWhy(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	to := p.destination
	const manual = "aeron:udp?control-mode=manual"
	atOwnDoor := remote.ResponseChannel(p.ownDoor)
	for _, c := range []struct {
		adjust func(*control.Request)
		code   control.ErrorCode
		words  string
	}{
		{func(r *control.Request) { r.LiveDestination = endpoint(p.sourceDoor) }, control.Generic, "leave it out"},
		{func(r *control.Request) { r.ChannelTag = 3 }, control.Generic, "without them"},
		{func(r *control.Request) { r.Channel = "aeron:ipc" }, control.Generic, "use a UDP channel"},
		{func(r *control.Request) { r.ReplicationChannel = manual }, control.Generic, "give endpoint="},
		{func(r *control.Request) { r.Position = -5 }, control.InvalidPosition, "use -1"},
		{func(r *control.Request) { r.ReplicationChannel = endpoint(p.ownDoor) }, control.Generic, "choose another"},
		{func(r *control.Request) { r.ReplicationChannel = atOwnDoor }, control.Generic, "own ports"},
		{func(r *control.Request) { r.SourceResponseChannel = atOwnDoor }, control.Generic, "own ports"},
		{into(0), control.UnknownRecording, "use -1"},
		{into(99), control.UnknownRecording, "99"},
	} {
		_, err := p.tryToReplicate(1, c.adjust)
		expectRefusal(t, err, c.code, c.words)
	}

	p.replicate(99, plainly)
	to.expectError(control.UnknownRecording, "has no recording 99")
	to.expect(control.SignalReplicateEnd, control.Null)

	other := to.finish(to.record(frame.Geometry{TermLength: 64 << 10, MTU: 1408}, 0).write(1000))
	p.replicate(p.source.finish(p.source.record(usual, 0).write(100<<10)).recording, into(other.recording))
	to.expectError(control.InvalidExtension, "term length")
	to.expect(control.SignalReplicateEnd, control.Null)
	other.expectReplay(to.replay(other.recording, control.Null))
}

func TestASourceThatDoesNotAnswerIsALateError(t *testing.T) {
	t.Parallel()
	p := pair{destination: connect(t, start(t, 1).Leader(), lossy.Faults{}), sourceDoor: listen(t).Address()}
	p.replicate(1, plainly)
	p.destination.expectError(control.ReplicationConnectionFailure, "no archive answers")
	p.destination.expect(control.SignalReplicateEnd, control.Null)
}

func TestAMemberThatStopsLeavesItsCopyReadyToGoOn(t *testing.T) {
	t.Parallel()
	source, members := start(t, 1).Leader(), start(t, 3)
	leader, followers := members.Leader(), members.Followers()
	p := pairOf(t, source, followers[0])
	tape := p.source.record(usual, 0).write(100 << 10)
	p.replicate(tape.recording, plainly)
	copied := p.destination.expectNewCopy(0)
	p.destination.awaitPosition(copied, tape.end)

	members.HandOver(followers[1])
	p.destination.awaitPosition(copied, tape.write(100<<10).end)
	followers[0].Stop()

	p.destination = connect(t, leader, lossy.Faults{})
	p.replicate(tape.recording, into(copied))
	p.destination.expect(control.SignalExtend, tape.end)
	p.source.finish(tape.write(100 << 10))
	p.destination.expectEnd(tape.end)
	tape.expectReplay(p.destination.replay(copied, control.Null))
}
