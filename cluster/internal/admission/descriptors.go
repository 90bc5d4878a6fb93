package admission

import (
	"context"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

const (
	spareDescriptors = 16
	// shortageLasts is how long a shortage is still reported after its last sign.
	shortageLasts = 10 * time.Second
)

// Descriptors fits clients' connections to the process's limit on open files, and frees some if they
// run out all the same. It reads the limit at each use, so it follows one that changes. It is safe for
// concurrent use.
type Descriptors struct {
	limit func() int
	log   zerolog.Logger

	mu     sync.Mutex // may be taken under the lobby's lock
	lobby  *lobby     // nil until the member serves
	seated rules.Seated
	hosts  map[string]int // each host's part of seated.All
	// spares are open only to be closed, when the limit is lowered below what the clients already have.
	spares    []*os.File
	closed    bool
	shortages uint64
	lastShort time.Time
	trouble   string // what happened at lastShort
}

// NewDescriptors takes the function that reads the limit. Call Close afterwards.
func NewDescriptors(limit func() int, log zerolog.Logger) *Descriptors {
	d := &Descriptors{limit: limit, log: log, hosts: map[string]int{}}
	d.keepSpares()
	return d
}

// Close gives the spare descriptors back.
func (d *Descriptors) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	d.dropSpares()
}

// keepSpares opens the spares that are missing, as far as it can. It needs d.mu.
func (d *Descriptors) keepSpares() {
	for len(d.spares) < spareDescriptors && !d.closed {
		spare, err := os.Open(os.DevNull)
		if err != nil {
			return
		}
		d.spares = append(d.spares, spare)
	}
}

// dropSpares needs d.mu.
func (d *Descriptors) dropSpares() {
	for _, spare := range d.spares {
		_ = spare.Close() // never written
	}
	d.spares = nil
}

// Take counts the descriptors of a connection or a socket until giveBack, or refuses it.
func (d *Descriptors) Take(use rules.Use, host string) (giveBack func(), err error) {
	limit := d.limit()
	d.mu.Lock()
	defer d.mu.Unlock()
	seated := d.seated
	seated.Host = d.hosts[host]
	if !rules.ShareOfClients(limit).Admits(use, seated) {
		d.noteCrowded(limit)
		return nil, fault.New(fault.Limit, "this member is serving all the connections that its limit of %d open "+
			"files allows; close one, or raise that limit (LimitNOFILE, ulimit -n)", limit)
	}
	if !d.short() {
		d.keepSpares()
	}
	d.count(use, host, use.Descriptors())
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.count(use, host, -use.Descriptors())
	}, nil
}

// count needs d.mu.
func (d *Descriptors) count(use rules.Use, host string, change int) {
	d.seated.All += change
	if use == rules.ForRequest {
		d.seated.Requests += change
	}
	d.hosts[host] += change
	if d.hosts[host] == 0 {
		delete(d.hosts, host)
	}
}

// crowded reports whether so many sockets in the lobby are too many, in which case the caller closes one.
func (d *Descriptors) crowded(waiting int) bool {
	limit := d.limit()
	d.mu.Lock()
	defer d.mu.Unlock()
	crowded := waiting > rules.ShareOfClients(limit).Idle(d.seated)
	if crowded {
		d.noteCrowded(limit)
	}
	return crowded
}

// Relieve is for when a call has found no descriptor. It frees some, if any can be done without.
func (d *Descriptors) Relieve(cause error) (freed bool) {
	d.mu.Lock()
	waiting := d.lobby
	freed = len(d.spares) > 0
	d.dropSpares()
	d.mu.Unlock()
	if waiting != nil && waiting.makeRoom(!freed) {
		freed = true
	}

	limit := d.limit()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.note(fmt.Sprintf("has run out of file descriptors (%v); raise its limit of %d open files, or the machine's",
		cause, limit))
	return freed
}

// noteCrowded needs d.mu.
func (d *Descriptors) noteCrowded(limit int) {
	d.note(fmt.Sprintf("is short of file descriptors, and turns connections away; raise its limit of %d open files",
		limit))
}

// note records a sign of a shortage, and logs the first. It needs d.mu.
func (d *Descriptors) note(trouble string) {
	if !d.short() {
		d.log.Warn().Msg("the member " + trouble)
	}
	d.shortages++
	d.lastShort = time.Now()
	d.trouble = trouble
}

// short needs d.mu.
func (d *Descriptors) short() bool { return d.shortages > 0 && time.Since(d.lastShort) < shortageLasts }

// Troubles names a present shortage, in words that go after the member's name.
func (d *Descriptors) Troubles() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.short() {
		return nil
	}
	return []string{d.trouble}
}

// Shortages counts the connections that were turned away for the limit, and the calls that found no descriptor.
func (d *Descriptors) Shortages() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.shortages
}

// Retry repeats a call that finds no descriptor, for as long as some can be freed.
func (d *Descriptors) Retry(call func() error) error {
	for {
		err := call()
		if !vfs.OutOfDescriptors(err) || !d.Relieve(err) {
			return err
		}
	}
}

func (d *Descriptors) connect(call func() (net.Conn, error)) (conn net.Conn, err error) {
	err = d.Retry(func() error {
		conn, err = call()
		return err
	})
	return conn, err
}

// Dial connects to an address.
type Dial = func(ctx context.Context, address string) (net.Conn, error)

// Dialing returns dial, made to free a descriptor if it finds none.
func (d *Descriptors) Dialing(dial Dial) Dial {
	return func(ctx context.Context, address string) (net.Conn, error) {
		return d.connect(func() (net.Conn, error) { return dial(ctx, address) })
	}
}

// Accepting is Dialing for a listener. If nothing can be freed, net/http tries again in a moment.
func (d *Descriptors) Accepting(listener net.Listener) net.Listener {
	return relievedListener{listener, d}
}

type relievedListener struct {
	net.Listener
	descriptors *Descriptors
}

func (l relievedListener) Accept() (net.Conn, error) { return l.descriptors.connect(l.Listener.Accept) }
