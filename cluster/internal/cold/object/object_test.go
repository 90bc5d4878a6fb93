package object

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/zstd"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

const testSpan, testTag = 7, 9

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history is a recording in a store.
type history struct {
	*Store
	memory    *buckettest.Memory
	recording *catalog.Recording
	batches   []batch.Batch
	objects   []catalog.Object
	end       batch.Position
}

func newHistory() *history {
	memory := buckettest.NewMemory()
	recording := &catalog.Recording{ID: 1, Spans: []catalog.Span{{ID: testSpan, Tag: testTag}}}
	return &history{Store: NewStore(memory), memory: memory, recording: recording}
}

func timeOf(first batch.Position) batch.Time { return 1_800_000_000e9 + batch.Time(first)*1000 }

// stamp makes the history's next batch.
func (h *history) stamp(b batch.Batch) batch.Batch {
	header := b.Header()
	header.First, header.Span, header.Tag, header.Time = h.end, h.recording.LastSpan().ID, testTag, timeOf(h.end)
	b.Stamp(header)
	h.end = header.End()
	h.batches = append(h.batches, b)
	return b
}

// generate makes batches of every kind, of about so many bytes in all.
func (h *history) generate(random *rand.Rand, size int) (data []byte) {
	for len(data) < size {
		var builder batch.Builder
		for range 1 + random.IntN(3)*random.IntN(40) {
			builder.Add(fmt.Appendf(nil, "%x", random.Uint64())[:random.IntN(12)])
		}
		producer, sequence := batch.ProducerID(random.IntN(3))<<62, batch.Sequence(random.Uint64()>>random.IntN(64))
		if random.IntN(4) == 0 {
			data = append(data, h.stamp(builder.FinishWithTrailer(producer, sequence, []byte("trailer")))...)
		} else {
			data = append(data, h.stamp(builder.Finish(producer, sequence))...)
		}
	}
	return data
}

func once(data []byte) func() ([]byte, error) {
	return func() (all []byte, err error) {
		if all, data = data, nil; all == nil {
			return nil, io.EOF
		}
		return all, nil
	}
}

func (h *history) upload(t testing.TB, data []byte) catalog.Object {
	t.Helper()
	o := catalog.Object{Cluster: "c", Recording: 1, First: batch.Batch(data).Header().First, End: h.end}
	o.Nonce = uint64(len(h.objects))
	o, err := h.Write(t.Context(), o, once(data))
	must(t, err)
	h.objects = append(h.objects, o)
	return o
}

func historyOf(t testing.TB, sizes ...int) *history {
	h, random := newHistory(), rand.New(rand.NewPCG(1, 2))
	for _, size := range sizes {
		h.upload(t, h.generate(random, size))
	}
	return h
}

func (h *history) find(position batch.Position) (catalog.Object, bool) {
	for _, o := range slices.Backward(h.objects) {
		if o.First <= position && position < o.End {
			return o, true
		}
	}
	return catalog.Object{}, false
}

// between returns the batches that hold a range.
func (h *history) between(from, until batch.Position) (data []byte) {
	for _, b := range h.batches {
		if end, owned := h.recording.Owns(b.Header()); owned && end > from && b.Header().First < until {
			data = append(data, b...)
		}
	}
	return data
}

// read returns what a reader gives up to a position, and how far it came.
func (h *history) read(t testing.TB, from, until batch.Position) (data []byte, reached batch.Position, err error) {
	reader := h.NewReader(h.find, from)
	defer reader.Close()
	for reached = from; reached < until; {
		chunk, err := reader.Next(t.Context(), h.recording, until)
		if err != nil {
			return data, reached, err
		}
		if span, _ := h.recording.SpanAt(reached); chunk.From != reached || chunk.End <= reached || chunk.Span != span.ID {
			t.Fatalf("at %d came a chunk from %d to %d of span %d", reached, chunk.From, chunk.End, chunk.Span)
		}
		data, reached = append(data, chunk.Data...), chunk.End
	}
	return data, reached, nil
}

func (h *history) expectRange(t testing.TB, from, until batch.Position) {
	t.Helper()
	if got, _, err := h.read(t, from, until); err != nil || !bytes.Equal(got, h.between(from, until)) {
		t.Fatalf("from %d to %d came %d bytes of %d, %v", from, until, len(got), len(h.between(from, until)), err)
	}
}

