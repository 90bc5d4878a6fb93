package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func frame(t FrameType, payload []byte) []byte {
	encoded := binary.LittleEndian.AppendUint32(nil, uint32(len(payload)))
	return append(append(encoded, byte(t), 1, 0, 0), payload...)
}

// trickle hands out data in pieces of random sizes.
type trickle struct {
	data    []byte
	random  *rand.Rand
	longest int
}

func (s *trickle) Read(p []byte) (int, error) {
	if len(p) == 0 {
		panic("a read into no room would spin")
	}
	if len(s.data) == 0 {
		return 0, io.EOF
	}
	n := copy(p, s.data[:min(len(s.data), 1+s.random.IntN(s.longest))])
	s.data = s.data[n:]
	return n, nil
}

func readerOf(data []byte, seed uint64, longest int) *reader {
	r := new(reader)
	r.init(&trickle{data, rand.New(rand.NewPCG(seed, 0)), longest}, nil)
	return r
}

func TestPayloadsStayValidWhileFramesAreBuffered(t *testing.T) {
	content := noise(3 << 20)
	sizes := []int{1, 200, firstBuffer, 100 << 10, fullBuffer, len(content)}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 1))
		var stream []byte
		var want [][]byte
		for i := range 40 {
			size := random.IntN(sizes[random.IntN(len(sizes))])
			if i%10 == 9 {
				size = fullBuffer - random.IntN(3*headerSize)
			}
			want = append(want, content[len(content)-size:])
			stream = append(stream, frame(1, want[i])...)
		}
		r := readerOf(stream, seed, 1<<(10+seed))
		r.limit.Store(int64(len(content)))
		for len(want) > 0 {
			var held [][]byte
			for more := true; more; more = r.buffered() {
				_, payload, err := r.next()
				must(t, err)
				held = append(held, payload)
			}
			for _, payload := range held {
				if !bytes.Equal(payload, want[0]) {
					t.Fatalf("seed %d: the payload %d from the end differs", seed, len(want))
				}
				want = want[1:]
			}
		}
		if _, _, err := r.next(); !errors.Is(err, io.EOF) || len(r.buffer) > fullBuffer {
			t.Fatalf("seed %d: ended with %v and a buffer of %d bytes", seed, err, len(r.buffer))
		}
	}
}

func TestBadHeadersCostNoMemory(t *testing.T) {
	for input, want := range map[string]error{
		"\x01\x00\x10\x00\x01\x01\x00\x00":    fault.TooLarge,
		"\xff\xff\xff\xff\x01\x01\x00\x00":    fault.TooLarge,
		"\x00\x00\x10\x00\x01\x01\x00\x00abc": io.ErrUnexpectedEOF,
		"\x00\x00\x00\x00\x01\x02\x00\x00":    fault.NewerFormat,
		"\x00\x00\x00\x00\x00\x00\x00\x00":    fault.Invalid,
		"GET / HTTP/1.1\r\n":                  fault.Invalid,
		"\x00\x00":                            io.ErrUnexpectedEOF,
	} {
		r := readerOf([]byte(input), 0, 100)
		if _, _, err := r.next(); !errors.Is(err, want) || len(r.buffer) != firstBuffer {
			t.Errorf("%q: got %v and a buffer of %d bytes, want %v", input, err, len(r.buffer), want)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(append(frame(1, []byte("abc")), frame(2, nil)...), uint16(2))
	f.Add(frame(3, noise(9000))[:8000], uint16(5000))
	f.Add([]byte("\xff\xff\xff\xff\x01\x01\x00\x00"), uint16(0))
	f.Fuzz(func(t *testing.T, data []byte, longest uint16) {
		r := readerOf(data, 0, 1+int(longest))
		for rest := data; ; {
			kind, payload, err := r.next()
			if len(r.buffer) > max(firstBuffer, 4*len(data)) {
				t.Fatalf("%d bytes of input grew the buffer to %d", len(data), len(r.buffer))
			}
			if err != nil {
				if errors.Is(err, io.EOF) != (len(rest) == 0) {
					t.Fatalf("%v with %d bytes left", err, len(rest))
				}
				return
			}
			var matches bool
			if rest, matches = bytes.CutPrefix(rest, frame(kind, payload)); !matches {
				t.Fatal("a frame is not what the input holds")
			}
		}
	})
}

func TestARestingReaderKeepsNoLargeBuffer(t *testing.T) {
	payload := bytes.Repeat([]byte("order"), 20_000)
	var input bytes.Buffer
	var r reader
	r.init(&input, nil)
	for range 3 {
		input.Write(frame(1, payload))
		if _, got, err := r.next(); err != nil || !bytes.Equal(got, payload) {
			t.Fatalf("got %d bytes and %v", len(got), err)
		}
		if r.rest(); len(r.buffer) != firstBuffer {
			t.Fatalf("it waits with a buffer of %d bytes", len(r.buffer))
		}
	}
}
