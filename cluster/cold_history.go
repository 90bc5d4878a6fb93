package cluster

import (
	"context"
	"io"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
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
	if m.bucket != nil {
		counted := meteredReads{Bucket: m.bucket, requests: m.plane.Meters.ColdRequests}
		m.store.UseColdStore(m.life.Context(), &coldHistory{Store: object.NewStore(counted)})
	}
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
	*object.Store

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
	return c.Store.NewReader(find, from)
}

// FindTime remembers its last answers. A slow store may take longer than a client waits for one member, and the
// client's next try must then not begin again.
func (c *coldHistory) FindTime(ctx context.Context, o catalog.Object, t batch.Time) (batch.Position, error) {
	if position, known := c.recall(o, t); known {
		return position, nil
	}
	position, err := c.Store.FindTime(ctx, o, t)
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
