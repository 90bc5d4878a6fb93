package client

import (
	"cmp"
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/transport"
)

// windowBytes bounds what a publisher keeps for resending.
const windowBytes = 8 << 20

// PublisherOptions adjusts a Publisher.
type PublisherOptions struct {
	// Name claims a producer name. Its former holder is fenced, and numbering carries on after that
	// one's last stored message: see Publisher.Next.
	Name string
	// Expect, if set, is the position that the first message must get, with each later one right
	// after it. If another producer gets in between, the publisher fails with ErrConflict, and the
	// error's position is the recording's end.
	Expect *Position
	// OnAck is called, in order and from one goroutine, as messages are acknowledged. Until it
	// returns, no later acknowledgement is taken in.
	OnAck func(first Position, count int)
	// UntilPromotion ends the publisher with ErrFenced once a standby has taken over. It is for messages that are
	// made from others, which a forced promotion may have lost: check those, and then connect a new publisher.
	UntilPromotion bool
	// AeronFrames is for Tapedeck's own Aeron recorder and importer, which use PublishBatch.
	AeronFrames bool
}

// Publisher appends to one recording. Messages are stored once each, in the order of the calls that
// published them. It is safe for concurrent use.
//
// An error that is about the publisher rather than one message or one ctx is final: all that is
// unacknowledged fails with it, and so does every later call.
type Publisher struct {
	client *Client
	onAck  func(Position, int)
	stop   context.CancelCauseFunc
	exited chan struct{}
	loan   loan
	since  Position

	untilPromotion bool
	generation     *Generation // of the first connection's site, if untilPromotion

	mu     sync.Mutex
	open   wire.PublishOpen // what the next connection will say
	limits wire.PublishOpened
	conn   *transport.Conn // nil while connecting
	stay   *stay           // in which the last connection was made
	err    error
	// firstFailure is the error of the oldest message that err left unacknowledged.
	firstFailure error

	builder  batch.Builder
	building *flight   // the batch that builder holds, if it holds one
	queue    []*flight // finished and unacknowledged, oldest first
	sent     int       // how many of queue went out on conn
	queued   int       // bytes in queue
	next     Sequence
	expected Position  // of the next batch, if open.Exact
	waiting  time.Time // since when queue has been without progress

	lastWaited bool // the newest batch was begun by a caller that waits for it

	shortestTrip time.Duration // on conn; see pipeline
	spacer       *time.Timer   // sends the batch that is being built when it is due; nil until first needed
}

// flight is one batch on its way.
type flight struct {
	buffer   *batchBuffer // nil if the caller built the batch
	data     batch.Batch  // in buffer, once it is sealed
	sentAt   time.Time    // on the present connection
	sequence Sequence
	count    int
	// gatherUntil is set if the batch was begun in a crowd, and nobody is known to wait for it.
	gatherUntil time.Time
	// arrived is the most of its bytes that the leader arrivedAt has had, short of all.
	arrived   int
	arrivedAt *leader

	done     chan struct{}
	position Position
	err      error
}

// Receipt stands for one published message. It is a small value that costs no allocation.
type Receipt struct {
	flight *flight
	index  int
}

// Wait returns the message's position once a majority holds it. If ctx ends first, the error is
// ErrOutcomeUnknown: the publisher goes on trying, and Wait may be called again.
func (r Receipt) Wait(ctx context.Context) (Position, error) {
	select {
	case <-r.flight.done:
	case <-ctx.Done():
		select {
		case <-r.flight.done:
		default:
			return 0, outcomeUnknown(context.Cause(ctx))
		}
	}
	if r.flight.err != nil {
		return 0, r.flight.err
	}
	return r.flight.position + Position(r.index), nil
}

