// Package framed writes an Aeron stream's frames into a recording, through a client of the cluster. So it works
// on any member and in any program, and rides out a change of leader.
package framed

import (
	"context"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

const (
	// eagerBatches may be in flight before one that is not full waits for an acknowledgement, and so grows.
	eagerBatches = 2
	// tailDelay is how long padding waits for a message to carry it. A tail costs an entry in the catalog.
	tailDelay = 20 * time.Millisecond
	// roomyBacklog is what AwaitRoom waits for. It keeps a publisher's window full.
	roomyBacklog = 8 << 20
)

var errClosed = fault.New(fault.Invalid, "the frame writer is closed")

// Config describes a Writer.
type Config struct {
	Recording   catalog.RecordingID
	Geometry    catalog.Geometry
	SegmentSize int64
	// End returns the recording's committed end, with any tail.
	End func(context.Context) (catalog.Mark, error)
	// CommitTail commits padding after the last message, which is committed, unless the claim has been fenced.
	CommitTail func(ctx context.Context, generation catalog.Index, tail catalog.Mark) error
	// OnCommit, if set, is told each time that Committed grows, in order. It must not block or call the writer.
	OnCommit func(catalog.BytePosition)
}

// Writer appends frames to an active recording of Aeron frames. It is safe for concurrent use.
type Writer struct {
	config    Config
	publisher *client.Publisher
	life      context.Context // its cause is why the writer has ended
	end       context.CancelCauseFunc
	workers   sync.WaitGroup
	sendBell  wait.Bell      // rung when there are batches to send
	tailBell  wait.Bell      // rung when there is padding after the last message
	moved     wait.Broadcast // notified when committed grows

	mu     sync.Mutex // guards the rest
	packer *layout.Packer
	// sealed is the batches that are not acknowledged, oldest first. The publisher has been given the first sent.
	sealed    []batch.Batch
	sent      int
	backlog   int          // bytes in sealed
	committed catalog.Mark // Byte includes any tail
	flushed   bool         // the batch that is being built waits only for an acknowledgement
	refusal   error        // why no more frames are taken
}

// Open claims the recording's Aeron producer, which fences the writer before. ctx bounds only that. The caller
// must call Finish or Abandon.
func Open(ctx context.Context, c *client.Client, config Config) (*Writer, error) {
	if err := config.Geometry.Check(); err != nil {
		return nil, err
	}
	w := &Writer{config: config, sendBell: wait.NewBell(), tailBell: wait.NewBell()}
	if err := w.claim(ctx, c); err != nil {
		return nil, err
	}
	batchSize := int(min(wire.BatchSize, config.SegmentSize/4))
	w.packer = layout.NewPacker(layout.PackerConfig{
		Geometry:       config.Geometry,
		From:           w.committed.Byte,
		BatchSize:      batchSize,
		MaxMessageSize: w.publisher.MaxMessageSize(),
		Buffer:         takeBuffer,
		Emit:           w.queue,
	})
	// Its requests go on naming the same caller.
	w.life, w.end = context.WithCancelCause(context.WithoutCancel(ctx))
	w.startWorkers()
	return w, nil
}

// claim connects a publisher that expects the recording's end. That end is certain only after the claim, so if
// the writer before has added to it in between, the claim is made again.
func (w *Writer) claim(ctx context.Context, c *client.Client) error {
	expected, err := w.config.End(ctx)
	for err == nil {
		options := client.PublisherOptions{Name: catalog.AeronProducer, Expect: &expected.Position, OnAck: w.noteAck}
		options.AeronFrames = true
		w.publisher, err = c.Publisher(ctx, w.config.Recording, options)
		if err != nil {
			return err
		}
		w.committed, err = w.config.End(ctx)
		if err == nil && w.committed.Position == expected.Position {
			return nil
		}
		_ = w.publisher.Close(ctx) // it has sent nothing
		expected = w.committed
	}
	return err
}

// Generation is that of the writer's claim.
func (w *Writer) Generation() catalog.Index { return catalog.Index(w.publisher.Generation()) }

// Committed is the position up to which a majority holds the stream. It is never inside a message.
func (w *Writer) Committed() catalog.BytePosition {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.committed.Byte
}

// End is Committed, with the position after the last committed message.
func (w *Writer) End() catalog.Mark {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.committed
}

// MaxMessageSize is the cluster's limit on one message.
func (w *Writer) MaxMessageSize() int { return w.publisher.MaxMessageSize() }

// Write copies in a run of frames, as package layout describes them. The first run begins at what Committed was
// on opening. It never blocks, so the caller must bound the Backlog, and call Flush when it has no more at hand.
//
// After a frame is refused, with fault.Invalid or fault.TooLarge, no more are taken. Finish still commits those
// before it.
func (w *Writer) Write(run []byte) error {
	if err := w.Err(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refusal == nil {
		w.refusal = w.packer.Pack(run)
	}
	return w.refusal
}

// Flush has all whole messages sent: at once, or with what follows them if earlier ones are still in flight.
// Padding after them is committed a moment later. It never blocks.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flushed = w.packer.Unsealed()
	w.sealIfDue()
	if w.hasTail() {
		w.tailBell.Ring()
	}
}

// sealIfDue needs mu.
func (w *Writer) sealIfDue() {
	if w.flushed && len(w.sealed) < eagerBatches {
		w.flushed = false
		w.packer.Seal()
	}
}

// hasTail reports whether there is padding after the last message that is not committed. It needs mu.
func (w *Writer) hasTail() bool {
	return w.packer.Tail() > max(w.packer.MessagesEnd(), w.committed.Byte)
}

// queue takes a batch from the packer. It needs mu.
func (w *Writer) queue(b batch.Batch) {
	w.sealed = append(w.sealed, b)
	w.backlog += len(b)
	w.sendBell.Ring()
}

// Backlog is how many bytes the writer holds in batches that are finished and not committed.
func (w *Writer) Backlog() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.backlog
}

