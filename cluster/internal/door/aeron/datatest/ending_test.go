package datatest

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

func (r *rig) awaitProblem(text string) {
	r.t.Helper()
	await(r.t, "a problem with "+text, func() bool {
		return slices.ContainsFunc(r.status().Problems, func(problem string) bool { return strings.Contains(problem, text) })
	})
}

func TestAGapThatCannotBeFilledStopsTheRecordingAndStartsAnother(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	// autoStop must not take the rest of the stream away too.
	s.ask(control.StartRecording, func(request *control.Request) {
		toRecord(p.channel())(request)
		request.AutoStop = true
	})
	id := catalog.RecordingID(s.signal(control.SignalStart).Recording)
	committed := p.offer(50)
	p.awaitTold(committed)

	p.mute()
	beyond := p.offer(1000)
	p.runAway()
	p.unmute()

	isRefusal(t, s.lateError(), control.Generic, "had moved on")
	s.awaitStop(committed)
	r.awaitProblem("had moved on")
	s.replay(id, -1, -1).finish(p, committed)

	next := s.signal(control.SignalStart)
	if next.Position != beyond || p.heard().leftAt >= 0 {
		t.Fatalf("the next recording begins at %d, and not %d; the publisher heard %+v", next.Position, beyond, p.heard())
	}
	end := p.offer(50)
	p.close()
	s.awaitStop(end)
	s.replay(catalog.RecordingID(next.Recording), -1, -1).finish(p, end)
}

func TestPaddingAtTheEndIsCommittedAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	only, p := r.members[0], publish(t, small, 7)
	s := connect(t, only)
	id := s.record(p.channel())
	p.awaitTold(p.pad(320))
	p.offer(5)
	tail := p.pad(4096)
	p.awaitTold(tail)
	if position := s.ask(control.RecordingPosition, about(id)); position != int64(tail) {
		t.Fatalf("the recording position is %d, and not %d", position, tail)
	}

	only.kill()
	only.start()
	p.offer(5)
	end := p.pad(64)
	p.close()
	await(t, "the receiver to leave", func() bool { return p.heard().leftAt == end })
	connect(t, only).replay(id, -1, -1).finish(p, end)
}

func TestAStopLeavesOutAnUnfinishedMessage(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	subscription := s.ask(control.StartRecording, toRecord(p.channel()))
	id := catalog.RecordingID(s.signal(control.SignalStart).Recording)
	whole := p.offer(5)
	p.do(func() {
		first := frame.Header{Length: small.MTU, Flags: frame.First, Type: frame.TypeData}.Append(nil)
		p.add(append(first, make([]byte, small.MTU-frame.HeaderLength)...))
	})
	p.awaitTold(whole)

	s.ask(control.StopBySubscription, withID(subscription))
	s.awaitStop(whole)
	await(t, "the receiver to leave", func() bool { return p.heard().leftAt == whole })
	s.replay(id, -1, -1).finish(p, whole)
}

func TestAFullDiskHoldsThePublisherBackUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	only, p := r.members[0], publish(t, small, 7)
	s := connect(t, only)
	id := s.record(p.channel())
	only.full.Store(true)
	r.awaitProblem("reserve")
	p.offer(200)
	isRefusal(t, s.lateError(), control.StorageSpace, "until there is room")
	only.full.Store(false)
	r.finishWhole(id, p)
}

func TestAMessageOverTheLimitStopsTheRecordingAndRejectsThePublisher(t *testing.T) {
	t.Parallel()
	r := start(t, 1, func(config *cluster.Config) { config.MaxMessageSize = 2000 })
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	id := s.record(p.channel())
	stored := p.offerOne(2000)
	p.offerOne(2001)
	p.offerOne(10)

	isRefusal(t, s.lateError(), control.Generic, "max_message_size")
	s.awaitStop(stored)
	await(t, "the rejection", func() bool { return strings.Contains(p.heard().refusal, "max_message_size") })
	r.awaitProblem("max_message_size")
	s.replay(id, -1, -1).finish(p, stored)
}

func TestAPublisherBeyondALimitGetsNoStatusMessage(t *testing.T) {
	t.Parallel()
	for setting, limit := range map[string]func(*cluster.Config){
		"max_recordings":     func(config *cluster.Config) { config.MaxRecordings = 1 },
		"max_receive_memory": func(config *cluster.Config) { config.MaxReceiveMemory = 48 << 10 },
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			s, at := connect(t, start(t, 1, limit).members[0]), loopback.ReserveFor(t)
			first := publish(t, small, 7, at)
			s.record(unicast(at))
			second := publish(t, small, 8, at)
			isRefusal(t, s.lateError(), control.MaxRecordings, setting)
			await(t, "the rejection", func() bool { return strings.Contains(second.heard().refusal, setting) })
			first.awaitTold(first.offer(10))
			if len(second.heard().receivers) > 0 {
				t.Error("a publisher with no recording was told to send")
			}
		})
	}
}

func TestAChannelThatNoMemberCanReceiveIsRefused(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	_, followers := r.roles()
	s, at := connect(t, followers[0]), loopback.ReserveFor(t)
	taken, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(at))
	must(t, err)
	for channel, text := range map[string]string{
		unicast(at):                         "cannot bind " + at.String(),
		"aeron:udp?endpoint=127.0.0.9:9000": "not this member's Aeron address",
		"aeron:udp?endpoint=127.0.0.1:0":    "no publisher could find",
		"aeron:udp?control-mode=manual":     "no publisher could find",
	} {
		_, err := s.try(control.StartRecording, toRecord(channel))
		isRefusal(t, err, control.Generic, text)
	}
	_, err = s.try(control.StartRecording, func(request *control.Request) {
		toRecord(unicast(at))(request)
		request.Location = control.Local
	})
	isRefusal(t, err, control.Generic, "dynamic MDC")

	// No subscription was left behind, and one that is stopped frees its port for the next at once.
	must(t, taken.Close())
	for range 5 {
		s.ask(control.StopBySubscription, withID(s.ask(control.StartRecording, toRecord(unicast(at)))))
	}
	await(t, "the port to be free", func() bool { return isFree(at) })
}

