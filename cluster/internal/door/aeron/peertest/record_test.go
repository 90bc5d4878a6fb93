package peertest

import (
	"fmt"
	"math"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest/lossy"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

func TestAnyLegalStreamIsReplayedAsItWasSentOverABadPath(t *testing.T) {
	t.Parallel()
	members := start(t, 3)
	wrapping := frame.Geometry{TermLength: 128 << 10, MTU: 4096, InitialTermID: math.MaxInt32 - 1}
	largest := frame.Geometry{TermLength: 1 << 30, MTU: 8192, InitialTermID: -9}
	for i, c := range []struct {
		name         string
		geometry     frame.Geometry
		start, bytes frame.Position
	}{
		{"the usual", usual, 0, 1500 << 10},
		{"the smallest MTU and term", frame.Geometry{TermLength: 64 << 10, MTU: 64}, 0, 140 << 10},
		{"an MTU over the longest message", frame.Geometry{TermLength: 64 << 10, MTU: 65504}, 0, 200 << 10},
		{"the largest MTU", frame.Geometry{TermLength: 4 << 20, MTU: 65504}, 0, 5 << 20},
		{"wrapping term ids", wrapping, 0, 600 << 10},
		{"the largest term, far from 0", largest, 1<<55 - 1<<20 - 32, 2 << 20},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			client := connect(t, members.Members()[i%3], badPath)
			tape := client.finish(client.record(c.geometry, c.start).write(c.bytes))
			whole := client.replay(tape.recording, control.Null)
			if whole.JoinPosition() != c.start {
				t.Errorf("the replay begins at %d", whole.JoinPosition())
			}
			tape.expectReplay(whole)
			tape.expectReplay(client.replay(tape.recording, tape.frames[len(tape.frames)*3/4].Position(c.geometry)))
		})
	}
}

func TestEachSessionOfAChannelIsARecordingOfItsOwn(t *testing.T) {
	t.Parallel()
	client := connect(t, start(t, 1).Leader(), badPath)
	at, shared := client.subscribeUnicast(), listen(t)
	var tapes []*tape
	for i, socket := range []*udp.Socket{shared, shared, listen(t)} {
		g := frame.Geometry{TermLength: 64 << 10 << i, MTU: 1024 << i, InitialTermID: int32(i)}
		tapes = append(tapes, client.publish(socket, udp.SenderConfig{Geometry: g, Destination: at}))
	}
	for _, tape := range tapes {
		tape.write(200 << 10)
	}
	for _, tape := range tapes {
		client.finish(tape).expectReplay(client.replay(tape.recording, control.Null))
	}
}

func TestAReaderThatStallsHoldsUpNobodyAndMissesNothing(t *testing.T) {
	t.Parallel()
	client := connect(t, start(t, 1).Leader(), lossy.Faults{})
	tape := client.record(frame.Geometry{TermLength: 4 << 20, MTU: 1408}, 0)
	stalled := client.replay(tape.recording, control.Null)
	client.finish(tape.write(12 << 20))
	tape.expectReplay(client.replay(tape.recording, control.Null))
	if _, sent := stalled.Missing(); sent > 1<<20 {
		t.Errorf("the stalled reader was sent %d bytes", sent)
	}
	tape.expectReplay(stalled)
}

func TestALeadersDeathInMidStreamLosesNothing(t *testing.T) {
	t.Parallel()
	members, socket := start(t, 3), listen(t)
	client := connect(t, members.Followers()[0], badPath)
	client.subscribe(fmt.Sprintf("aeron:udp?control=%v|control-mode=dynamic|gtag=7", client.pathTo(socket.Address())))
	tape := client.publish(socket, udp.SenderConfig{Geometry: usual, Mode: udp.Dynamic})

	for range 2 {
		leader := members.Leader()
		client = connect(t, members.Followers()[0], lossy.Faults{})
		before := tape.end
		tape.write(2 << 20)
		client.awaitPosition(tape.recording, before+200<<10)
		promised := client.position(tape.recording)
		leader.Kill()
		if now := client.position(tape.recording); now < promised {
			t.Fatalf("the recording position fell from %d to %d", promised, now)
		}
		// Even if the dead leader had received all of that, its successor has this to receive.
		client.awaitPosition(tape.recording, tape.write(100<<10).end)
		leader.Restart()
		members.WaitHealthy()
	}
	check(t, tape.sender.Finish(bounded(t)))
	for _, m := range members.Members() {
		tape.expectReplay(connect(t, m, lossy.Faults{}).replay(tape.recording, control.Null))
	}
}
