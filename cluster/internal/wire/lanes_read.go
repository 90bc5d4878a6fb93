package wire

import (
	"bytes"
	"context"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/tapedeck/tapedeck/transport"
)

const (
	// aheadBytes and aheadFrames bound what has been taken off one lane and not yet read. One frame may be longer.
	aheadBytes  = 4 << 20
	aheadFrames = 256
)

// LaneReader reads a stream of Lanes in order, but empties each lane as its frames come. A lane that was left alone
// until its turn would shut its window, and TCP would take that for the limit of the path. It is for one goroutine.
type LaneReader struct {
	lanes   *Lanes
	silence time.Duration
	queues  []laneQueue
	stop    context.CancelFunc
	reading sync.WaitGroup
}

type laneQueue struct {
	conn   *transport.Conn
	frames chan laneFrame // closed after a failure
	room   *semaphore.Weighted
}

type laneFrame struct {
	t       transport.FrameType
	payload []byte
	err     error
}

func (f laneFrame) weight() int64 { return min(int64(len(f.payload)), aheadBytes) }

// NewLaneReader takes over the reading of the lanes. A Read fails once its lane has been silent for so long.
func NewLaneReader(ctx context.Context, lanes *Lanes, silence time.Duration) *LaneReader {
	ctx, stop := context.WithCancel(ctx)
	r := &LaneReader{lanes: lanes, silence: silence, stop: stop}
	for _, conn := range lanes.Conns {
		conn.SetLimit(MaxData)
		queue := laneQueue{conn, make(chan laneFrame, aheadFrames), semaphore.NewWeighted(aheadBytes)}
		r.queues = append(r.queues, queue)
		r.reading.Go(func() { queue.fill(ctx) })
	}
	return r
}

func (q laneQueue) fill(ctx context.Context) {
	defer close(q.frames)
	for {
		var f laneFrame
		f.t, f.payload, f.err = Read(q.conn)
		if q.room.Acquire(ctx, f.weight()) != nil {
			return
		}
		f.payload = bytes.Clone(f.payload)
		select {
		case q.frames <- f:
		case <-ctx.Done():
			return
		}
		if f.err != nil {
			return
		}
	}
}

// Read is the package's Read for the stream's next frame.
func (r *LaneReader) Read() (transport.FrameType, []byte, error) {
	f := r.queues[r.lanes.at].take(r.silence)
	r.lanes.count(f.payload)
	return f.t, f.payload, f.err
}

func (q laneQueue) take(silence time.Duration) laneFrame {
	// A long frame on a slow path may take any time, so long as its bytes keep coming.
	const looks = 4
	look := time.NewTicker(silence / looks)
	defer look.Stop()
	received := q.conn.Received()
	for inVain := 0; inVain < looks; {
		select {
		case f, isOpen := <-q.frames:
			if !isOpen {
				return laneFrame{err: errHungUp}
			}
			q.room.Release(f.weight())
			return f
		case <-look.C:
			inVain++
		}
		if now := q.conn.Received(); now != received {
			received, inVain = now, 0
		}
	}
	return laneFrame{err: os.ErrDeadlineExceeded}
}

// Rewind is that of Lanes.
func (r *LaneReader) Rewind() { r.lanes.Rewind() }

// Close closes the lanes too.
func (r *LaneReader) Close() {
	r.stop()
	r.lanes.Close()
	r.reading.Wait()
}
