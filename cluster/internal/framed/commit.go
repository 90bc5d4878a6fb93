package framed

import (
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// buffers is shared by all writers, so that one that is idle holds none.
var buffers sync.Pool

// takeBuffer returns one that an acknowledged batch has left, or nil.
func takeBuffer() []byte {
	if spare, found := buffers.Get().(*batch.Batch); found {
		return *spare
	}
	return nil
}

func (w *Writer) startWorkers() {
	w.workers.Go(func() { w.end(w.keepSending()) })
	w.workers.Go(func() { w.end(w.keepCommittingTails()) })
	w.workers.Go(func() {
		select {
		case <-w.publisher.Done():
			w.end(w.publisher.Err())
		case <-w.life.Done():
		}
		_ = w.publisher.Close(w.life) // which has ended, so nothing is waited for
	})
}

// keepSending gives the publisher each sealed batch. That may block, which Write must not.
func (w *Writer) keepSending() error {
	for w.sendBell.Wait(w.life, 0) {
		for next := w.takeUnsent(); next != nil; next = w.takeUnsent() {
			if _, err := w.publisher.PublishBatch(w.life, next); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) takeUnsent() batch.Batch {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sent == len(w.sealed) {
		return nil
	}
	w.sent++
	return w.sealed[w.sent-1]
}

// noteAck is told of messages that are committed, which are always whole batches and the oldest.
func (w *Writer) noteAck(first batch.Position, count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	reached := catalog.Mark{Position: first + batch.Position(count)}
	covered := 0
	for count > 0 {
		b := w.sealed[covered]
		covered++
		count -= b.Header().Count
		w.backlog -= len(b)
		_, reached.Byte, _ = layout.Bounds(b) // the packer made it
		buffers.Put(&b)
	}
	w.sealed = slices.Delete(w.sealed, 0, covered)
	w.sent -= covered
	w.sealIfDue()
	w.advance(reached)
}

// advance needs mu, which keeps the calls of OnCommit in order.
func (w *Writer) advance(to catalog.Mark) {
	if to.Byte <= w.committed.Byte {
		return // a message has overtaken this tail
	}
	w.committed = to
	if w.config.OnCommit != nil {
		w.config.OnCommit(to.Byte)
	}
	w.moved.Notify()
}

// keepCommittingTails commits padding that no message has followed for a moment.
func (w *Writer) keepCommittingTails() error {
	for w.tailBell.Wait(w.life, 0) {
		w.mu.Lock()
		after := w.packer.MessagesEnd()
		closing := w.refusal != nil
		w.mu.Unlock()
		if !closing && !wait.Sleep(w.life, tailDelay) {
			break
		}
		if err := w.commitTail(after); err != nil {
			return err
		}
	}
	return nil
}

// commitTail commits the padding after the message that ends at a position, once that is committed. It does
// nothing if there is none, or if another message has come.
func (w *Writer) commitTail(after catalog.BytePosition) error {
	var tail catalog.Mark
	var isDue bool
	err := w.await(w.life, func() bool {
		tail = catalog.Mark{Position: w.committed.Position, Byte: w.packer.Tail()}
		isDue = w.packer.MessagesEnd() == after && w.hasTail()
		return !isDue || w.committed.Byte >= after
	})
	if err != nil || !isDue {
		return err
	}
	if err := w.config.CommitTail(w.life, w.Generation(), tail); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.advance(tail)
	return nil
}
