package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

// stall posts until the socket is full.
func stall(t *testing.T, c *Conn) (frames int) {
	t.Helper()
	for filler := make([]byte, 256<<10); c.Backlog() < 12<<20; frames++ {
		must(t, c.Post(0, filler))
	}
	return frames
}

func TestGoldenFrames(t *testing.T) {
	near, far := pair(t, "tcp")
	must(t, near.Post(7, []byte("ab"), nil, []byte("c")))
	must(t, near.Send(255))
	must(t, near.SendFile(1, []byte("h"), fileWith(t, []byte("0123")), 1, 2))
	must(t, near.Close())
	got, err := io.ReadAll(far.Raw())
	must(t, err)
	want := "\x03\x00\x00\x00\x07\x01\x00\x00abc" +
		"\x00\x00\x00\x00\xff\x01\x00\x00" +
		"\x03\x00\x00\x00\x01\x01\x00\x00h12"
	if string(got) != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestWritersKeepTheirOrderBehindAStalledPeer(t *testing.T) {
	const writers, frames = 3, 120
	content := noise(300 << 10)
	body := func(i int) []byte { return content[i : i+i*i*i%(len(content)-frames)] }
	onEveryNetwork(t, func(t *testing.T, network string) {
		near, far := pair(t, network)
		fillers := stall(t, near)
		var group sync.WaitGroup
		defer group.Wait()
		defer func() { _ = near.Close() }()
		for writer := 1; writer <= writers; writer++ {
			file := fileWith(t, content)
			group.Go(func() {
				for i := range frames {
					number := binary.LittleEndian.AppendUint32(nil, uint32(i))
					var err error
					switch (i + writer) % 4 {
					case 0:
						err = near.Send(FrameType(writer), number, body(i))
					case 1:
						err = near.SendFile(FrameType(writer), number, file, int64(i), int64(len(body(i))))
					default:
						err = near.Post(FrameType(writer), number, body(i))
					}
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		eventually(t, "a sender is blocked", func() bool {
			near.out.mu.Lock()
			defer near.out.mu.Unlock()
			return near.out.senderWaits()
		})
		must(t, near.Post(0)) // nobody reads yet, so this would hang if it waited for the sender

		var next [writers + 1]int
		for range fillers + 1 + writers*frames {
			writer, payload, err := far.Read()
			must(t, err)
			if i := next[writer]; writer != 0 &&
				(binary.LittleEndian.Uint32(payload) != uint32(i) || !bytes.Equal(payload[4:], body(i))) {
				t.Fatalf("frame %d of writer %d is wrong", i, writer)
			}
			next[writer]++
		}
		group.Wait()
		eventually(t, "the backlog is empty", func() bool { return near.Backlog() == 0 })
	})
}

func TestPostTakesManyParts(t *testing.T) {
	onEveryNetwork(t, testPostTakesManyParts)
}

func testPostTakesManyParts(t *testing.T, network string) {
	near, far := pair(t, network)
	want := noise(3 * inlineParts)
	var parts [][]byte
	for i := range want {
		parts = append(parts, want[i:i+1])
	}
	must(t, near.Post(1, parts...))
	if _, got, err := far.Read(); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %x, %v", got, err)
	}
}

func TestPostAndReadDoNotAllocate(t *testing.T) {
	near, far := pair(t, "tcp")
	body := noise(20 << 10)
	exchange := func() {
		var onStack [16]byte
		must(t, near.Post(1, onStack[:], body))
		must(t, near.Send(2, body))
		for range 2 {
			_, _, err := far.Read()
			must(t, err)
		}
	}
	for range 20 {
		exchange()
	}
	if allocations := testing.AllocsPerRun(200, exchange); allocations != 0 {
		t.Fatalf("%v allocations per exchange", allocations)
	}
}

func TestDeadlineLeavesTheStreamIntact(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network string) {
		near, far := pair(t, network)
		whole := frame(9, []byte("payload"))
		for _, piece := range [][]byte{whole[:3], whole[3:10]} {
			_, err := near.stream.Write(piece)
			must(t, err)
			must(t, far.SetReadDeadline(time.Now().Add(5*time.Millisecond)))
			if _, _, err := far.Read(); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("got %v", err)
			}
		}
		_, err := near.stream.Write(whole[10:])
		must(t, err)
		must(t, far.SetReadDeadline(time.Time{}))
		if kind, payload, err := far.Read(); kind != 9 || string(payload) != "payload" {
			t.Fatalf("got %d %q %v", kind, payload, err)
		}
	})
}

func TestCloseUnblocksEverything(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network string) {
		near, _ := pair(t, network)
		stall(t, near)
		results := make(chan error)
		go func() { results <- near.Send(1) }()
		go func() { _, _, err := near.Read(); results <- err }()
		must(t, near.Close())
		for _, err := range []error{<-results, <-results, near.Post(1), near.Send(1)} {
			if !errors.Is(err, net.ErrClosed) {
				t.Errorf("got %v", err)
			}
		}
		if near.Backlog() != 0 {
			t.Errorf("%d bytes are still queued", near.Backlog())
		}
	})
}

