package wire

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/transport"
)

func TestFrameTypesKeepTheirNumbers(t *testing.T) {
	for i, frame := range []transport.FrameType{
		Open, Opened, Error, Batch, Acked, Piece, Names, End, Attach, Attached, Detached, Data, Held, Heartbeat,
		Working,
	} {
		if int(frame) != i+1 {
			t.Errorf("type %d is now %d", i+1, frame)
		}
	}
}

func TestGoldenFields(t *testing.T) {
	const front = "0100000000000000" + "0807060504030201" + "0500000000000000"
	ack := Ack{Sequence: 1, Position: 0x0102030405060708, Count: 5, Span: 9}
	link := Link{Recording: 1, Span: 0x0102030405060708, Position: 5, Flags: Full}
	for want, got := range map[string]Fields{
		front + "0900000000000000": ack.Fields(),
		front + "0200000000000000": link.Fields(),
		front + "0100000000000000": Link{Recording: 1, Span: link.Span, Position: 5, Flags: Watched}.Fields(),
		front + "0000000000000000": PieceFields(replay.Piece{Span: 1, End: ack.Position, Behind: 5}),
	} {
		if hex.EncodeToString(got[:]) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
	f := ack.Fields()
	if got, err := ParseAck(f[:]); got != ack || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	f = link.Fields()
	if got, rest, err := ParseLink(append(f[:], "rest"...)); got != link || string(rest) != "rest" || err != nil {
		t.Errorf("got %+v, %q, %v", got, rest, err)
	}
	if _, _, err := ParseLink(f[1:]); !errors.Is(err, fault.Invalid) {
		t.Errorf("a short frame gave %v", err)
	}
}

func golden[T Document](t *testing.T, value T, want string) {
	t.Helper()
	if got, err := json.Marshal(value); string(got) != want || err != nil {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
	if got, err := Decode[T]([]byte(want)); !reflect.DeepEqual(got, value) || err != nil {
		t.Errorf("%s reads as %+v, %v", want, got, err)
	}
}

func TestGoldenDocuments(t *testing.T) {
	cursor, mode := catalog.Cursor{Position: 8, Span: 9}, api.Mode{Follow: true, ThroughStops: true}
	golden(t, PublishOpen{
		Recording: 1, Producer: 1 << 63, Name: "gateway", Generation: 3, Acked: cursor, ResendBelow: 4, Exact: true,
	},
		`{"recording":1,"producer":9223372036854775808,"name":"gateway","generation":3,`+
			`"acked":{"position":8,"span":9},"resend_below":4,"exact":true}`)
	golden(t, PublishOpened{Commit: 1, MaxMessageSize: 2, BatchSize: 3},
		`{"commit":1,"max_message_size":2,"batch_size":3}`)
	query := &api.ReplayQuery{Recording: 1, Channel: "orders", From: &cursor, Length: new(uint64(2)), Mode: mode}
	golden(t, ReplayOpen{Query: query, Verify: true},
		`{"query":{"recording":1,"channel":"orders","from":{"position":8,"span":9},"length":2,`+
			`"follow":true,"through_stops":true},"verify":true}`)
	const exact = `{"recording":1,"from":{"position":8,"span":9},"until":10,"as_of":2}`
	resume := api.ReplayRange{Recording: 1, From: cursor, Until: 10, AsOf: 2}
	golden(t, ReplayOpen{Resume: &resume}, `{"resume":`+exact+`}`)
	golden(t, ReplayOpened{Range: api.ReplayPlan{ReplayRange: resume}}, `{"range":`+exact+`}`)
	golden(t, FollowOpen{Member: "a.1", Epoch: 2}, `{"member":"a.1","epoch":2}`)
	golden(t, FollowOpened{}, `{}`)
	golden(t, ProducerNames{5: "gateway"}, `{"5":"gateway"}`)
	golden(t, fault.New(fault.Purged, "gone").At(3), `{"code":"purged","message":"gone","position":3}`)
}