func TestALocalPublicationIsJoinedBeforeTheAnswer(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	s, p := connect(t, r.members[0]), publish(t, small, 7)
	s.ask(control.StartRecording, func(request *control.Request) {
		toRecord(p.channel() + "|session-id=7")(request)
		request.Location = control.Local
	})
	id := s.ask(control.FindLast, func(request *control.Request) {
		request.Recording, request.StreamSession, request.Stream = 0, 7, streamID
	})
	if id < 0 {
		t.Fatal("the answer came before the recording")
	}
	r.finishWhole(catalog.RecordingID(id), p)
}

// This waits out Aeron's ten seconds, beside the other tests.
func TestSilenceStopsARecordingAndIsALossIfMoreMayHaveBeenSent(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	_, followers := r.roles()
	record := func(id catalog.SessionID) (*session, *publisher, frame.Position) {
		s, p := connect(t, followers[0]), publish(t, small, id)
		s.record(p.channel())
		end := p.offer(5)
		p.awaitTold(end)
		return s, p, end
	}
	unsure, gone, goneAt := record(6)
	gone.mute()
	_, err := r.client.TransferLeader(t.Context(), followers[1].config.Name)
	must(t, err)

	quiet, p, end := record(7)
	lossy, ahead, committed := record(8)
	p.mute()
	ahead.mute()
	ahead.offerOne(100)
	ahead.do(func() {
		ahead.muted = false
		ahead.beat()
		ahead.muted = true
	})

	quietID := quiet.ask(control.FindLast, func(request *control.Request) {
		request.Recording, request.StreamSession, request.Stream = 0, 7, streamID
	})
	quiet.awaitStop(end)
	unsure.awaitStop(goneAt)
	isRefusal(t, unsure.lateError(), control.Generic, "not been heard after a takeover")
	lossy.awaitStop(committed)
	isRefusal(t, lossy.lateError(), control.Generic, "fell silent")
	r.awaitProblem("fell silent")
	r.awaitProblem("not been heard after a takeover")
	ofTheQuietOne := fmt.Sprintf("recording %d ", quietID)
	for _, problem := range r.status().Problems {
		if strings.Contains(problem, ofTheQuietOne) {
			t.Errorf("status has the problem %q", problem)
		}
	}
}

func TestAPublisherThatComesBackAfterASilenceLeavesNoHiddenGap(t *testing.T) {
	t.Parallel()
	r := start(t, 3, nil)
	leader, followers := r.roles()
	type silenced struct {
		*session
		*publisher
		stop frame.Position
	}
	silence := func(id catalog.SessionID) silenced {
		s, p := connect(t, leader), publish(t, small, id)
		s.record(p.channel())
		stop := p.offer(5)
		p.awaitTold(stop)
		p.mute()
		p.offerOne(100)
		return silenced{s, p, stop}
	}
	waited, ranAway := silence(7), silence(8)
	beyond := ranAway.offer(1000)
	ranAway.runAway()
	waited.awaitStop(waited.stop)
	ranAway.awaitStop(ranAway.stop)
	_, err := r.client.TransferLeader(t.Context(), followers[0].config.Name)
	must(t, err)

	waited.unmute()
	next := waited.signal(control.SignalStart)
	if next.Position != waited.stop {
		t.Fatalf("the next recording begins at %d, and not at %d", next.Position, waited.stop)
	}
	end := waited.offer(100)
	waited.close()
	waited.awaitStop(end)
	waited.replay(catalog.RecordingID(next.Recording), -1, -1).finish(waited.publisher, end)

	ranAway.unmute()
	isRefusal(t, ranAway.lateError(), control.Generic, "had moved on")
	r.awaitProblem("had moved on")
	ranAway.signal(control.SignalStart)
	if rest := ranAway.signal(control.SignalStart); rest.Position != beyond {
		t.Fatalf("the rest is recorded from %d, and not from %d", rest.Position, beyond)
	}
}

func TestWhatWasSentToAFullDiskIsALossIfItsPublisherDies(t *testing.T) {
	t.Parallel()
	r := start(t, 1, nil)
	only, p := r.members[0], publish(t, small, 7)
	s := connect(t, only)
	s.record(p.channel())
	only.full.Store(true)
	r.awaitProblem("reserve")
	p.offer(5)
	isRefusal(t, s.lateError(), control.StorageSpace, "until there is room")
	p.mute()
	only.full.Store(false)
	isRefusal(t, s.lateError(), control.Generic, "fell silent")
	r.awaitProblem("fell silent")
}

func TestOnlyMaxRecordingsLimitsThePublishersOfAChannel(t *testing.T) {
	t.Parallel()
	const most = 66
	r := start(t, 1, func(config *cluster.Config) { config.MaxRecordings = most })
	s, at := connect(t, r.members[0]), loopback.ReserveFor(t)
	s.ask(control.StartRecording, toRecord(unicast(at)))
	for session := range catalog.SessionID(most + 1) {
		publish(t, small, session, at)
	}
	isRefusal(t, s.lateError(), control.MaxRecordings, "max_recordings")
}
