// Package buckettest has cold stores that misbehave, for tests: one in memory, and an S3 server on loopback.
package buckettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
)

// Op is a kind of request.
type Op string

// The kinds of request. Folders and DropUnfinished count as List.
const (
	Put    Op = "put"
	Get    Op = "get"
	List   Op = "list"
	Delete Op = "delete"
)

// ErrCut is the fault of a connection that breaks late: a Get or List gives half and then fails, and a Put or Delete
// takes effect and still fails.
var ErrCut = errors.New("the connection to the store was cut")

// Memory is a bucket.Bucket that needs no network, and so works under testing/synctest.
type Memory struct {
	contents *contents
	gate     func(context.Context) error // see Through
}

type contents struct {
	mu      sync.Mutex
	objects map[string]stored
	fault   func(Op, string) error
	counts  map[Op]int
}

type stored struct {
	data     []byte
	modified time.Time
	locked   bool
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{contents: &contents{objects: map[string]stored{}, counts: map[Op]int{}}}
}

// Through returns one member's way to the same store. Each request calls gate first, and fails with what that returns.
func (m *Memory) Through(gate func(context.Context) error) *Memory { return &Memory{m.contents, gate} }

// SetFault has every request call fault first, with its key or prefix, and fail with what that returns. It may block.
// Nil makes the store sound again.
func (m *Memory) SetFault(fault func(op Op, key string) error) {
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	m.contents.fault = fault
}

// Count returns how many requests of a kind there have been.
func (m *Memory) Count(op Op) int {
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	return m.contents.counts[op]
}

// Keys returns every key, in order.
func (m *Memory) Keys() []string {
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	return slices.Sorted(maps.Keys(m.contents.objects))
}

// Lock protects an object from deletion.
func (m *Memory) Lock(key string) { m.change(key, func(object *stored) { object.locked = true }) }

// Unlock ends a Lock.
func (m *Memory) Unlock(key string) { m.change(key, func(object *stored) { object.locked = false }) }

// Damage flips a bit of an object. Doing so again mends it.
func (m *Memory) Damage(key string, offset int64) {
	m.change(key, func(object *stored) {
		object.data = slices.Clone(object.data) // a download may be reading the old bytes
		object.data[offset] ^= 1
	})
}

func (m *Memory) change(key string, edit func(*stored)) {
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	object, found := m.contents.objects[key]
	if !found {
		panic("the store has no " + key)
	}
	edit(&object)
	m.contents.objects[key] = object
}

// begin counts a request. It returns the error that refuses it, or else the one that it is to end with.
func (m *Memory) begin(ctx context.Context, op Op, key string) (late, refusal error) {
	m.contents.mu.Lock()
	m.contents.counts[op]++
	fault := m.contents.fault
	m.contents.mu.Unlock()
	if m.gate != nil {
		refusal = m.gate(ctx)
	}
	if fault != nil && refusal == nil {
		refusal = fault(op, key)
	}
	if errors.Is(refusal, ErrCut) {
		return refusal, ctx.Err()
	}
	return nil, errors.Join(refusal, ctx.Err())
}

// Put implements bucket.Bucket.
func (m *Memory) Put(ctx context.Context, key string, body io.Reader) error {
	late, err := m.begin(ctx, Put, key)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	m.contents.objects[key] = stored{data: data, modified: time.Now(), locked: m.contents.objects[key].locked}
	return late
}

// Get implements bucket.Bucket.
func (m *Memory) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, error) {
	late, err := m.begin(ctx, Get, key)
	if err != nil {
		return nil, err
	}
	m.contents.mu.Lock()
	object, found := m.contents.objects[key]
	m.contents.mu.Unlock()
	if !found {
		return nil, fmt.Errorf("%s: %w", key, bucket.ErrMissing)
	}
	data := object.data[min(offset, int64(len(object.data))):]
	if length != bucket.ToEnd {
		data = data[:min(length, int64(len(data)))]
	}
	if late != nil {
		return io.NopCloser(io.MultiReader(bytes.NewReader(data[:len(data)/2]), failing{late})), nil
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

// List implements bucket.Bucket.
func (m *Memory) List(ctx context.Context, prefix string) iter.Seq2[bucket.Entry, error] {
	return func(yield func(bucket.Entry, error) bool) {
		late, err := m.begin(ctx, List, prefix)
		if err != nil {
			yield(bucket.Entry{}, err)
			return
		}
		entries := m.under(prefix)
		if late != nil {
			entries = entries[:len(entries)/2]
		}
		for _, entry := range entries {
			if !yield(entry, nil) {
				return
			}
		}
		if late != nil {
			yield(bucket.Entry{}, late)
		}
	}
}

func (m *Memory) under(prefix string) (entries []bucket.Entry) {
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	for key, object := range m.contents.objects {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, bucket.Entry{Key: key, Size: int64(len(object.data)), Modified: object.modified})
		}
	}
	slices.SortFunc(entries, func(a, b bucket.Entry) int { return strings.Compare(a.Key, b.Key) })
	return entries
}

// Folders implements bucket.Bucket.
func (m *Memory) Folders(ctx context.Context, prefix string) (names []string, err error) {
	for entry, err := range m.List(ctx, prefix) {
		if err != nil {
			return nil, err
		}
		if name, _, inFolder := strings.Cut(strings.TrimPrefix(entry.Key, prefix), "/"); inFolder {
			names = append(names, name)
		}
	}
	return slices.Compact(names), nil
}

// Delete implements bucket.Bucket.
func (m *Memory) Delete(ctx context.Context, key string) error {
	late, err := m.begin(ctx, Delete, key)
	if err != nil {
		return err
	}
	m.contents.mu.Lock()
	defer m.contents.mu.Unlock()
	if m.contents.objects[key].locked {
		return fmt.Errorf("%s: %w", key, bucket.ErrLocked)
	}
	delete(m.contents.objects, key)
	return late
}

// DropUnfinished implements bucket.Bucket. A cut upload leaves nothing here.
func (m *Memory) DropUnfinished(ctx context.Context, prefix string, _ time.Time) error {
	return errors.Join(m.begin(ctx, List, prefix))
}
