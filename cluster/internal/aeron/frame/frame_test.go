package frame

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
)

// captured holds datagrams that stock Aeron 1.52.2 sent.
var captured = map[string]string{
	"PAD 0xc0": "2000000000c00000e0ff0000c88c82c1169e642ea1d5502f0000000000000000",
	"DATA 0x00": "600000000000010060000000a787bf2c31dcf025ffb9b01f45c598582052bb98b15d7bf2fc0c34e9" +
		"a99de4ef3bc2b17c8137ad659878f9e93df1f658367aca286452474b9ef3765e24e9a88173724ddd" +
		"fb04b01dcceb0c8aead641c58dad5695",
	"DATA 0x40": "6000000000400100a02f0000a787bf2c31dcf025ffb9b01fea56a1ce607c59b719dc3d483338aa2e" +
		"12890673fb576ffa8a853eebc13604adad8c4428ef035d9da355da3292b9fac79f347e5041602dfe" +
		"fbea24a523d624155af21cca7ca83472",
	"DATA 0x80": "600000000080010000000000a787bf2c31dcf025ffb9b01fdd13225e6de1231773d51abbd89cb819" +
		"6f0efb6892f94d68fccc2c35f0b84609e5f12c55dd85aba8d5d9bef76808f3b572e5900112b81927" +
		"ba5bb5f67e1bda28b4049bf0e4aed78d",
	"DATA 0xc0": "7900000000c00100e0740000c48c82c1119e642eb779b35174a3bab1d082dd7f1120065c97a0e0d3" +
		"c9ee0400db9083051991c24d9a6ea02c885293039655cb8bb92d867d45272c8369837aa2ef7851f9" +
		"12013ae06e3c1de591d706ff4092e93f3b4fde1ed9b7b35a3d963cce48c342b750270801b865fb11" +
		"f400000000000000",
	"heartbeat 0xc0": "0000000000c0010000000000c18c82c10a0000004691b3f60000000000000000",
	"heartbeat 0xe0": "0000000000e00100a0010000c28c82c10a000000e7b02d110000000000000000",
	"heartbeat 0xf0": "0000000000f00100c0000000c28c82c1140000009824c9e30000000000000000",
	"NAK 0x00":       "1c00000000000200ea8c82c1349e642eddd160de40f00000200e0000",
	"SM 0x00":        "2400000000000300c18c82c10a0000004691b3f60000000000800000096403b368284659",
	"SM 0x40":        "2400000000400300c28c82c1140000009824c9e300000000008000005f5bdf94390298f0",
	"SM 0x80":        "24000000008003000000000000000000000000000000000000000000705bdf94390298f0",
	"SETUP 0x00":     "280000000000050000000000c18c82c10a0000004691b3f64691b3f6000001008005000000000000",
	"SETUP 0x40":     "28000000004005000001000070479a871e0000000270ee930270ee93000000018005000000000000",
	"SETUP 0x80":     "280000000080050000000000f88c82c10a000000cfe52bd2cfe52bd2000001008005000000000000",
	"RSP_SETUP 0x00": "1400000000000b00f88c82c10a000000bd479a87",
}

func datagram(name string) []byte {
	b, err := hex.DecodeString(captured[name])
	if err != nil || len(b) == 0 {
		panic(name)
	}
	return b
}

type encoder interface{ Append(b []byte) []byte }

func decode(t Type, b []byte) encoder {
	switch t {
	case TypeSetup:
		return DecodeSetup(b)
	case TypeStatus:
		return DecodeStatus(b)
	case TypeNak:
		return DecodeNak(b)
	case TypeError:
		return DecodeError(b)
	case TypeRTT:
		return DecodeRTT(b)
	case TypeResponseSetup:
		return DecodeResponseSetup(b)
	}
	return Frame(b).Header()
}

func TestCapturedDatagramsEncodeToTheSameBytes(t *testing.T) {
	for name := range captured {
		b := datagram(name)
		kind, err := Check(b)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		want := b
		if kind == TypeData {
			want = b[:HeaderLength]
		}
		if got := decode(kind, b).Append(nil); !bytes.Equal(got, want) {
			t.Errorf("%s:\n got %x\nwant %x", name, got, want)
		}
	}
}

