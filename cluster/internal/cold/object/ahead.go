package object

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	// aheadFrames bounds a reader's decoded frames, the one that it is reading included. A frame with one larger batch
	// counts for as many as it outweighs.
	aheadFrames = 4
	bufferSize  = frameBytes + decoderSlack
)

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// decoded is a frame's batches, or why there are no more.
type decoded struct {
	batches []byte
	weight  int64
	err     error
}

// readAhead fetches and decodes the frames that follow a position, from object to object.
type readAhead struct {
	store *Store
	find  func(batch.Position) (catalog.Object, bool)

	frames chan decoded
	room   *semaphore.Weighted
	// onward is closed once the reader wants a second frame. Until then no second object is asked for, since many
	// readers want only a message or two.
	onward chan struct{}
	taken  int

	cancel context.CancelFunc
	done   chan struct{}
}

func (s *Store) readAhead(find func(batch.Position) (catalog.Object, bool), from batch.Position) *readAhead {
	ctx, cancel := context.WithCancel(context.Background())
	a := &readAhead{
		store:  s,
		find:   find,
		frames: make(chan decoded, aheadFrames+1), // room for every frame, and an error
		room:   semaphore.NewWeighted(aheadFrames),
		onward: make(chan struct{}),
		cancel: cancel,
		done:   make(chan struct{}),
	}
	go func() {
		defer close(a.done)
		a.frames <- decoded{err: a.run(ctx, from)}
	}()
	return a
}

// run ends only with an error, such as that no object follows.
func (a *readAhead) run(ctx context.Context, position batch.Position) error {
	for {
		o, found := a.find(position)
		if !found || o.End <= position {
			return fault.New(fault.Damaged, "no object in the cold store holds position %d", position).At(position)
		}
		if err := a.fetch(ctx, o, &position); err != nil {
			return explain(ctx, o, position, err)
		}
		position = o.End
		select {
		case <-a.onward:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// fetch queues an object's frames from a position on, and moves that position past each.
func (a *readAhead) fetch(ctx context.Context, o catalog.Object, position *batch.Position) error {
	var offset int64
	if *position > o.First {
		x, err := a.store.indexOf(ctx, o)
		if err != nil {
			return err
		}
		offset = x[x.holding(*position)].offset
	}
	frames := a.store.frames(ctx, o, offset, o.IndexAt)
	defer frames.close()
	for frames.more() {
		f, err := frames.nextFront()
		if err != nil {
			return err
		}
		weight := min(int64(f.bytes+frameBytes-1)/frameBytes, aheadFrames)
		if err := a.room.Acquire(ctx, weight); err != nil {
			return err
		}
		var buffer []byte
		if f.bytes <= frameBytes {
			buffer = buffers.Get().(*[bufferSize]byte)[:]
		}
		batches, err := frames.decode(buffer, f)
		if err != nil {
			return err
		}
		*position = max(*position, lastOf(batches).End())
		a.frames <- decoded{batches: batches, weight: weight}
	}
	return nil
}

// take waits for the next frame. Give it back before taking another.
func (a *readAhead) take(ctx context.Context) (decoded, error) {
	if a.taken == 1 {
		close(a.onward)
		a.taken++
	}
	select {
	case frame := <-a.frames:
		a.taken++
		return frame, nil
	case <-ctx.Done():
		return decoded{}, ctx.Err()
	}
}

func (a *readAhead) giveBack(frame decoded) {
	if cap(frame.batches) == bufferSize {
		buffers.Put((*[bufferSize]byte)(frame.batches[:bufferSize]))
	}
	a.room.Release(frame.weight)
}

func (a *readAhead) stop() {
	a.cancel()
	<-a.done
}
