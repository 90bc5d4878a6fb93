package transport

import (
	"bufio"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Silence alone says nothing about a connection, since its peer may be frozen or cut off. It is dead if it
// stays silent while the same address keeps answering on a fresh connection, the probe.
const (
	// deadAfter is the least silence that counts. It lets TCP send a packet three times.
	deadAfter = 700 * time.Millisecond
	// probeAnswers are needed meanwhile. One would not do: after a pause of either process, the probe's
	// answer may simply be the first to be read, and a first pulse is yet to become due.
	probeAnswers = 5
	probeEvery   = 75 * time.Millisecond

	firstProbeTimeout = 200 * time.Millisecond
	probeTimeout      = 2 * time.Second
	probeRest         = 250 * time.Millisecond

	// countAge is how long a count of the streams' bytes serves new doubts.
	countAge = 20 * time.Millisecond
)

// ErrDead is why a connection was closed that had fallen silent while its address still answered. What was
// sent on it may have arrived.
var ErrDead = errors.New("the connection went silent while a new one worked, as when a firewall forgets it")

// doubt is a connection that owes a sign of life.
type doubt struct {
	since     time.Time // when the silence began to count
	lastHeard time.Time // the connection worked then
	spoke     func() bool
	kill      func()

	// The route's lock guards these.
	answers int           // by the probe, to questions that were put after the doubt arose
	streams []streamCount // the route's, from just before the doubt arose
}

// streamCount is what a stream had received at some time.
type streamCount struct {
	stream   *Conn
	opened   time.Time
	received int64
}

// Doubt is for a caller that has heard nothing on a stream from Dialer.Open for longer than the peer should
// ever be silent. It returns at once, and may be called again and again. The caller must go on reading.
//
// The Dialer then tries the address on a fresh connection. If that keeps answering until the stream has
// been silent for 700 ms, it closes the stream, every idle connection to the address, and every other
// stream there that is silent too and was open when this one last worked. Their reads fail, and their
// owners dial again. If a byte arrives first, or the address does not answer, the stream stays open. A
// caller need not wait for the verdict: closing a doubted stream also closes the idle connections.
//
// Do and Call need none of this, since they watch their own connections in the same way.
func (c *Conn) Doubt(silentFor time.Duration) {
	if c.route == nil {
		return
	}
	earlier := c.doubt.Load()
	if earlier != nil && !earlier.spoke() {
		return
	}
	since, received := time.Now().Add(-silentFor), c.Received()
	d := &doubt{since: since, lastHeard: since, kill: c.kill, spoke: func() bool { return c.Received() != received }}
	if !c.doubt.CompareAndSwap(earlier, d) {
		return
	}
	c.route.withdraw(earlier)
	c.route.mu.Lock()
	defer c.route.mu.Unlock()
	if _, open := c.route.streams[c]; open {
		c.route.raise(d)
	}
}

func (c *Conn) kill() { c.out.abort(ErrDead) }

// Deaths returns how often the connections to each address were found dead. All that died together count once.
func (d *Dialer) Deaths() map[string]Tally {
	d.mu.Lock()
	defer d.mu.Unlock()
	deaths := map[string]Tally{}
	for address, r := range d.routes {
		r.mu.Lock()
		deaths[address] = r.deaths
		r.mu.Unlock()
	}
	return deaths
}

// raise has a doubt looked into. It needs mu.
func (r *route) raise(d *doubt) {
	d.streams = r.countStreams()
	r.doubts[d] = struct{}{}
	if r.stopProbe == nil {
		ctx, cancel := context.WithCancel(context.Background())
		r.stopProbe = cancel
		go r.keepProbing(ctx)
	}
}

// countStreams lets doubts that arise together share one count, since a busy peer puts every stream in doubt at
// once. An older count only spares more streams. It needs mu.
func (r *route) countStreams() []streamCount {
	if len(r.doubts) > 0 && time.Since(r.countedAt) < countAge {
		return r.counted
	}
	r.counted = make([]streamCount, 0, len(r.streams))
	r.countedAt = time.Now()
	for stream, opened := range r.streams {
		r.counted = append(r.counted, streamCount{stream, opened, stream.Received()})
	}
	return r.counted
}

// withdraw ends a doubt, which may be nil, about a connection that is no longer waited for. If that is
// still silent, its next caller should not have to try the idle ones in turn.
func (r *route) withdraw(d *doubt) {
	r.mu.Lock()
	open := r.settle(d)
	r.mu.Unlock()
	if open && !d.spoke() {
		r.pool.CloseIdleConnections()
	}
}

// settle removes a doubt and reports whether it was open. The probe ends with the last. It needs mu.
func (r *route) settle(d *doubt) (open bool) {
	_, open = r.doubts[d]
	delete(r.doubts, d)
	if open && len(r.doubts) == 0 {
		r.stopProbe()
		r.stopProbe = nil
		r.counted = nil
	}
	return open
}

// openDoubts settles the doubts whose connections have spoken, and returns the others.
func (r *route) openDoubts() []*doubt {
	r.mu.Lock()
	defer r.mu.Unlock()
	for d := range r.doubts {
		if d.spoke() {
			r.settle(d)
		}
	}
	return slices.Collect(maps.Keys(r.doubts))
}

// keepProbing has one probe at a time, however many connections are in doubt, until ctx ends.
func (r *route) keepProbing(ctx context.Context) {
	// Behind a load balancer the probe may be dealt to the very member that hangs, and the next to another.
	r.probe(ctx, firstProbeTimeout+4*r.roundTrip.Usual())
	for ctx.Err() == nil {
		r.probe(ctx, probeTimeout)
		pause(ctx, probeRest)
		r.openDoubts()
	}
}

// probe asks on a fresh connection until that fails or ctx ends. The first answer must come within a time.
func (r *route) probe(ctx context.Context, within time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(within, cancel)
	defer limit.Stop()
	conn, err := hedgeDial(ctx, redialPauses, r.dialPooledOnce)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = belowTLS(conn).Close() })
	for ctx.Err() == nil {
		doubts := r.openDoubts()
		if r.ask(conn) != nil {
			return
		}
		limit.Reset(probeTimeout)
		for _, d := range doubts {
			r.judge(d)
		}
		pause(ctx, probeEvery)
	}
}

// ask puts the question that net/http answers by itself, in every release and whatever the member is doing.
func (r *route) ask(conn net.Conn) error {
	request := &http.Request{
		Method: http.MethodOptions, URL: &url.URL{Opaque: "*"}, Host: r.address,
		Header: http.Header{"User-Agent": {r.dialer.Agent}},
	}
	if strings.HasPrefix(r.address, unixPrefix) {
		request.Host = "localhost"
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxHandshake)), request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// judge weighs one more answer of the probe against a doubted connection.
func (r *route) judge(d *doubt) {
	r.mu.Lock()
	if _, open := r.doubts[d]; !open || d.spoke() {
		r.mu.Unlock()
		return
	}
	d.answers++
	firstAnswer := d.answers == 1
	dead := d.answers >= probeAnswers && time.Since(d.since) >= deadAfter
	if dead {
		r.settle(d)
		if r.deaths.Since(d.lastHeard) == 0 {
			r.deaths.Add()
		}
	}
	r.mu.Unlock()

	// Idle connections cost only a dial, so they go on the first suspicion.
	if firstAnswer || dead {
		r.pool.CloseIdleConnections()
	}
	if !dead {
		return
	}
	d.kill()
	for _, then := range d.streams {
		if !then.opened.After(d.lastHeard) && then.stream.Received() == then.received {
			then.stream.kill()
		}
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