func TestCapturedDatagramsHaveTheirFields(t *testing.T) {
	for name, want := range map[string]encoder{
		"SETUP 0x40": Setup{
			Flags: Group, Stream: Stream{-0x7865b890, 30}, TermID: -0x6c118ffe, TermOffset: 256,
			Geometry: Geometry{TermLength: 16 << 20, MTU: 1408, InitialTermID: -0x6c118ffe},
		},
		"SM 0x00": Status{
			Stream: Stream{-0x3e7d733f, 10}, TermID: -0x094c6eba, Window: 32 << 10, ReceiverID: 0x59462868b3036409,
		},
		"NAK 0x00":       Nak{Stream{-0x3e7d7316, 0x2e649e34}, -0x219f2e23, 0xf040, 0xe20},
		"RSP_SETUP 0x00": ResponseSetup{Stream{-0x3e7d7308, 10}, -0x7865b843},
		"heartbeat 0xe0": Header{0, Whole | EndOfStream, TypeData, 416, Stream{-0x3e7d733e, 10}, 0x112db0e7, 0},
		"DATA 0x80": Header{
			96, First, TypeData, 0, Stream{0x2cbf87a7, 0x25f0dc31}, 0x1fb0b9ff, 0x1723e16d5e2213dd,
		},
	} {
		b := datagram(name)
		if got := decode(typeOf(b), b); got != want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

var uncaptured = []encoder{
	Status{Flags: Leaving, Stream: Stream{1, 2}, TermID: 3, TermOffset: 32, HasGroupTag: true, GroupTag: -7},
	Error{Stream: Stream{1, 2}, ReceiverID: 3, HasGroupTag: true, GroupTag: 4, Code: CodeRejected, Text: []byte("no")},
	RTT{WantsEcho, Stream{1, 2}, 3, 4, 5},
}

func TestOtherFramesSurviveARoundTrip(t *testing.T) {
	for _, want := range uncaptured {
		b := want.Append(nil)
		kind, err := Check(b)
		if err != nil || !reflect.DeepEqual(decode(kind, b), want) {
			t.Errorf("%+v became %+v, %v", want, decode(kind, b), err)
		}
	}
}

func frameAt(kind Type, offset, length int32) []byte {
	b := Header{Length: length, Flags: Whole, Type: kind, TermOffset: offset}.Append(nil)
	if kind == TypeData && length > HeaderLength {
		b = append(b, make([]byte, Align(length)-HeaderLength)...)
	}
	return b
}

func changed(b []byte, at int, value byte) []byte {
	b[at] = value
	return b
}

func TestCheck(t *testing.T) {
	small := Geometry{TermLength: 64 << 10, MTU: 128}
	ofAnotherSession := changed(frameAt(TypeData, 32, 32), 12, 1)
	for name, c := range map[string]struct {
		datagram []byte
		want     error
	}{
		"two frames":            {slices.Concat(frameAt(TypeData, 0, 33), frameAt(TypeData, 64, 32)), nil},
		"data and a long PAD":   {slices.Concat(frameAt(TypeData, 0, 33), frameAt(TypePad, 64, 9000)), nil},
		"data after a bare PAD": {slices.Concat(frameAt(TypePad, 0, 32), frameAt(TypeData, 32, 32)), nil},
		"data after a long PAD": {slices.Concat(frameAt(TypePad, 0, 64), frameAt(TypeData, 64, 32)), ErrLength},
		"a hole":                {slices.Concat(frameAt(TypeData, 0, 32), frameAt(TypeData, 64, 32)), ErrOrder},
		"two sessions":          {slices.Concat(frameAt(TypeData, 0, 32), ofAnotherSession), ErrOrder},
		"a heartbeat with more": {slices.Concat(frameAt(TypeData, 0, 0), frameAt(TypeData, 0, 32)), ErrLength},
		"nothing":               {nil, ErrLength},
		"zeros":                 {make([]byte, 32), ErrLength},
		"not filled":            {frameAt(TypeData, 0, 33)[:33], ErrLength},
		"cut short":             {frameAt(TypeData, 0, 100)[:64], ErrLength},
		"a negative length":     {frameAt(TypeData, 0, -32), ErrLength},
		"the longest length":    {frameAt(TypePad, 0, math.MaxInt32), ErrLength},
		"an odd offset":         {frameAt(TypeData, 8, 32), ErrField},
		"a later version":       {changed(datagram("SM 0x00"), 4, 1), ErrUnknown},
		"name gossip":           {changed(datagram("SM 0x00"), 6, 7), ErrUnknown},
		"a missing tag":         {changed(datagram("SM 0x00"), 0, 44), ErrLength},
		"a negative window":     {Status{Window: -1}.Append(nil), ErrField},
		"no geometry":           {Setup{}.Append(nil), ErrField},
		"before the first term": {Setup{Geometry: small, TermID: -1}.Append(nil), ErrField},
		"a text past the end":   {changed(Error{}.Append(nil), 36, 1), ErrField},
	} {
		if _, err := Check(c.datagram); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestExtent(t *testing.T) {
	g := Geometry{TermLength: 64 << 10, MTU: 128, InitialTermID: -2}
	start, end, ok := Extent(g, slices.Concat(frameAt(TypeData, 32, 33), frameAt(TypePad, 96, 9000)))
	if start != 128<<10+32 || end != start+64+9024 || !ok {
		t.Errorf("got %d to %d, %v", start, end, ok)
	}
	for name, b := range map[string][]byte{
		"over the MTU":      frameAt(TypeData, 0, 129),
		"past a term's end": frameAt(TypePad, 64<<10-32, 64),
	} {
		if _, _, ok := Extent(g, b); ok {
			t.Errorf("a datagram %s fits", name)
		}
	}
}

func TestPositionsGoOnWhereTermIDsWrap(t *testing.T) {
	g := Geometry{TermLength: 1 << 30, MTU: 1408, InitialTermID: math.MaxInt32 - 1}
	const position = 5<<30 + 64
	termID, offset := TermOf(g, position)
	if termID != math.MinInt32+3 || offset != 64 || PositionOf(g, termID, offset) != position {
		t.Errorf("got term %d, offset %d", termID, offset)
	}
	if TermEnd(g, position) != 6<<30 || TermEnd(g, 6<<30) != 7<<30 {
		t.Errorf("the term ends at %d", TermEnd(g, position))
	}
}

func TestFramedLength(t *testing.T) {
	g := Geometry{TermLength: 64 << 10, MTU: 96}
	for length, want := range map[int]int{0: 32, 1: 64, 64: 96, 65: 160, 128: 192, MaxMessage(g): 128 * 96} {
		if got := FramedLength(g, length); got != want {
			t.Errorf("%d bytes take %d, want %d", length, got, want)
		}
	}
}

func TestCodecsAllocateNothing(t *testing.T) {
	data, status := datagram("DATA 0xc0"), datagram("SM 0x00")
	buffer := make([]byte, 0, 128)
	allocations := testing.AllocsPerRun(10, func() {
		_, _ = Check(data)
		_, _ = Check(status)
		Extent(Geometry{TermLength: 64 << 10, MTU: 1408}, data)
		DecodeStatus(status).Append(Frame(data).Header().Append(buffer))
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func FuzzCheck(f *testing.F) {
	for name := range captured {
		f.Add(datagram(name))
	}
	for _, frame := range uncaptured {
		f.Add(frame.Append(nil))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		kind, err := Check(b)
		if err != nil {
			return
		}
		decoded := decode(kind, b)
		if again := decode(kind, decoded.Append(nil)); !reflect.DeepEqual(again, decoded) {
			t.Fatalf("%+v became %+v", decoded, again)
		}
		if kind > TypeData || Frame(b).IsHeartbeat() {
			return
		}
		g := Geometry{TermLength: 64 << 10, MTU: 1408, InitialTermID: Frame(b).TermID()}
		if start, end, ok := Extent(g, b); ok && (end <= start || end > 64<<10) {
			t.Fatalf("it covers %d to %d", start, end)
		}
		for frame := range All(b) {
			if !frame.IsPad() && len(frame.Payload()) > len(frame)-HeaderLength {
				t.Fatalf("a payload reaches past its frame")
			}
		}
	})
}
