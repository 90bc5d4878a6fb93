package layout

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

var usual = catalog.Geometry{TermLength: 64 << 10, MTU: 1408, InitialTermID: 3}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func messagesOf(batches ...batch.Batch) (messages [][]byte) {
	for _, b := range batches {
		for data, rest, ok := b.Body().Next(); ok; data, rest, ok = rest.Next() {
			messages = append(messages, data)
		}
	}
	return messages
}

// holding returns the batches from the one that holds a message on, as one piece.
func holding(batches []batch.Batch, position batch.Position) []byte {
	return slices.Concat(slices.DeleteFunc(slices.Clone(batches), func(b batch.Batch) bool {
		return b.Header().End() <= position
	})...)
}

// unpack reads all that an unpacker makes of some batches and a tail, through a dirty buffer of some size.
func unpack(
	config UnpackerConfig, data []byte, until batch.Position, tail catalog.BytePosition, size int,
) ([]byte, error) {
	u := NewUnpacker(config)
	var run []byte
	for _, feed := range []func(){func() { u.Load(data, until) }, func() { u.PadTo(tail) }} {
		for feed(); ; {
			buffer := bytes.Repeat([]byte{0xee}, size)
			n, err := u.Read(buffer)
			run = append(run, buffer[:n]...)
			if errors.Is(err, io.EOF) {
				return run, nil
			} else if err != nil {
				return run, err
			} else if n == 0 {
				break
			}
		}
	}
	return run, nil
}

func TestAReplayFromAnyFrameHasTheVeryFrames(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := newSentStream(seed, 300)
			batches, p, err := s.pack()
			must(t, err)
			if !slices.EqualFunc(messagesOf(batches...), s.messages, bytes.Equal) {
				t.Fatal("the batches hold other messages")
			}
			if p.Position() != s.at || p.MessagesEnd() != s.ends[len(s.ends)-1] {
				t.Fatalf("the packer is at %d, after messages up to %d", p.Position(), p.MessagesEnd())
			}
			reached := s.from
			for _, b := range batches {
				must(t, Check(s.geometry, b))
				begin, end, _ := Bounds(b)
				if begin != reached || end != s.ends[b.Header().End()-1] {
					t.Fatalf("a batch after %d has the bounds %d and %d", reached, begin, end)
				}
				reached = end
			}
			for try := range 10 {
				from, limit := s.from, Endless
				if f := s.frames[s.random.IntN(len(s.frames))]; try > 0 && f.at <= p.Tail() {
					from = f.at
					if !f.kept {
						from = min(from+catalog.BytePosition(32*s.random.IntN(f.span/32)), p.Tail())
					}
				}
				if try%2 == 1 {
					limit = from + catalog.BytePosition(s.random.IntN(30000))
				}
				checkReplay(t, s, batches, from, limit, p.Tail())
			}
		})
	}
}

func checkReplay(t *testing.T, s *sentStream, batches []batch.Batch, from, limit, tail catalog.BytePosition) {
	t.Helper()
	count := batch.Position(len(s.messages))
	place, err := Find(s.geometry, holding(batches, 0), catalog.Mark{Byte: s.from}, count, from)
	must(t, err)
	before, _ := slices.BinarySearch(s.ends, from+1)
	want := Place{Mark: catalog.Mark{Position: batch.Position(before), Byte: s.from}, OnFrame: true}
	if before > 0 {
		want.Mark.Byte = s.ends[before-1]
	}
	if place != want {
		t.Fatalf("%d is at %+v, not %+v", from, place, want)
	}
	config := UnpackerConfig{Geometry: s.geometry, Session: -5, Stream: -9, From: from, Mark: place.Mark, Limit: limit}
	size := int(s.geometry.MTU) + s.random.IntN(5000)
	got, err := unpack(config, holding(batches, place.Mark.Position), count, tail, size)
	must(t, err)
	if !bytes.Equal(got, s.replayed(from, limit, tail, -5, -9)) {
		t.Fatalf("the replay from %d to %d has other frames", from, limit)
	}
}

