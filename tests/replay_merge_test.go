package tests

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/replay"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// mergingReader follows from position 0 at the test's own pace, and allows no gap or repeat.
type mergingReader struct {
	*client.Reader
	t        *testing.T
	c        *harness.Cluster
	position client.Position
	numbers  map[string]int // the next one of each producer
}

func newMergingReader(t *testing.T, c *harness.Cluster, id client.RecordingID) *mergingReader {
	r, err := c.Client().Replay(t.Context(), id, client.ReplayOptions{Follow: true})
	harness.Must(t, err)
	t.Cleanup(r.Close)
	return &mergingReader{Reader: r, t: t, c: c, numbers: map[string]int{}}
}

func (r *mergingReader) readUntil(what string, done func() bool) {
	r.t.Helper()
	for ctx := r.c.Context(); ; {
		message, err := r.Next(ctx)
		if err != nil {
			r.t.Fatalf("waiting for %s, in %v at position %d: %v", what, r.State(), r.position, err)
		}
		name, _, _ := bytes.Cut(message.Data, []byte(" "))
		if message.Position != r.position || !bytes.HasPrefix(message.Data, fmt.Appendf(nil, "%s %d ", name, r.numbers[string(name)])) {
			r.t.Fatalf("where position %d was due came %d, with %.30q", r.position, message.Position, message.Data)
		}
		r.position++
		if r.numbers[string(name)]++; done() {
			return
		}
	}
}

func (r *mergingReader) passThrough(states ...replay.State) {
	r.t.Helper()
	for _, state := range states {
		r.readUntil(state.String(), func() bool { return r.State() == state })
	}
}

// mostInSockets is how many bytes the two ends of a connection may hold. The kernel grows their buffers that far
// for a reader that has been fast.
func mostInSockets(t *testing.T) (total int) {
	for _, setting := range []string{"tcp_rmem", "tcp_wmem"} {
		sizes := succeeds(os.ReadFile("/proc/sys/net/ipv4/" + setting))(t)
		var least, initial, most int
		succeeds(fmt.Sscan(string(sizes), &least, &initial, &most))(t)
		total += most
	}
	return total
}

func TestReadersMergeIntoAnyLoadAndFallBackWhenSlow(t *testing.T) {
	t.Parallel()
	const size = 8 << 10 // of every message, since a member estimates the gap from the latest ones
	c := harness.New(t, harness.Options{})
	id := c.Record("orders", client.StartOptions{})
	bulk := c.Producer(id, harness.Load{Size: size}).Send(6 << 20 / size)
	c.Intact(bulk) // a member that still lacked part of it would put its reader near the end from the start
	var readers []*mergingReader
	var producers []*harness.Producer
	for _, load := range []struct {
		name string
		harness.Load
	}{
		{"idle", harness.Load{Size: size}},
		{"bursty", harness.Load{Size: size, Rate: 1000}}, // ten at once, and then a pause
		{"flat out", harness.Load{Size: size, Rate: 1 << 30}},
	} {
		t.Log(load.name)
		p := c.Producer(id, load.Load)
		if load.Rate > 0 {
			p.Start().WaitMore(1)
		}
		r := newMergingReader(t, c, id)
		r.passThrough(replay.Replaying, replay.CatchingUp, replay.Live)
		p.Stop()
		end := p.Send(1).End()
		r.readUntil("a live message", func() bool { return r.position == end })
		readers, producers = append(readers, r), append(producers, p)
	}

	// The readers now stand still, for more than the sockets hold and the gap that ends the live state.
	end := bulk.Send((mostInSockets(t) + 24<<20) / size).End()
	for _, r := range readers {
		r.passThrough(replay.Replaying, replay.CatchingUp)
		r.readUntil("the end", func() bool { return r.position == end })
		if r.State() != replay.Live {
			t.Errorf("a reader is in %v at the end", r.State())
		}
		for _, p := range append(producers, bulk) {
			if r.numbers[p.Name] != p.Acked() {
				t.Errorf("a reader saw %d of %s's %d messages", r.numbers[p.Name], p.Name, p.Acked())
			}
		}
	}
}

func TestReplaySlotsAreBoundedReturnedAndNotNeededByMembers(t *testing.T) {
	t.Parallel()
	const slots = 2
	c := harness.New(t, harness.Options{Flags: []string{"--max-replays", fmt.Sprint(slots)}})
	live := recordHistory(c, "orders", 256<<10)
	consumer := c.Client()
	open := func(member string) (*client.Reader, error) {
		return consumer.Replay(t.Context(), live.Recording, client.ReplayOptions{Follow: true, Member: member})
	}
	fill := func(members ...*harness.Member) (readers []*client.Reader) {
		for _, m := range members {
			for range slots {
				harness.Eventually(t, "a slot on "+m.Name, func() error {
					r, err := open(m.Name)
					if err == nil {
						t.Cleanup(r.Close)
						readers = append(readers, r)
					}
					return err
				})
			}
		}
		if _, err := open(""); !errors.Is(err, client.ErrLimit) {
			t.Fatalf("with every slot taken, one more replay got %v", err)
		}
		return readers
	}
	readers := fill(c.Members...)

	follower := c.Others(c.Leader())[0]
	follower.Kill()
	missed := stoppedHistory(t, c, "missed", 512<<10) // which only a replay from a peer can bring
	live.Send(10)
	follower.Start()
	waitOnlyVoters(c)
	readers = append(readers, fill(follower)...)

	for _, r := range readers {
		r.Close()
	}
	for _, r := range fill(c.Members...) {
		r.Close()
	}
	c.Intact(live)
	c.Intact(missed)
}
