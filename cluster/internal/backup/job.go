package backup

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/object"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
)

const (
	// turn is how long a request waits for slow work before it says how far that has come.
	turn = time.Second
	// abandonAfter is how long an upload goes on without a word from the leader that ordered it.
	abandonAfter = 10 * time.Second
	// holdLimit is how long a member may take to get the messages that it is to upload.
	holdLimit = 2 * time.Second
	paceBurst = 256 << 10
)

// jobs are the uploads that a member is doing, by key.
type jobs struct {
	mu      sync.Mutex
	running map[string]*job
	pace    *rate.Limiter
}

// job is the upload of one object.
type job struct {
	order   api.OrderUpload
	pace    *rate.Limiter
	abandon *time.Timer
	reached atomic.Uint64
	work    atomic.Int64

	done   chan struct{} // closed once the next two are set
	result catalog.Upload
	err    error
}

// AnswerUpload begins or goes on with the upload of an object, and says within a turn how far that has come.
func (k *Keeper) AnswerUpload(ctx context.Context, order api.OrderUpload) (api.Uploading, error) {
	if k.Bucket == nil {
		return api.Uploading{}, k.errNoStore()
	}
	j := k.jobFor(order)
	select {
	case <-j.done:
		j.abandon.Reset(0)
		return api.Uploading{Reached: order.Object.End, Done: &j.result}, j.err
	case <-time.After(turn):
		return api.Uploading{Reached: batch.Position(j.reached.Load()), Work: j.work.Load()}, nil
	case <-ctx.Done():
		return api.Uploading{}, k.Self.CutShort(ctx)
	}
}

func (k *Keeper) jobFor(order api.OrderUpload) *job {
	all, key := &k.jobs, order.Object.Key()
	all.mu.Lock()
	defer all.mu.Unlock()
	if j := all.running[key]; j != nil {
		j.abandon.Reset(abandonAfter)
		return j
	}
	if all.running == nil {
		all.running = map[string]*job{}
		all.pace = rate.NewLimiter(cmp.Or(rate.Limit(k.Rate), rate.Inf), paceBurst)
	}
	ctx, cancel := context.WithCancel(k.Self.Life.Context())
	j := &job{order: order, pace: all.pace, done: make(chan struct{})}
	j.abandon = time.AfterFunc(abandonAfter, func() {
		cancel()
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.running, key)
	})
	all.running[key] = j
	k.Self.Life.Go(func() {
		defer close(j.done)
		j.result, j.err = k.upload(ctx, j)
	})
	return j
}

// upload checks, compresses and stores a range of this member's files, and reads the object back.
func (k *Keeper) upload(ctx context.Context, j *job) (out catalog.Upload, err error) {
	if err := k.aboutStore(k.find(ctx, j.order.Marker, 0)); err != nil {
		return out, err
	}
	replica, err := k.holding(ctx, j.order)
	if err != nil {
		return out, err
	}
	defer replica.Release()
	wanted := j.order.Object
	out.Marker = j.order.Marker
	out.Producers, err = replica.Log().ProducersUpTo(wanted.End)
	if err != nil {
		return out, err
	}
	reader := replica.Log().NewLocalReader(catalog.Cursor{Position: wanted.First})
	defer reader.Close()
	objects := object.NewStore(meteredBucket{k.Bucket, &j.work})
	out.Object, err = objects.Write(ctx, wanted, func() ([]byte, error) { return j.next(ctx, reader) })
	if err != nil {
		return out, err
	}
	return out, objects.Verify(ctx, out.Object)
}

// holding returns this member's copy of a recording once it has the ordered messages. The caller must release it.
func (k *Keeper) holding(ctx context.Context, order api.OrderUpload) (*plane.Replica, error) {
	ctx, cancel := context.WithTimeout(ctx, holdLimit)
	defer cancel()
	if _, err := k.Plane.Await(ctx, order.Index); err != nil {
		return nil, err
	}
	o := order.Object
	replica, err := k.Plane.Replica(o.Recording)
	if err != nil {
		return nil, err
	}
	view, err := replica.Await(ctx, func(v *plane.View) bool { return v.Held >= o.End })
	if err == nil {
		err = view.Recording.CheckCursor(catalog.Cursor{Position: o.End, Span: o.Span})
	}
	if err != nil {
		replica.Release()
		return nil, err
	}
	return replica, nil
}

// next returns the object's next batches, no faster than the member's rate.
func (j *job) next(ctx context.Context, reader *store.Reader) ([]byte, error) {
	chunk, err := reader.Next(j.order.Object.End)
	switch {
	case err != nil:
		return nil, err
	case len(chunk.Data) == 0:
		return nil, io.EOF
	}
	for part := range slices.Chunk(chunk.Data, paceBurst) {
		if err := j.pace.WaitN(ctx, len(part)); err != nil {
			return nil, err
		}
		j.work.Add(int64(len(part)))
	}
	j.reached.Store(uint64(chunk.End))
	return chunk.Data, nil
}

// meteredBucket counts what is read from a bucket, so that the check of a large object does not look like a stall.
type meteredBucket struct {
	bucket.Bucket
	read *atomic.Int64
}

func (b meteredBucket) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	body, err := b.Bucket.Get(ctx, key, offset, length)
	if err != nil {
		return nil, err
	}
	return meteredBody{body, b.read}, nil
}

type meteredBody struct {
	io.ReadCloser
	read *atomic.Int64
}

func (b meteredBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.read.Add(int64(n))
	return n, err
}
