package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Each payload is read as every kind of message. What is accepted must survive being passed on.
func FuzzMessages(f *testing.F) {
	link := Link{Recording: 1, Span: 2, Position: 3, Flags: Full}.Fields()
	f.Add(append(link[:], "batches"...))
	f.Add([]byte(`{"recording":1,"producer":5,"name":"gateway","acked":{"position":8,"span":9},"exact":true}`))
	f.Add([]byte(`{"query":{"channel":"orders","length":0,"since":-1,"follow":true},` +
		`"resume":{"pending":{"before":4}}}`))
	f.Add([]byte(`{"code":"purged","message":"gone","position":3}`))
	f.Add([]byte(`{"5":"gateway"}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		link, rest, linkErr := ParseLink(payload)
		ack, ackErr := ParseAck(payload)
		short := len(payload) < FieldsSize
		if errors.Is(linkErr, fault.Invalid) != short || errors.Is(ackErr, fault.Invalid) != short {
			t.Fatalf("%d bytes gave %v and %v", len(payload), linkErr, ackErr)
		} else if front := link.Fields(); !short && (ack.Fields() != front ||
			!bytes.Equal(append(front[:], rest...), payload)) {
			t.Fatalf("%+v and %+v are not what the payload holds", link, ack)
		}
		for _, check := range []func(*testing.T, []byte){
			stable[PublishOpen], stable[PublishOpened], stable[ReplayOpen], stable[ReplayOpened],
			stable[FollowOpen], stable[ProducerNames], stable[*fault.Error],
		} {
			check(t, payload)
		}
	})
}

func stable[T Document](t *testing.T, payload []byte) {
	value, err := Decode[T](payload)
	if err != nil {
		if !errors.Is(err, fault.Invalid) {
			t.Fatalf("%T: an error without a cause: %v", value, err)
		}
		return
	}
	sent, sendErr := json.Marshal(value)
	again, err := Decode[T](sent)
	if resent, _ := json.Marshal(again); errors.Join(sendErr, err) != nil || !bytes.Equal(resent, sent) {
		t.Fatalf("%T: %s became %s: %v, %v", value, sent, resent, sendErr, err)
	}
}
