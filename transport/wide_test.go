package transport

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

// flooded returns a connection on which count frames with the payload wait.
func flooded(payload []byte, count int) *Conn {
	c := new(Conn)
	c.in.init(bytes.NewReader(bytes.Repeat(frame(1, payload), count)), nil)
	c.SetBudget(func(int64) error { return nil })
	return c
}

// largestGroup reads count frames, and returns the most that were buffered together.
func largestGroup(t *testing.T, c *Conn, count int) (largest int) {
	for group := 1; count > 0; count, group = count-1, group+1 {
		_, _, err := c.Read()
		must(t, err)
		largest = max(largest, group)
		if !c.Buffered() {
			group = 0
		}
	}
	return largest
}

func TestOnlySoManyReadersAreWideAtATime(t *testing.T) {
	payload, shared := noise(250<<10), NewWideBuffers(1)
	first, second := flooded(payload, 40), flooded(payload, 40)
	defer first.Widen(shared)()
	secondDone := second.Widen(shared)
	if group := largestGroup(t, first, 20); group < 4 {
		t.Errorf("a wide reader got at most %d frames at once", group)
	}
	if largestGroup(t, second, 20); len(second.in.buffer) != fullBuffer {
		t.Errorf("one reader too many has a buffer of %d bytes", len(second.in.buffer))
	}

	largestGroup(t, first, 20)
	if _, _, err := first.Read(); err == nil || len(first.in.buffer) != firstBuffer {
		t.Errorf("a reader that has caught up waits with %d bytes, and got %v", len(first.in.buffer), err)
	}
	if group := largestGroup(t, second, 10); group < 4 {
		t.Errorf("the next reader got at most %d frames at once", group)
	}
	if secondDone(); len(shared) != 0 {
		t.Error("a reader that is done keeps its wide buffer")
	}
}

func TestAWideReaderTakesFramesOfAnySize(t *testing.T) {
	content := noise(5 << 20)
	sizes := []int{200, 100 << 10, fullBuffer, fullBuffer, wideBuffer, len(content)}
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 2))
		var stream []byte
		var want [][]byte
		for i := range 40 {
			size := random.IntN(sizes[random.IntN(len(sizes))])
			if i%10 == 9 {
				size = wideBuffer - random.IntN(3*headerSize)
			}
			want = append(want, content[len(content)-size:])
			stream = append(stream, frame(1, want[i])...)
		}
		c := new(Conn)
		c.in.init(&trickle{stream, random, 1 << (18 + seed)}, nil)
		c.SetLimit(len(content))
		if seed%2 == 1 {
			c.SetBudget(func(int64) error { return nil })
		}
		done := c.Widen(NewWideBuffers(1))
		for len(want) > 0 {
			var held [][]byte
			for more := true; more; more = c.Buffered() {
				_, payload, err := c.Read()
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
		done()
	}
}