// Publisher connects a new publisher to an active recording, or to the newest day if that has rolled. It goes on
// through later rolls. ctx bounds only the connecting.
func (c *Client) Publisher(ctx context.Context, id RecordingID, options PublisherOptions) (*Publisher, error) {
	p := &Publisher{client: c, onAck: options.OnAck, exited: make(chan struct{}), loan: newLoan()}
	p.open = wire.PublishOpen{Recording: id, Producer: batch.ProducerID(rand.Uint64() | 1<<63), Name: options.Name}
	p.open.Pulses = true
	p.untilPromotion = options.UntilPromotion
	if options.Expect != nil {
		p.open.Exact, p.expected = true, *options.Expect
	}
	if options.Name != "" {
		if err := checkText("producer", options.Name); err != nil {
			return nil, err
		}
		claim := api.Claim{Once: api.NewOnce(), Name: options.Name, Frames: options.AeronFrames}
		claimed, err := post[api.Claimed](ctx, c, api.For(api.ClaimPath, id), claim)
		if err != nil {
			return nil, err
		}
		p.open.Producer = claimed.Producer
		p.open.Generation = claimed.Generation
		p.next = claimed.Next
		p.since = claimed.Since
		p.open.Acked = claimed.AsOf // Next counts as an acknowledgement of all before it
	}
	conn, to, err := p.connect(ctx, c.timeout)
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancelCause(context.Background())
	p.stop = stop
	go p.run(running, conn, to)
	return p, nil
}

// Next is the sequence number that the next message will get. On a named publisher that has
// published nothing yet, it is how many messages the name has stored.
func (p *Publisher) Next() Sequence {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.next
}

// Since is a position below which the publisher's name has stored nothing, so that a search can skip earlier days.
func (p *Publisher) Since() Position { return p.since }

// MaxMessageSize is the leader's limit on one message, in bytes.
func (p *Publisher) MaxMessageSize() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limits.MaxMessageSize
}

// SizeAdvice tells a person what to do about a message over MaxMessageSize, which depends on what sets that limit.
func (p *Publisher) SizeAdvice() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limits.SizeAdvice()
}

// Publish appends one message and returns its position once a majority holds it.
func (p *Publisher) Publish(ctx context.Context, message []byte) (Position, error) {
	p.mu.Lock()
	receipt, err := p.add(ctx, message)
	p.stopGathering()
	var borrowed *transport.Conn
	if err == nil && receipt.index == 0 {
		p.lastWaited = true
		borrowed = p.loan.take()
	}
	p.mu.Unlock()
	if err != nil {
		return 0, err
	}
	if borrowed != nil {
		p.readOwnAck(ctx, borrowed)
	}
	return receipt.Wait(ctx)
}

// PublishAsync copies the message and sends it, at once if the path has room and otherwise with
// the next batch. It waits only while the window is full. An error means that this message was not
// taken; Flush tells what became of earlier ones.
func (p *Publisher) PublishAsync(ctx context.Context, message []byte) (Receipt, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	receipt, err := p.add(ctx, message)
	if err == nil && receipt.index == 0 {
		p.lastWaited = false
		p.loan.recall()
	}
	return receipt, err
}

// add puts a message into a batch. The caller holds mu, which is released while the window is full.
func (p *Publisher) add(ctx context.Context, message []byte) (Receipt, error) {
	if len(message) > p.limits.MaxMessageSize {
		return Receipt{}, fault.New(fault.TooLarge,
			"a message of %d bytes is over the limit of %d; %s",
			len(message), p.limits.MaxMessageSize, p.limits.SizeAdvice())
	}
	for p.building == nil || !p.builder.Fits(message, p.limits.BatchSize) {
		if p.building != nil {
			p.seal()
			p.pump()
		}
		if err := p.awaitRoom(ctx); err != nil {
			return Receipt{}, err
		}
		if p.building == nil {
			p.begin(message)
		}
	}
	receipt := Receipt{p.building, p.builder.Count()}
	if need := p.builder.SizeWith(message); need > len(p.building.buffer.bytes) {
		p.grow(need)
	}
	p.builder.Add(message)
	p.next++
	if receipt.index == 0 {
		p.pump() // which sends the batch, or leaves it to an acknowledgement or the spacer
	}
	return receipt, nil
}

// windowIsFull reports whether the publisher keeps as much for resending as it may. The caller holds mu.
func (p *Publisher) windowIsFull() bool {
	return len(p.queue) >= wire.Window-1 || p.queued >= windowBytes
}