func TestNoReplayBeginsInsideAFrame(t *testing.T) {
	s := newSentStream(3, 200)
	batches, _, err := s.pack()
	must(t, err)
	all, count, tried := holding(batches, 0), batch.Position(len(s.messages)), 0
	for _, f := range s.frames {
		if !f.kept || f.span == 32 {
			continue
		}
		tried++
		inside := f.at + catalog.BytePosition(f.span) - 32
		place, err := Find(s.geometry, all, catalog.Mark{Byte: s.from}, count, inside)
		if err != nil || place.OnFrame {
			t.Fatalf("%d is at %+v, %v", inside, place, err)
		}
		config := UnpackerConfig{Geometry: s.geometry, From: inside, Mark: place.Mark, Limit: Endless}
		run, err := unpack(config, holding(batches, place.Mark.Position), count, 0, 8192)
		if err == nil || len(run) > 0 {
			t.Fatalf("a replay from %d gave %d bytes, %v", inside, len(run), err)
		}
	}
	if tried == 0 {
		t.Fatal("the stream has no frame to be inside of")
	}
}

func TestSlicesOfBatchesReplayAsTheBatchesDo(t *testing.T) {
	for seed := range uint64(20) {
		s := newSentStream(seed, 200)
		batches, p, err := s.pack()
		must(t, err)
		var parts []batch.Batch
		for _, b := range batches {
			for h, from := b.Header(), b.Header().First; from < h.End(); {
				until := min(from+1+batch.Position(s.random.IntN(9)), h.End())
				part, err := Slice(nil, s.geometry, b, from, until)
				must(t, err)
				_, _, err = batch.Next(part)
				must(t, errors.Join(err, Check(s.geometry, part)))
				got := part.Header()
				if got.First != from || got.End() != until || got.Sequence != batch.Sequence(from-h.First) {
					t.Fatalf("seed %d: the slice from %d to %d has the header %+v", seed, from, until, got)
				}
				parts, from = append(parts, part), until
			}
		}
		checkReplay(t, s, parts, s.from, Endless, p.Tail())
	}
}

func TestMessagesThatATruncationDroppedAreNotReplayed(t *testing.T) {
	s := newSentStream(8, 100)
	batches, _, err := s.pack()
	must(t, err)
	for until := range batch.Position(len(s.messages)) {
		config := UnpackerConfig{Geometry: s.geometry, From: s.from, Mark: catalog.Mark{Byte: s.from}, Limit: Endless}
		got, err := unpack(config, holding(batches, 0), until+1, 0, 8192)
		if must(t, err); !bytes.Equal(got, s.replayed(s.from, s.ends[until], 0, 0, 0)) {
			t.Fatalf("the replay of %d messages has other frames", until+1)
		}
	}
}

func TestPlainBatchesAreLaidOutAsAStockPublisherWould(t *testing.T) {
	s := newSentStream(1, 0)
	s.geometry, s.from, s.at, s.frames = usual, 0, 0, nil
	var batches []batch.Batch
	var builder batch.Builder
	var appended []byte
	var at catalog.BytePosition
	for i := range 400 {
		s.send(s.fragmentsOf([]int{0, 100, 1376, 1377, 8192}[s.random.IntN(5)]), true, true)
		builder.Add(s.messages[i])
		appended, at = AppendFrames(appended, usual, at, s.messages[i])
		if i%7 == 0 {
			b := builder.Finish(0, 0)
			b.Stamp(batch.Header{First: batch.Position(i + 1 - builder.Count())})
			batches = append(batches, b)
			builder.Reset(nil)
		}
	}
	var sent []byte
	for i := range s.frames {
		f := &s.frames[i]
		f.flags, f.kind, f.reserved = f.flags&0xc0, f.kind&1, 0
		sent = s.encode(sent, *f, 0, 0)
	}
	if !bytes.Equal(appended, sent) || at != s.at {
		t.Error("AppendFrames made other frames")
	}
	for i := 0; i < len(s.frames); i += 29 {
		checkReplay(t, s, batches, s.frames[i].at, Endless, 0)
	}
}

