package udp

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// Datagrams come in any order, and each time cut at other frames.
func TestReorderRestoresTheStreamWithinItsMemory(t *testing.T) {
	t.Parallel()
	const capacity = 16 << 10
	for seed := range uint64(5) {
		source := backlog{stream: stream, geometry: small}
		for _, message := range messagesFor(frame.Geometry{TermLength: 8 << 10}, seed, 300<<10) {
			source.addMessage(message)
		}
		var want, got []byte
		var starts []frame.Position
		for _, chunk := range source.chunks {
			want = append(want, chunk.Frames...)
		}
		for f := range frame.All(want) {
			starts = append(starts, f.Position(small))
		}

		random, r := rand.New(rand.NewPCG(seed, 1)), newReorder(0, capacity)
		for r.taken() < source.end {
			for starts[0] < r.taken()-2048 && len(starts) > 1 {
				starts = starts[1:]
			}
			from := starts[random.IntN(min(len(starts), 150))]
			datagrams, _ := source.pack(nil, from, from+frame.Position(small.MTU))
			start, end, _ := frame.Extent(small, datagrams[0])
			r.insert(Run{start, end, datagrams[0]})
			if len(r.early) > 2*capacity || len(r.ready.Frames) > capacity {
				t.Fatalf("seed %d: holds %d early bytes and %d ready", seed, len(r.early), len(r.ready.Frames))
			}
			got = append(got, r.take().Frames...)
		}
		if !bytes.Equal(got, want) || len(r.pieces) > 0 {
			t.Errorf("seed %d: another stream came out", seed)
		}
	}
}