// awaitRoom waits until another batch may begin. The caller holds mu, which is released meanwhile.
func (p *Publisher) awaitRoom(ctx context.Context) error {
	for p.err == nil && ctx.Err() == nil && p.windowIsFull() {
		oldest := p.queue[0].done
		p.mu.Unlock()
		select {
		case <-oldest:
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	if p.err != nil {
		return p.err
	}
	return context.Cause(ctx)
}

// begin starts an empty batch with room for its first message. The caller holds mu.
func (p *Publisher) begin(message []byte) {
	p.builder.Reset(nil)
	size := p.builder.SizeWith(message)
	if last := len(p.queue) - 1; last >= 0 {
		// A busy publisher's next batch is like its last, and growing into that size would copy it.
		size = max(size, min(len(p.queue[last].data), p.limits.BatchSize))
	}
	p.building = &flight{buffer: takeBuffer(size), sequence: p.next, done: make(chan struct{})}
	p.builder.Reset(p.building.buffer.bytes)
	if p.client.isCrowded() {
		p.building.gatherUntil = time.Now().Add(gatherTime)
	}
}

// grow moves the batch that is being built to a buffer of at least need bytes. The caller holds mu.
func (p *Publisher) grow(need int) {
	small := p.building.buffer
	roomy := min(4*len(small.bytes), p.limits.BatchSize) // large steps copy less
	p.building.buffer = takeBuffer(max(need, roomy))
	p.builder.MoveTo(p.building.buffer.bytes)
	small.release()
}

// seal finishes the batch that is being built, and queues it. The caller holds mu.
func (p *Publisher) seal() {
	f := p.building
	f.count = p.builder.Count()
	f.data = p.builder.Finish(p.open.Producer, f.sequence)
	p.builder.Reset(nil) // an idle publisher must not keep the buffer from the collector
	p.building = nil
	p.enqueue(f)
}

// enqueue puts a finished batch behind those that are unacknowledged. The caller holds mu.
func (p *Publisher) enqueue(f *flight) {
	if p.open.Exact {
		h := f.data.Header()
		h.First = p.expected
		p.expected += Position(f.count)
		f.data.Stamp(h)
	}
	if len(p.queue) == 0 {
		p.waiting = time.Now()
		p.client.waitingPublishers.Add(1)
	}
	p.queue = append(p.queue, f)
	p.queued += len(f.data)
}

// pump sends what may go now. If the socket is full it leaves the rest to the next acknowledgement.
// The caller holds mu.
func (p *Publisher) pump() {
	if p.building != nil && p.isDue() {
		p.seal()
	}
	for p.conn != nil && p.sent < len(p.queue) {
		// The first batch always goes, or no acknowledgement would come to send the rest.
		if p.sent > 0 && p.conn.Backlog() >= p.limits.BatchSize/2 {
			return
		}
		f := p.queue[p.sent]
		f.sentAt = time.Now()
		_ = p.conn.Post(wire.Batch, f.data) // a failure shows on the next read
		p.sent++
	}
}

// Flush waits until all that was published before the call is acknowledged.
func (p *Publisher) Flush(ctx context.Context) error {
	p.mu.Lock()
	p.stopGathering()
	last, err := p.building, p.err
	if last == nil && len(p.queue) > 0 {
		last = p.queue[len(p.queue)-1]
	}
	p.mu.Unlock()
	if last == nil {
		return p.unsettled(err)
	}
	if _, err := (Receipt{flight: last}).Wait(ctx); err != nil {
		return p.unsettled(err)
	}
	return nil
}

// Done is closed once the publisher has failed for good or was closed. An idle one may hear that it is
// fenced only when it next publishes.
func (p *Publisher) Done() <-chan struct{} { return p.exited }

// Err returns the error that ended the publisher, or nil.
func (p *Publisher) Err() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.firstFailure, p.err)
}

// Close flushes the publisher and disconnects it. If ctx ends first, what is unacknowledged is
// left with ErrOutcomeUnknown.
func (p *Publisher) Close(ctx context.Context) error {
	err := p.Flush(ctx)
	p.stop(errPublisherClosed)
	<-p.exited
	return err
}
