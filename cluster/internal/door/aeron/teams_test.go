package aeron_test

import (
	"net/http"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

func TestAnAeronTokenKeepsToItsChannels(t *testing.T) {
	t.Parallel()
	m := newMember(t)
	m.setTokens("desk admin:fx/* aeron", "ops admin aeron", "main admin:fx/*")
	m.start()
	desk, ops := connect(t, m.aeron, secretOf("desk")), connect(t, m.aeron, secretOf("ops"))
	events := accept(t, listen(t), udp.ReceiverConfig{StreamID: 30, Control: next(m.aeron)})
	hidden := ops.record("|alias=secret", "theirs")
	own := desk.record("|alias=fx/eur", "mine")
	if started := expect[*control.Started](t, events); started.Recording != own.id {
		t.Errorf("the first event, which needs no credential, is %+v", started)
	}

	for _, template := range []control.Template{control.MaxPosition, control.StopByRecording, control.Purge} {
		_, err := desk.try(template, about(hidden.id))
		wantRefusal(t, err, control.UnknownRecording, "there is no recording")
	}
	_, err := desk.try(control.Replay, replayTo(hidden.id, endpoint(listen(t).Address())))
	wantRefusal(t, err, control.UnknownRecording, "there is no recording")
	_, err = desk.try(control.StopBySubscription, func(r *control.Request) { r.ID = hidden.subscription })
	wantRefusal(t, err, control.UnknownSubscription, "there is no recording subscription")
	_, err = desk.try(control.StartRecording, on(endpoint(freePair(t))+"|alias=secret"))
	wantRefusal(t, err, control.UnauthorisedAction, "does not cover")
	_, err = desk.try(control.Replicate, about(own.id))
	wantRefusal(t, err, control.UnauthorisedAction, "whole cluster")
	if status, body := m.get("/debug/pprof/heap", secretOf("main")); status != http.StatusForbidden {
		t.Errorf("a profile gave %d %.100q", status, body)
	}

	theirs, mine := listen(t), listen(t)
	replay := ops.ask(control.Replay, replayTo(hidden.id, endpoint(theirs.Address())))
	arriving := accept(t, theirs, udp.ReceiverConfig{StreamID: dataStream})
	wantMessage(t, arriving, "theirs")
	desk.ask(control.StopReplay, func(r *control.Request) { r.ID = replay })
	desk.ask(control.StopAllReplays, about(control.Null))
	ops.publish(hidden, "still running")
	wantMessage(t, arriving, "still running")

	desk.ask(control.Replay, replayTo(own.id, endpoint(mine.Address())))
	wantMessage(t, accept(t, mine, udp.ReceiverConfig{StreamID: dataStream}), "mine")
	desk.stop(own)
}
