package control

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// stock returns the captured messages by name. A name begins with the template.
func stock(t testing.TB) map[string][]byte {
	t.Helper()
	content, err := os.ReadFile("testdata/stock.txt")
	if err != nil {
		t.Fatal(err)
	}
	messages := map[string][]byte{}
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		name, digits, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if messages[name], err = hex.DecodeString(digits); err != nil {
			t.Fatal(err)
		}
	}
	return messages
}

func mustDecode(t *testing.T, b []byte) Message {
	t.Helper()
	m, err := Decode(b)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func request(template Template, session SessionID, correlation CorrelationID, set func(*Request)) *Request {
	r := NewRequest(template)
	r.Session, r.Correlation = session, correlation
	set(r)
	return r
}

func TestStockMessagesEncodeBackToTheSameBytes(t *testing.T) {
	for name, captured := range stock(t) {
		if name == "22" {
			captured = captured[:len(captured)-8] // a stock archive sends the filler of its catalog too
		}
		prefix := []byte("kept")
		if got := Append(prefix, mustDecode(t, captured)); !bytes.Equal(got, slices.Concat(prefix, captured)) {
			t.Errorf("%s encodes as\n%x, not\n%x", name, got[len(prefix):], captured)
		}
	}
}

func TestStockMessagesHaveTheirFieldsInTheRightPlaces(t *testing.T) {
	const udp = "aeron:udp?endpoint=127.0.0.1:"
	captured := stock(t)
	for name, want := range map[string]Message{
		"58": request(Connect, Null, 5, func(r *Request) {
			r.Stream, r.Version, r.ClientInfo = 20, ProtocolVersion, "name= version=1.52.2 commit=5b62f21d91"
			r.Channel = udp + "32250|sparse=true|term-length=65536|session-id=-1048408895|mtu=1408"
		}),
		"63": request(StartRecording, 0x6b9b83c3, 0xf0, func(r *Request) {
			r.Stream, r.Location, r.AutoStop, r.Channel = 0x2e649e20, Remote, true, udp+"32112"
		}),
		"11": request(OldExtend, 0x6b9b83c5, 0x117, func(r *Request) {
			r.Recording, r.Stream, r.Location, r.Channel = 0x89, 0x2e649e23, Remote, udp+"32115"
		}),
		"6": request(Replay, 0x6b9b83bb, 0x21, func(r *Request) {
			r.Recording, r.Stream, r.Channel = 0x7c, 0x2e649e12, udp+"32253"
		}),
		"7": request(StopReplay, 0x6b9b83c9, 0x1b1, func(r *Request) { r.ID = 0x44879a47b1 }),
		"9": request(ListByChannel, 0x6b9b83c1, 0xbc, func(r *Request) {
			r.Recording, r.Count, r.Stream, r.Channel = 0, 100, 0x2e649e1c, "alias=red"
		}),
		"13": request(Truncate, 0x6b9b83cb, 0x1ed, func(r *Request) { r.Recording, r.Position = 0x8f, 0x2b5c0 }),
		"16": request(FindLast, 0x6b9b83c1, 0xbe, func(r *Request) {
			r.Recording, r.StreamSession, r.Stream, r.Channel = 0, -0x3e7d7330, 0x2e649e1c, "alias=red"
		}),
		"17": request(ListSubscriptions, 0x6b9b83c2, 0xd6, func(r *Request) {
			r.Skip, r.Count, r.MatchStream, r.Stream, r.Channel = 0, 100, true, 0x2e649e1e, "endpoint="
		}),
		"66": request(Replicate, 0x6b9b83d2, 0x2cd, func(r *Request) {
			r.Recording, r.Stream, r.Channel, r.ReplicationChannel = 0x95, 10, udp+"32010", udp+"32138"
		}),
		"1 code 2": &Response{
			Session: 0x6b9b83b9, Correlation: 16, Relevant: 1 << 40, Code: NoMoreRecordings, Version: ProtocolVersion,
		},
		"22": &Descriptor{
			Session: 0x6b9b83bf, Correlation: 0x7e, Recording: 0x80, StartMillis: 0x1a2c10f65dd, StopMillis: Null,
			Stop: Null, InitialTermID: 0x742a96e4, SegmentLength: 1 << 20, TermLength: 128 << 10, MTU: 2048,
			StreamSession: -0x3e7d7334, Stream: 0x2e649e1a, StrippedChannel: udp + "32104|alias=shown",
			OriginalChannel: udp + "32104|alias=shown|term-length=128k", SourceIdentity: "127.0.0.1:32646",
		},
		"24 signal 2": &Signal{
			Session: 0x6b9b83c5, Correlation: 0x11c, Recording: 0x89, Subscription: 0x4b9, Position: 0x18640,
			Kind: SignalExtend,
		},
		"101": &Started{
			Recording: 0x88, StreamSession: -0x3e7d7327, Stream: 0x2e649e22, OriginalChannel: udp + "32113",
			SourceIdentity: "127.0.0.1:32699",
		},
		"102": &Progress{Recording: 0x88, Position: 0x4a0},
		"103": &Stopped{Recording: 0x88, Position: 0x4ec0},
	} {
		if got := mustDecode(t, captured[name]); !reflect.DeepEqual(got, want) {
			t.Errorf("%s is\n%#v, not\n%#v", name, got, want)
		}
	}
}

func TestMessagesThatWereNotCapturedHaveTheBlocksOfTheSchema(t *testing.T) {
	for template, want := range map[Template]uint16{
		OldConnect: 16, AnswerChallenge: 16, Extend: 36, BoundedReplay: 60, Migrate: 32, OldReplicate: 36,
		TaggedReplicate: 52, challengeTemplate: 20, subscriptionTemplate: 28,
	} {
		if got := binary.LittleEndian.Uint16(Append(nil, blank(template))); got != want {
			t.Errorf("the block of template %d is %d bytes, not %d", template, got, want)
		}
	}
}

// withBlock cuts a message's block, or fills it out, as another version of the schema would.
func withBlock(message []byte, length int) []byte {
	end := headerSize + int(binary.LittleEndian.Uint16(message))
	block := append(slices.Clone(message[headerSize:end]), bytes.Repeat([]byte{0x55}, length)...)[:length]
	changed := slices.Concat(message[:headerSize], block, message[end:])
	binary.LittleEndian.PutUint16(changed, uint16(length))
	return changed
}

func TestOlderAndNewerSendersAreUnderstood(t *testing.T) {
	sent := request(Replay, 1, 2, func(r *Request) { r.Stream, r.IOSize, r.Token, r.Channel = 3, 4, 5, "channel" })
	for length, want := range map[int]string{44: "-1 -1", 48: "4 -1", 56: "4 5", 80: "4 5"} {
		got := mustDecode(t, append(withBlock(Append(nil, sent), length), "a later field"...)).(*Request)
		if fmt.Sprint(got.IOSize, got.Token) != want || got.Stream != 3 || got.Channel != "channel" {
			t.Errorf("a block of %d bytes gives %#v", length, got)
		}
	}

	connect := Append(nil, request(Connect, Null, 2, func(r *Request) { r.Credentials = "secret" }))
	withoutInfo := mustDecode(t, connect[:len(connect)-4]).(*Request)
	if withoutInfo.Credentials != "secret" || withoutInfo.ClientInfo != "" {
		t.Errorf("a connect without its last field gives %#v", withoutInfo)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	replay := stock(t)["6"]
	for length := range len(replay) {
		if _, err := Decode(replay[:length]); !errors.Is(err, ErrMalformed) {
			t.Errorf("the first %d bytes give %v", length, err)
		}
	}
	patched := func(at int, with ...byte) []byte { return slices.Concat(replay[:at], with, replay[at+len(with):]) }
	for name, c := range map[string]struct {
		message []byte
		want    error
	}{
		"no stream id":     {withBlock(replay, 40), ErrMalformed},
		"half a token":     {withBlock(replay, 52), ErrMalformed},
		"an endless field": {patched(headerSize+56, 0xff, 0xff, 0xff, 0xff), ErrMalformed},
		"another template": {patched(2, 200), ErrUnknown},
		"another schema":   {patched(4, 111), ErrUnknown},
	} {
		if _, err := Decode(c.message); !errors.Is(err, c.want) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestPrintingARequestShowsNoCredential(t *testing.T) {
	connect := request(Connect, Null, 1, func(r *Request) { r.Credentials = "secret" })
	if printed := fmt.Sprintf("%v %+v", connect, connect); printed != "connect connect" {
		t.Errorf("it prints as %q", printed)
	}
}

func FuzzDecode(f *testing.F) {
	for _, captured := range stock(f) {
		f.Add(captured)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := Decode(b)
		if err != nil {
			return
		}
		if again := mustDecode(t, Append(nil, m)); !reflect.DeepEqual(again, m) {
			t.Errorf("%#v comes back as %#v", m, again)
		}
	})
}
