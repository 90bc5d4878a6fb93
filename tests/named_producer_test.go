package tests

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestANamedProducerKeepsItsNumbers(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	id, cl, ctx := c.Record("orders", client.StartOptions{SegmentSize: 64 << 10}), c.Client(), t.Context()
	claim := func(name string, want client.Sequence, count int) *client.Publisher {
		t.Helper()
		p, err := cl.Publisher(ctx, id, client.PublisherOptions{Name: name})
		harness.Must(t, err)
		t.Cleanup(func() { _ = p.Close(ctx) })
		if p.Next() != want {
			t.Fatalf("%s carries on from %d, want %d", name, p.Next(), want)
		}
		for range count {
			_, err := p.PublishAsync(ctx, fmt.Appendf(nil, "%s %d %1000s", name, p.Next(), ""))
			harness.Must(t, err)
		}
		harness.Must(t, p.Flush(ctx))
		return p
	}
	fenced := func(p *client.Publisher) {
		t.Helper()
		if _, err := p.Publish(ctx, []byte("stale")); !errors.Is(err, client.ErrFenced) {
			t.Fatalf("a former holder got %v", err)
		}
	}
	first, second := claim("gateway", 0, 10), claim("gateway", 10, 10)
	fenced(first)

	leader := c.Leader()
	leader.Kill()
	claim("gateway", 20, 10)
	fenced(second)
	leader.Start()

	// With all of the gateway's messages purged, only the catalog knows its number.
	claim("other", 0, 300)
	purged, err := cl.PurgeSegments(ctx, id, 200)
	if err != nil || purged.Start <= 30 {
		t.Fatalf("purged up to %d, %v", purged.Start, err)
	}
	harness.Kill(c.Members...)
	leader.Wipe()
	harness.Start(c.Members...)
	c.WaitHealthy()
	c.MakeLeader(leader)
	claim("gateway", 30, 10)
	claim("other", 300, 0)

	reader, err := cl.Replay(ctx, id, client.ReplayOptions{})
	harness.Must(t, err)
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if err != nil || !strings.HasPrefix(string(m.Data), fmt.Sprintf("%s %d ", m.Producer, m.Sequence)) {
			t.Fatalf("position %d is number %d of %s, and holds %.20q: %v", m.Position, m.Sequence, m.Producer, m.Data, err)
		}
	}
	if reader.End() != 340 {
		t.Fatalf("the recording ends at %d", reader.End())
	}
}

func TestAppendAtGivesEachPositionToOneWriter(t *testing.T) {
	t.Parallel()
	const writers, each = 3, 20
	c := harness.New(t, harness.Options{})
	id, cl, ctx := c.Record("log", client.StartOptions{}), c.Client(), c.Context()
	if refusal, ok := errors.AsType[*client.Error](cl.AppendAt(ctx, id, 5, nil)); !ok || refusal.Code != client.ErrConflict || *refusal.Position != 0 {
		t.Fatalf("an append past the end got %v", refusal)
	}
	var racing sync.WaitGroup
	var won [writers][]client.Position
	leader, killed := c.Leader(), sync.Once{}
	for writer := range writers {
		racing.Go(func() {
			for at := client.Position(0); len(won[writer]) < each; {
				err := cl.AppendAt(ctx, id, at, fmt.Append(nil, writer, at))
				if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Code == client.ErrConflict {
					at = *refusal.Position
					continue
				}
				if err != nil {
					t.Errorf("writer %d at %d: %v", writer, at, err)
					return
				}
				if won[writer], at = append(won[writer], at), at+1; at > each {
					killed.Do(leader.Kill)
				}
			}
		})
	}
	racing.Wait()
	stored := strings.Split(c.MustRun("", "replay", "log"), "\n")
	if len(stored) != writers*each+1 {
		t.Fatalf("stored are %q", stored)
	}
	for writer, positions := range won {
		for _, at := range positions {
			if stored[at] != fmt.Sprint(writer, at) {
				t.Fatalf("writer %d won position %d, which holds %q", writer, at, stored[at])
			}
		}
	}
}