func packerOf(limit int, emit func(batch.Batch)) *Packer {
	return NewPacker(PackerConfig{
		Geometry: usual, BatchSize: 256 << 10, MaxMessageSize: limit, Buffer: func() []byte { return nil }, Emit: emit,
	})
}

func TestBadFramesAreRefusedAfterTheGoodOnes(t *testing.T) {
	good, at := AppendFrames(nil, usual, 0, []byte("first"))
	good, at = AppendFrames(good, usual, at, []byte("second"))
	for what, c := range map[string]struct {
		length int
		spoil  func(frame []byte) []byte
		want   fault.Code
	}{
		"cut header":    {9, func(f []byte) []byte { return f[:31] }, fault.Invalid},
		"cut payload":   {9, func(f []byte) []byte { return f[:41] }, fault.Invalid},
		"heartbeat":     {0, func(f []byte) []byte { f[0] = 0; return f }, fault.Invalid},
		"negative":      {9, func(f []byte) []byte { f[3] = 0x80; return f }, fault.Invalid},
		"version":       {9, func(f []byte) []byte { f[4] = 1; return f }, fault.Invalid},
		"offset":        {9, func(f []byte) []byte { f[9]++; return f }, fault.Invalid},
		"term":          {9, func(f []byte) []byte { f[20]++; return f }, fault.Invalid},
		"over the MTU":  {1400, func(f []byte) []byte { f[0]++; return f }, fault.Invalid},
		"long padding":  {0, func(f []byte) []byte { f[2], f[6] = 1, 0; return f }, fault.Invalid},
		"long message":  {2001, func(f []byte) []byte { return f }, fault.TooLarge},
		"empty forever": {0, endlessFragments, fault.TooLarge},
	} {
		var got [][]byte
		p := packerOf(2000, func(b batch.Batch) { got = messagesOf(b) })
		bad, _ := AppendFrames(nil, usual, at, make([]byte, c.length))
		err := p.Pack(slices.Concat(good, c.spoil(bad)))
		p.Seal()
		if !errors.Is(err, c.want) || len(got) != 2 || p.Tail() != at {
			t.Errorf("%s: %v, after %q and up to %d", what, err, got, p.Tail())
		}
	}
}

func endlessFragments(first []byte) (run []byte) {
	for first[5] = 0x80; len(run) < 32*100; first[5] = 0 {
		run = append(run, first...)
		le.PutUint32(first[8:], le.Uint32(first[8:])+32)
	}
	return run
}

func TestTheLargestTrailerIsWithinItsBound(t *testing.T) {
	const limit = 4096
	s := newSentStream(1, 0)
	s.geometry, s.from, s.at, s.frames = usual, 0, 0, nil
	s.pad(32000)
	s.send(slices.Repeat([]int{1}, maxFragments(limit)), true, true)
	batches, _, err := s.pack()
	must(t, err)
	if size := len(batches[0].Trailer()) + batch.TrailerOverhead; size > MaxTrailerSize(limit) {
		t.Errorf("the trailer has %d bytes, over %d", size, MaxTrailerSize(limit))
	}
}

// golden has a plain message, one after padding, one with a reserved value, and one in odd fragments.
func golden(t testing.TB) batch.Batch {
	s := &sentStream{geometry: usual}
	s.put(sentFrame{span: 64, kind: 1, flags: 0xc0, payload: []byte("a")})
	s.pad(96)
	s.put(sentFrame{span: 64, kind: 1, flags: 0xc0, payload: []byte("b")})
	s.put(sentFrame{span: 32, kind: 1, flags: 0xc0, reserved: 7})
	s.put(sentFrame{span: 64, kind: 1, flags: 0x80, payload: []byte("c")})
	s.put(sentFrame{span: 64, kind: 1, flags: 0x40, payload: []byte("d"), reserved: 9})
	var packed batch.Batch
	p := packerOf(100, func(b batch.Batch) { packed = b })
	for _, f := range s.frames {
		must(t, p.Pack(s.encode(nil, f, 0, 0)))
	}
	p.Seal()
	return packed
}

