package aeron_test

import (
	"testing"

	native "github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

func TestAStandbyReplaysAndSaysWhereToRecord(t *testing.T) {
	t.Parallel()
	source, standby := newMember(t).start(), newMember(t).start()
	writer := connect(t, source.aeron, "")
	recorded := writer.record("|alias=orders", "buy")
	writer.stop(recorded)

	operator := must(native.New([]string{standby.address()}, native.Options{}))
	defer operator.Close()
	must(operator.StartStandby(patient(t), native.StandbyOptions{Source: []string{source.address()}}))
	eventually(t, "the copy", func() bool {
		r, err := operator.Describe(patient(t), native.RecordingID(recorded.id))
		return err == nil && r.State == native.RecordingStopped && r.End == 1
	})

	c, receiver := connect(t, standby.aeron, ""), listen(t)
	c.ask(control.Replay, replayTo(recorded.id, endpoint(receiver.Address())))
	wantMessage(t, accept(t, receiver, udp.ReceiverConfig{StreamID: dataStream}), "buy")
	advice := "send them to its source, " + source.address() + `; "clusterctl status" there gives the addresses for Aeron`
	_, err := c.try(control.StartRecording, on(endpoint(freePair(t))))
	wantRefusal(t, err, control.Generic, advice)
	_, err = c.try(control.Purge, about(recorded.id))
	wantRefusal(t, err, control.Generic, advice)
}