// AwaitRoom waits until the backlog is small. It is for a caller that nothing else slows down.
func (w *Writer) AwaitRoom(ctx context.Context) error {
	return w.await(ctx, func() bool { return w.backlog < roomyBacklog })
}

// await returns once done, which is called under mu, reports true.
func (w *Writer) await(ctx context.Context, done func() bool) error {
	for {
		moved := w.moved.Next()
		w.mu.Lock()
		isDone := done()
		w.mu.Unlock()
		if isDone {
			return nil
		}
		select {
		case <-moved:
		case <-w.Done():
			return w.Err()
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Finish commits all whole messages and the padding after them, and closes the writer. An unfinished message is
// left out. It returns Committed, also with an error, after which more than that may be stored.
func (w *Writer) Finish(ctx context.Context) (catalog.BytePosition, error) {
	w.mu.Lock()
	w.refusal = errClosed
	w.packer.Seal()
	end := w.packer.Tail()
	w.mu.Unlock()
	w.tailBell.Ring()
	err := w.await(ctx, func() bool { return w.committed.Byte >= end })
	w.Abandon()
	return w.Committed(), err
}

// Abandon closes the writer at once. What is in flight may or may not be stored. A second call does nothing.
func (w *Writer) Abandon() {
	w.end(errClosed)
	w.workers.Wait()
}

// Done is closed when the writer has failed or was closed.
func (w *Writer) Done() <-chan struct{} { return w.life.Done() }

// Err is nil until Done is closed. It is fault.Fenced if another writer has taken over, and fault.Unavailable or
// fault.OutcomeUnknown if the cluster made no progress for the client's timeout. A new writer can then carry on.
func (w *Writer) Err() error {
	if w.life.Err() == nil {
		return nil
	}
	return context.Cause(w.life)
}