func TestAnyRangeComesBackByteForByte(t *testing.T) {
	h := historyOf(t, 1, 3*frameBytes, 100, 2*frameBytes)
	var large batch.Builder
	large.Add(buckettest.Noise(5 * frameBytes))
	h.upload(t, slices.Concat(h.stamp(large.Finish(1, 1)), h.generate(rand.New(rand.NewPCG(3, 4)), 500)))

	for _, o := range h.objects {
		var got []byte
		must(t, h.scan(t.Context(), o, func(_ entry, batches []byte) { got = append(got, batches...) }))
		if !bytes.Equal(got, h.between(o.First, o.End)) || o.Bytes != int64(len(got)) || o.Oldest != timeOf(o.First) {
			t.Errorf("%+v is not what was written", o)
		}
		must(t, h.Verify(t.Context(), o))
	}
	h.expectRange(t, 0, h.end)
	random := rand.New(rand.NewPCG(5, 6))
	for range 20 {
		from := batch.Position(random.Uint64N(uint64(h.end)))
		h.expectRange(t, from, from+1+batch.Position(random.Uint64N(uint64(h.end-from))))
	}
}

func TestAReaderGoesOnInsideABatchAfterItsLimit(t *testing.T) {
	h := historyOf(t, 3000, 3000)
	reader := h.NewReader(h.find, 0)
	defer reader.Close()
	for position := range h.end {
		chunk, err := reader.Next(t.Context(), h.recording, position+1)
		if err != nil || chunk.End != position+1 || !bytes.Equal(chunk.Data, h.between(position, position+1)) {
			t.Fatalf("at %d: %+v, %v", position, chunk, err)
		}
	}
	if requests := h.memory.Count(buckettest.Get); requests != 2 {
		t.Errorf("two objects took %d requests", requests)
	}
}

func TestASeekTakesAtMostThreeRequests(t *testing.T) {
	h := historyOf(t, 100, 4*frameBytes, 100, 100, 100)
	for i := 0; i < len(h.batches); i += 1 + (len(h.batches)-i)/4 {
		want := h.batches[i].Header()
		o, _ := h.find(want.First)
		h.Store = NewStore(h.memory)
		before := h.memory.Count(buckettest.Get)
		position, err := h.FindTime(t.Context(), o, want.Time-1)
		must(t, err)
		h.expectRange(t, want.First, want.First+1)
		if requests := h.memory.Count(buckettest.Get) - before; position != want.First || requests > 3 {
			t.Errorf("the time of %d led to %d in %d requests", want.First, position, requests)
		}
		if b, err := h.BatchAt(t.Context(), o, want.End()-1); err != nil || !bytes.Equal(b, h.batches[i]) {
			t.Errorf("the batch at %d is another, %v", want.End()-1, err)
		}
	}
}

func TestASearchOnOneMemberAndAReadOnAnotherShareTheIndex(t *testing.T) {
	h := historyOf(t, 4*frameBytes)
	o, want := h.objects[0], h.batches[len(h.batches)/2].Header()
	for what, test := range map[string]struct {
		pass     func(index []byte) []byte
		requests int
	}{
		"intact":  {func(index []byte) []byte { return index }, 3},
		"damaged": {func(index []byte) []byte { return append(index[1:], 0) }, 4},
		"unknown": {func([]byte) []byte { return nil }, 4},
	} {
		leader := NewStore(h.memory)
		h.Store = NewStore(h.memory)
		h.Neighbour = func(_ context.Context, o catalog.Object) []byte { return test.pass(leader.KnownIndex(o)) }
		before := h.memory.Count(buckettest.Get)
		position, err := leader.FindTime(t.Context(), o, want.Time)
		must(t, err)
		h.expectRange(t, position, position+1)
		if requests := h.memory.Count(buckettest.Get) - before; position != want.First || requests != test.requests {
			t.Errorf("with an index that is %s, the time of %d led to %d in %d requests",
				what, want.First, position, requests)
		}
	}
}