func TestAnEndlessBacklogFailsTheConnection(t *testing.T) {
	near, _ := pair(t, "tcp")
	stall(t, near)
	if err := near.Post(1, make([]byte, maxBacklog)); !errors.Is(err, fault.Limit) {
		t.Fatalf("got %v", err)
	}
	if _, _, err := near.Read(); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("got %v", err)
	}
}

func TestAShortFileFailsTheConnection(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network string) {
		near, far := pair(t, network)
		if err := near.SendFile(1, nil, fileWith(t, []byte("abc")), 1, 5); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the sender got %v", err)
		}
		if _, _, err := far.Read(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the reader got %v", err)
		}
	})
}

func TestFinishDeliversTheLastFrameOverUnreadInput(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network string) {
		near, far := pair(t, network)
		stall(t, near)
		must(t, far.Post(2, []byte("why")))
		var group sync.WaitGroup
		group.Go(far.Finish)
		if _, payload, err := near.Read(); string(payload) != "why" {
			t.Errorf("got %q, %v", payload, err)
		}
		if _, _, err := near.Read(); !errors.Is(err, io.EOF) {
			t.Errorf("got %v", err)
		}
		must(t, near.Close())
		group.Wait()
	})
}

func TestFinishGivesUpOnAStalledPeer(t *testing.T) {
	near, _ := pair(t, "tls")
	stall(t, near)
	near.Finish()
	if err := near.Post(1); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("got %v", err)
	}
}

// BenchmarkRoundTrip compares frames with the bare socket below them.
func BenchmarkRoundTrip(b *testing.B) {
	message := noise(100)
	b.Run("bare", func(b *testing.B) {
		near, far := pair(b, "tcp")
		go func() {
			for buffer := make([]byte, len(message)); ; {
				if _, err := io.ReadFull(far.stream, buffer); err != nil {
					return
				}
				_, _ = far.stream.Write(buffer)
			}
		}()
		for b.Loop() {
			_, _ = near.stream.Write(message)
			if _, err := io.ReadFull(near.stream, message); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("frames", func(b *testing.B) {
		near, far := pair(b, "tcp")
		go func() {
			for {
				kind, payload, err := far.Read()
				if err != nil {
					return
				}
				_ = far.Post(kind, payload)
			}
		}()
		for b.Loop() {
			_ = near.Post(1, message)
			if _, _, err := near.Read(); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkStream(b *testing.B) {
	near, far := pair(b, "tcp")
	body := noise(64 << 10)
	go func() {
		for near.Send(1, body) == nil {
		}
	}()
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		if _, _, err := far.Read(); err != nil {
			b.Fatal(err)
		}
	}
}
