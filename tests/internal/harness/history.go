package harness

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// message is one line of text: the producer, the number, the size, and filler that follows from them.
func message(producer string, number, size int) []byte {
	head := fmt.Appendf(nil, "%s %d %d ", producer, number, size)
	filler := fmt.Appendf(nil, "%08x", crc32.ChecksumIEEE(head))
	return append(head, bytes.Repeat(filler, size/len(filler)+1)...)[:max(size, len(head))]
}

// run is messages of one producer whose numbers and positions both follow each other.
type run struct {
	producer string
	number   int
	position client.Position
	count    int
}

func (r run) end() client.Position { return r.position + client.Position(r.count) }

func (r run) String() string {
	return fmt.Sprintf("%s's messages %d..%d at %d..%d", r.producer, r.number, r.number+r.count, r.position, r.end())
}

// history says which message is at which position, in runs that are as long as they can be.
type history []run

func (h *history) add(next run) {
	if n := len(*h); n > 0 {
		if last := &(*h)[n-1]; last.producer == next.producer && last.number+last.count == next.number && last.end() == next.position {
			last.count += next.count
			return
		}
	}
	*h = append(*h, next)
}

func (h history) end() client.Position {
	if len(h) == 0 {
		return 0
	}
	return h[len(h)-1].end()
}

// read adds a message, which must be whole and at the next position.
func (h *history) read(position client.Position, data []byte) error {
	if len(*h) > 0 && position != h.end() {
		return fmt.Errorf("position %d came where %d was due", position, h.end())
	}
	if fields := bytes.SplitN(data, []byte(" "), 4); len(fields) == 4 {
		number, _ := strconv.Atoi(string(fields[1]))
		size, _ := strconv.Atoi(string(fields[2]))
		if size >= 0 && size <= len(data) && bytes.Equal(data, message(string(fields[0]), number, size)) {
			h.add(run{string(fields[0]), number, position, 1})
			return nil
		}
	}
	return fmt.Errorf("position %d holds %.80q, which no producer sent", position, data)
}

// check insists that a history that was read from start on holds only what the producers sent, once
// and in order, and all that was acknowledged to them, where it was acknowledged.
func (h history) check(start client.Position, producers []*Producer) error {
	if len(h) > 0 && h[0].position != start {
		return fmt.Errorf("it begins at %d, not at %d", h[0].position, start)
	}
	due := map[string]int{}
	for _, r := range h {
		at := slices.IndexFunc(producers, func(p *Producer) bool { return p.Name == r.producer })
		next, begun := due[r.producer]
		switch {
		case at < 0 || r.number+r.count > producers[at].Sent():
			return fmt.Errorf("it has %v, which should not be there", r)
		case r.number != next && (begun || start == 0):
			return fmt.Errorf("it has %v, where message %d was due", r, next)
		}
		due[r.producer] = r.number + r.count
	}
	for _, p := range producers {
		p.mu.Lock()
		acks := slices.Clone(p.acks)
		p.mu.Unlock()
		for _, ack := range acks {
			covers := func(r run) bool {
				return r.producer == ack.producer && r.number-int(r.position) == ack.number-int(ack.position) &&
					r.position <= max(ack.position, start) && ack.end() <= r.end()
			}
			if ack.end() > start && !slices.ContainsFunc(h, covers) {
				return fmt.Errorf("it lacks %v, which were acknowledged; it has %.500s", ack, fmt.Sprint(h))
			}
		}
	}
	return nil
}