func TestAReaderLeavesAnObjectWhereItsHistoryWasCut(t *testing.T) {
	for _, back := range []batch.Position{1, 2, 500} {
		h := historyOf(t, frameBytes/4)
		h.end -= back
		h.recording.Spans = append(h.recording.Spans, catalog.Span{ID: testSpan + 1, Tag: testTag, First: h.end})
		cutAt := h.end
		h.upload(t, h.generate(rand.New(rand.NewPCG(7, 8)), frameBytes))
		h.expectRange(t, 0, h.end)
		h.expectRange(t, cutAt, h.end)
	}
}

func expectDamage(t *testing.T, err error, at batch.Position) {
	t.Helper()
	if found, _ := errors.AsType[*fault.Error](err); found == nil || found.Code != fault.Damaged || *found.Position != at {
		t.Fatalf("got %v, not damage at %d", err, at)
	}
}

func TestEveryFlippedByteIsFound(t *testing.T) {
	h := historyOf(t, 600)
	o := h.objects[0]
	for offset := range o.Size {
		h.memory.Damage(o.Key(), offset)
		expectDamage(t, h.Verify(t.Context(), o), 0)
		if _, _, err := h.read(t, 0, h.end); offset < o.IndexAt {
			expectDamage(t, err, 0)
		}
		h.memory.Damage(o.Key(), offset)
	}
}

func TestABadObjectIsAnErrorAtTheFirstPositionThatCannotBeRead(t *testing.T) {
	stored := func(h *history, o catalog.Object) []byte {
		data, err := bucket.ReadAll(t.Context(), h.memory, o.Key(), o.Size)
		must(t, err)
		return data
	}
	for name, harm := range map[string]func(h *history, o catalog.Object) error{
		"missing": func(h *history, o catalog.Object) error { return h.memory.Delete(t.Context(), o.Key()) },
		"short": func(h *history, o catalog.Object) error {
			return h.memory.Put(t.Context(), o.Key(), bytes.NewReader(stored(h, o)[:o.IndexAt-1]))
		},
		"another": func(h *history, o catalog.Object) error {
			return h.memory.Put(t.Context(), o.Key(), bytes.NewReader(stored(h, h.objects[2])))
		},
		"of another history": func(h *history, o catalog.Object) error {
			h.recording.Spans = append(h.recording.Spans, catalog.Span{ID: testSpan + 1, Tag: testTag, First: o.First})
			return nil
		},
		"without a row": func(h *history, _ catalog.Object) error {
			h.objects = slices.Delete(h.objects, 1, 2)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := historyOf(t, 100, 2*frameBytes, 2*frameBytes)
			o := h.objects[1]
			must(t, harm(h, o))
			got, reached, err := h.read(t, 0, h.end)
			expectDamage(t, err, reached)
			if reached < o.First || reached >= o.End || !bytes.Equal(got, h.between(0, reached)) {
				t.Errorf("the reader came to %d, and the object is from %d to %d", reached, o.First, o.End)
			}
		})
	}
}

func TestACutDownloadGoesOnAndAnOutageIsNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := historyOf(t, 2*frameBytes, 100)
		h.memory.SetFault(func(buckettest.Op, string) error {
			if h.memory.Count(buckettest.Get)%4 != 0 {
				return buckettest.ErrCut
			}
			return nil
		})
		h.expectRange(t, 1, h.end)

		h.memory.SetFault(func(buckettest.Op, string) error { return io.ErrUnexpectedEOF })
		reader := h.NewReader(h.find, 0)
		defer reader.Close()
		if _, err := reader.Next(t.Context(), h.recording, h.end); !errors.Is(err, fault.Unavailable) {
			t.Errorf("an outage gives %v", err)
		}
		answer := make(chan error)
		h.memory.SetFault(func(buckettest.Op, string) error { return <-answer })
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := reader.Next(ended, h.recording, h.end); !errors.Is(err, context.Canceled) {
			t.Errorf("an ended context gives %v", err)
		}
		close(answer)
		if chunk, err := reader.Next(t.Context(), h.recording, h.end); err != nil || chunk.From != 0 {
			t.Errorf("afterwards comes a chunk from %d, %v", chunk.From, err)
		}
	})
}

func TestReadingAheadIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := historyOf(t, slices.Repeat([]int{100}, 20)...)
		reader := h.NewReader(h.find, 0)
		defer reader.Close()
		for _, want := range []int{1, 2 + aheadFrames} {
			_, err := reader.Next(t.Context(), h.recording, h.end)
			must(t, err)
			synctest.Wait()
			if got := h.memory.Count(buckettest.Get); got != want {
				t.Errorf("%d objects were asked for, not %d", got, want)
			}
		}
	})
}

