package client

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// PublishBatch is PublishAsync for messages that are already one batch, as docs/internals/formats.md draws it. It
// is for Tapedeck's own Aeron recorder and importer, whose batches have trailers. The receipt is that of the first
// message. The batch is not copied: its header is overwritten, and it must be left alone until it is acknowledged.
func (p *Publisher) PublishBatch(ctx context.Context, data []byte) (Receipt, error) {
	h, err := batch.ReadHeader(data)
	if err != nil || h.Size != len(data) {
		return Receipt{}, fault.New(fault.Invalid, "the data is not exactly one batch; use Publish for a message")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// Others may begin a batch while this waits for room, and theirs has the earlier numbers.
	for hasRoom := false; !hasRoom; hasRoom = p.building == nil {
		if p.building != nil {
			p.seal()
			p.pump()
		}
		if err := p.awaitRoom(ctx); err != nil {
			return Receipt{}, err
		}
	}
	f := &flight{data: data, sequence: p.next, count: h.Count, done: make(chan struct{})}
	f.data.Stamp(batch.Header{Producer: p.open.Producer, Sequence: f.sequence})
	p.next += Sequence(f.count)
	p.enqueue(f)
	p.pump()
	p.lastWaited = false
	p.loan.recall()
	return Receipt{flight: f}, nil
}

// Generation tells a named publisher's claim from all other claims of its name. Later ones are higher.
func (p *Publisher) Generation() uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return uint64(p.open.Generation)
}

// NextBatch is Next, and also returns the whole batch that the message is in, with its trailer. The reader goes on
// after that batch's other messages, as far as they are in its range, which Cursor then shows. The bytes last until
// the next call of either method.
func (r *Reader) NextBatch(ctx context.Context) (first Message, data []byte, err error) {
	first, err = r.Next(ctx)
	if err != nil {
		return Message{}, nil, err
	}
	r.cursor.Position = min(r.batch.Header().End(), r.piece.End)
	r.body = nil
	return first, r.batch, nil
}
