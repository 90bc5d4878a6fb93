package cluster

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
)

// coldFiles returns what the leader needs in order to leave files to the cold store, or nil if there is none.
func (m *member) coldFiles() *segments.Cold {
	if m.objects == nil {
		return nil
	}
	return &segments.Cold{
		Check:       m.objects.Verify,
		CheckShared: m.backup.CheckShared,
		Defaults:    rules.LocalLimits{Bytes: m.config.LocalSize, Age: m.config.LocalAge},
	}
}

// openColdHistory lets the logs read their cold parts, if the member has a cold store.
func (m *member) openColdHistory() {
	objects := object.NewStore(meteredReads{Bucket: m.bucket, requests: m.plane.Meters.ColdRequests})
	objects.Neighbour = m.leadersIndex
	m.calls.ObjectIndex.Answer = func(_ context.Context, o catalog.Object) ([]byte, error) {
		return objects.KnownIndex(o), nil
	}
	if m.bucket != nil {
		m.store.UseColdStore(m.life.Context(), &coldHistory{objects: objects})
	}
}

// leadersIndex returns an object's index if the leader has it at hand, as it does after a reader's search by time.
func (m *member) leadersIndex(ctx context.Context, o catalog.Object) []byte {
	const patience = 250 * time.Millisecond
	started := m.started.Load()
	if started == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	index, _ := epoch.AskLeader(ctx, started.Leadership, m.calls.ObjectIndex, o) // the store has it too
	return index
}

// meteredReads counts downloads, which is all that reading asks of a store.
type meteredReads struct {
	bucket.Bucket
	requests prometheus.Counter
}

func (b meteredReads) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	b.requests.Inc()
	return b.Bucket.Get(ctx, key, offset, length)
}

// coldHistory is the cold store as the logs read it.
type coldHistory struct {
	objects *object.Store

	mu    sync.Mutex // guards the rest, and is held over nothing else
	times [32]foundTime
	added int
}

type foundTime struct {
	in       catalog.Object
	time     batch.Time
	position batch.Position
}

func (c *coldHistory) NewReader(
	find func(batch.Position) (catalog.Object, bool), from batch.Position,
) store.ColdReader {
	return c.objects.NewReader(find, from)
}

func (c *coldHistory) BatchAt(ctx context.Context, o catalog.Object, position batch.Position) (batch.Batch, error) {
	return c.objects.BatchAt(ctx, o, position)
}

// FindTime remembers its last answers. A slow store may take longer than a client waits for one member, and the
// client's next try must then not begin again.
func (c *coldHistory) FindTime(ctx context.Context, o catalog.Object, t batch.Time) (batch.Position, error) {
	if position, known := c.recall(o, t); known {
		return position, nil
	}
	position, err := c.objects.FindTime(ctx, o, t)
	if err != nil {
		return 0, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.times[c.added%len(c.times)] = foundTime{o, t, position}
	c.added++
	return position, nil
}

func (c *coldHistory) recall(o catalog.Object, t batch.Time) (batch.Position, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, found := range c.times {
		if found.time == t && found.in == o {
			return found.position, true
		}
	}
	return 0, false
}