func TestWriteRefusesWhatIsNotTheWholeRange(t *testing.T) {
	h := newHistory()
	whole := h.generate(rand.New(rand.NewPCG(1, 2)), 5000)
	flipped := slices.Clone(whole)
	flipped[len(flipped)-1]++
	first, last := len(h.batches[0]), len(h.batches[len(h.batches)-1])
	for name, data := range map[string][]byte{
		"nothing": nil, "a late start": whole[first:], "an early end": whole[:len(whole)-last], "damage": flipped,
		"a gap": slices.Concat(h.batches[0], whole[first+len(h.batches[1]):]), "a repeat": slices.Concat(h.batches[0], whole),
	} {
		_, err := h.Write(t.Context(), catalog.Object{Cluster: "c", End: h.end}, once(data))
		if !errors.Is(err, fault.Damaged) || len(h.memory.Keys()) > 0 {
			t.Errorf("%s gives %v, and leaves %q", name, err, h.memory.Keys())
		}
	}
}

// orders returns a batch for each few lines, as three producers would send them at uneven times.
func orders(lines []string, perBatch int) (data []byte, payload int) {
	random := rand.New(rand.NewPCG(1, 2))
	var header batch.Header
	var sequences [3]batch.Sequence
	for some := range slices.Chunk(lines, perBatch) {
		var builder batch.Builder
		for _, line := range some {
			builder.Add([]byte(line))
			payload += len(line)
		}
		producer := random.IntN(len(sequences))
		header.Producer, header.Sequence = batch.ProducerID(1<<63|0x1234567*uint64(producer+1)), sequences[producer]
		header.Span, header.Tag = testSpan, testTag
		header.Time += batch.Time(random.ExpFloat64() * 5e6)
		b := builder.Finish(0, 0)
		b.Stamp(header)
		header.First += batch.Position(len(some))
		sequences[producer] += batch.Sequence(len(some))
		data = append(data, b...)
	}
	return data, payload
}

func TestHeadersCostAFewBytesEach(t *testing.T) {
	const count = 20_000
	data, _ := orders(slices.Repeat([]string{strings.Repeat("x", 80)}, count), 1)
	h := newHistory()
	h.end = count
	if o := h.upload(t, data); o.Size > 5*count {
		t.Errorf("%d headers take %d bytes", count, o.Size)
	}
}

func TestAnObjectIsAZstdStream(t *testing.T) {
	h := historyOf(t, 2*frameBytes)
	data, err := bucket.ReadAll(t.Context(), h.memory, h.objects[0].Key(), 1<<30)
	must(t, err)
	plain, err := zstd.NewReader(nil)
	must(t, err)
	defer plain.Close()
	out, err := plain.DecodeAll(data, nil)
	if err != nil || !bytes.HasSuffix(out, h.batches[len(h.batches)-1][batch.HeaderSize:]) {
		t.Errorf("zstd gives %d bytes, %v", len(out), err)
	}
}

func FuzzFrame(f *testing.F) {
	framer := newFramer()
	for _, b := range historyOf(f, 400).batches {
		framer.add(b)
	}
	packed, bodies, count := framer.headers.appendTo(nil), slices.Clone(framer.bodies), framer.headers.count
	f.Add(framer.finish(nil, 0, 0), packed, bodies, uint8(count))
	f.Fuzz(func(t *testing.T, frame, packed, bodies []byte, count uint8) {
		if len(frame) >= frontSize {
			if found, err := readFront(frame); err == nil && found.size() <= int64(len(frame)) && found.bytes <= frameBytes {
				_, _ = new(unframer).decode(nil, frame[:found.size()], found)
			}
		}
		_, _ = decodeIndex(frame, catalog.Object{IndexAt: 1 << 20, Checksum: crc32.Checksum(frame, castagnoli)})

		data := append(make([]byte, int(count)*batch.HeaderSize), bodies...)
		_, err := interleave(data, packed, int(count))
		for err == nil && len(data) > 0 {
			size := batch.Batch(data).Header().Size
			if size > len(data) {
				t.Fatalf("a batch of %d bytes is in %d", size, len(data))
			}
			data = data[size:]
		}
	})
}