func TestGoldenTrailer(t *testing.T) {
	const want = "0000000000000000" + "8001000000000000" + "0903" + "020700000000000000" +
		"0402" + "0100008001000000000000000000" + "0100004001000900000000000000"
	if got := hex.EncodeToString(golden(t).Trailer()); got != want {
		t.Errorf("the trailer is now %s", got)
	}
}

func withTrailer(messages [][]byte, trailer []byte) batch.Batch {
	var builder batch.Builder
	for _, data := range messages {
		builder.Add(data)
	}
	return builder.FinishWithTrailer(0, 0, trailer)
}

func TestATrailerThatDoesNotAddUpIsRefused(t *testing.T) {
	b := golden(t)
	for cut := range len(b.Trailer()) {
		if Check(usual, withTrailer(messagesOf(b), b.Trailer()[:cut])) == nil {
			t.Errorf("a trailer cut to %d bytes passes", cut)
		}
	}
	for what, c := range map[string]struct {
		offset int
		value  byte
	}{
		"unaligned": {0, 1}, "negative": {7, 0x80}, "other end": {8, 0xa0}, "no parts": {16, 8}, "other gap": {17, 4},
		"both parts": {18, 6}, "no frames": {28, 0}, "other length": {29, 2},
		"no beginning": {32, 0}, "padding": {33, 0},
	} {
		trailer := slices.Clone(b.Trailer())
		trailer[c.offset] = c.value
		if Check(usual, withTrailer(messagesOf(b), trailer)) == nil {
			t.Errorf("%s passes", what)
		}
	}
	surplus := append(slices.Clone(b.Trailer()), partGap, 1)
	acrossTerms := le.AppendUint64(le.AppendUint64(nil, 64<<10-32), 64<<10+32)
	if Check(usual, withTrailer(messagesOf(b), surplus)) == nil ||
		Check(usual, withTrailer([][]byte{{1}}, acrossTerms)) == nil {
		t.Error("a note for no message, or a frame across two terms, passes")
	}
}

// Whatever Check lets in must unpack, and pack again into the same messages at the same positions.
func FuzzTrailer(f *testing.F) {
	f.Add([]byte(golden(f).Body()), golden(f).Trailer())
	f.Fuzz(func(t *testing.T, body, trailer []byte) {
		var messages [][]byte
		for data, rest, ok := batch.Body(body).Next(); ok; data, rest, ok = rest.Next() {
			messages = append(messages, data)
		}
		if len(messages) == 0 {
			return
		}
		b, count := withTrailer(messages, trailer), batch.Position(len(messages))
		begin, end, _ := Bounds(b)
		_, _ = Find(usual, b, catalog.Mark{Byte: begin}, count, begin+64)
		_, _ = Slice(nil, usual, b, count/2, count)
		config := UnpackerConfig{Geometry: usual, From: begin, Mark: catalog.Mark{Byte: begin}, Limit: begin + 1<<20}
		run, err := unpack(config, b, count, 0, 2048)
		if Check(usual, b) != nil || end > config.Limit {
			return
		}
		must(t, err)
		var again []batch.Batch
		p := NewPacker(PackerConfig{
			Geometry: usual, From: begin, BatchSize: 1 << 20, MaxMessageSize: MaxMessageSize,
			Buffer: func() []byte { return nil }, Emit: func(b batch.Batch) { again = append(again, b) },
		})
		must(t, p.Pack(run))
		p.Seal()
		if p.MessagesEnd() != end || !slices.EqualFunc(messagesOf(again...), messages, bytes.Equal) {
			t.Errorf("packed again, the messages end at %d, not %d, or differ", p.MessagesEnd(), end)
		}
	})
}
