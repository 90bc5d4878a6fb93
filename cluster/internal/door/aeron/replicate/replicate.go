// Package replicate copies a recording from another Aeron archive, when an Aeron client asks for that.
//
// The member that was asked becomes a client of the source, and records a replay from it. As in a stock archive, a
// replication that is cut short does not resume by itself: the client asks again, naming the copy as destination.
package replicate

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"sync"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/record"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
)

// maxRunning bounds the sockets of replications that are still connecting. Later, max_recordings counts them too.
const maxRunning = 64

// errStopped ends a replication whose end somebody has asked for, and is no failure.
var errStopped = errors.New("the replication was stopped")

// ID names a replication on one member. Its signals and errors have it as their correlation id.
type ID int64

// Config is what a Replicator uses.
type Config struct {
	Service  *service.Service
	Recorder *record.Recorder
	Sockets  *sockets.Pool
	Log      zerolog.Logger
}

// Asker is the client that wants a replication.
type Asker struct {
	Caller service.Caller
	Host   netip.Addr
	// Right stops the replication when it ends, as it does when the caller's token is withdrawn.
	Right context.Context
	// Signal and Failed tell the client what comes of it. They must not block. Signal's Session is not set.
	Signal func(*control.Signal)
	Failed func(ID, error)
}

// Replicator has one member's replications. It is safe for concurrent use.
type Replicator struct {
	config  Config
	running sync.WaitGroup

	mu     sync.Mutex
	stops  map[ID]context.CancelCauseFunc
	alive  map[ID]bool // those that can be stopped, and those that are stopping their copies
	closed bool
}

// New returns a replicator with no replications.
func New(config Config) *Replicator {
	return &Replicator{config: config, stops: map[ID]context.CancelCauseFunc{}, alive: map[ID]bool{}}
}

// Start checks a request, and returns before the source is asked anything. ctx bounds only that.
func (r *Replicator) Start(ctx context.Context, asker Asker, request *control.Request) (ID, error) {
	if err := asker.Caller.Needs(access.Admin); err != nil {
		return 0, err
	}
	p, err := r.makePlan(ctx, asker, request)
	if err != nil {
		return 0, err
	}
	// A random id is none of the client's own correlation ids, and none of another member's replications.
	c := &copying{config: r.config, id: ID(rand.Int64()), asker: asker, plan: p, request: *request}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return 0, peer.ErrStopping
	case len(r.stops) >= maxRunning:
		return 0, control.Errorf(control.MaxRecordings, "%s is running %d replications, which is its limit; "+
			"wait for one to end, or ask another member", r.config.Service.Self.Name, maxRunning)
	}
	if c.lease, err = r.config.Sockets.Open(p.port); err != nil {
		return 0, sockets.CannotBind(netip.AddrPortFrom(r.config.Sockets.Policy.Address(), p.port), err)
	}
	life, stop := context.WithCancelCause(asker.Right)
	r.stops[c.id], r.alive[c.id] = stop, true
	r.running.Go(func() {
		defer c.lease.Release()
		err := c.run(life, stop)
		r.forget(c.id)
		c.conclude(life, err)
		stop(nil)
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.alive, c.id)
	})
	return c.id, nil
}

func (r *Replicator) forget(id ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.stops, id)
}

// Stop ends a replication. What it has copied stays, and its signals follow.
func (r *Replicator) Stop(caller service.Caller, id ID) error {
	if err := caller.Needs(access.Admin); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	stop := r.stops[id]
	if stop == nil {
		return control.Errorf(control.UnknownReplication, "%s is running no replication %d; "+
			"it has ended, or it must be stopped on the member that began it", r.config.Service.Self.Name, id)
	}
	stop(errStopped)
	return nil
}

// Close stops every replication, and waits for that.
func (r *Replicator) Close() {
	r.mu.Lock()
	r.closed = true
	for _, stop := range r.stops {
		stop(peer.ErrStopping)
	}
	r.mu.Unlock()
	r.running.Wait()
}
