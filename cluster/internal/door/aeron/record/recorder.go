// Package record receives the streams that Aeron clients have asked the cluster to record.
//
// Subscriptions are in the catalog, and each member receives those that are its own: the leader has every dynamic
// MDC channel, and a plain endpoint belongs to whichever member has bound it. A member keeps nothing that another
// would need. It claims a recording's producer, which fences the member before it, and asks the publisher for all
// that follows the committed byte position. The publisher still has that, because no member lets it get half a
// term ahead of the commit. docs/internals/protocol.md has the whole argument.
package record

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/sockets"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// silence is how long a publisher may be silent before its recording stops. It is a stock receiver's.
const silence = 10 * time.Second

// Config is what a Recorder uses.
type Config struct {
	Service *service.Service
	Sockets *sockets.Pool
	// MaxMemory bounds what all streams together may have received and not yet committed.
	MaxMemory int64
	Log       zerolog.Logger
}

// Recorder is one member's part in recording.
type Recorder struct {
	service *service.Service
	sockets *sockets.Pool
	log     zerolog.Logger

	memory  memory
	ports   controlPorts
	streams atomic.Int64
	// ledSince is since when this member has known of a leader without a break, or nil if it knows of none.
	ledSince atomic.Pointer[time.Time]

	mu            sync.Mutex
	subscriptions map[catalog.SubscriptionID]*subscription
	leaving       []*subscription // those that the catalog has lost, until they have let go
	followed      catalog.Index   // the catalog that subscriptions reflects
	changed       wait.Broadcast  // notified when that moves
}

// New returns a recorder, and makes it the one that answers other members.
func New(config Config) *Recorder {
	r := &Recorder{
		service: config.Service, sockets: config.Sockets, log: config.Log,
		memory:        memory{limit: config.MaxMemory},
		ports:         controlPorts{open: map[netip.AddrPort]*controlPort{}},
		subscriptions: map[catalog.SubscriptionID]*subscription{},
	}
	config.Service.Calls.AeronReceive.Answer = r.answerReceive
	return r
}

// Run follows the catalog's subscriptions until ctx ends, and then lets go of every stream without a word to its
// publisher, for another member to take over.
func (r *Recorder) Run(ctx context.Context) {
	var tending sync.WaitGroup
	defer tending.Wait()
	for ctx.Err() == nil {
		applied := r.service.Leadership.Applied.Next()
		raftChanged := r.service.Raft.Changed()
		r.noteLeader()
		r.follow(ctx, r.service.Store.Applied(), &tending)
		select {
		case <-applied:
		case <-raftChanged:
		case <-ctx.Done():
		}
	}
}

// follow tends each of a catalog's subscriptions on a goroutine of its own, and ends those that it lacks.
func (r *Recorder) follow(ctx context.Context, c *catalog.Catalog, tending *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	present := make(map[catalog.SubscriptionID]*subscription, len(c.Subscriptions))
	for _, entry := range c.Subscriptions {
		present[entry.ID] = r.subscriptions[entry.ID]
	}
	r.leaving = slices.DeleteFunc(r.leaving, (*subscription).isGone)
	for id, s := range r.subscriptions {
		if present[id] == nil {
			s.end()
			r.leaving = append(r.leaving, s)
		}
	}
	for _, entry := range c.Subscriptions {
		if present[entry.ID] == nil {
			present[entry.ID] = r.startTending(ctx, entry, tending)
		}
	}
	r.subscriptions = present
	r.followed = c.Index
	r.changed.Notify()
}

// startTending needs r.mu.
func (r *Recorder) startTending(ctx context.Context, entry catalog.Subscription, tending *sync.WaitGroup) *subscription {
	s := newSubscription(r, entry)
	ctx, s.end = context.WithCancel(ctx)
	earlier := slices.Clone(r.leaving)
	tending.Go(func() {
		// One that was stopped a moment ago may still have the same stream of the same socket.
		for _, other := range earlier {
			<-other.gone
		}
		s.tend(ctx)
	})
	return s
}

func (r *Recorder) noteLeader() {
	if r.service.Raft.State().Leader.ID == "" {
		r.ledSince.Store(nil)
	} else {
		r.ledSince.CompareAndSwap(nil, new(time.Now()))
	}
}

// wasLedThroughSilence reports whether a publisher's silence counts. A member that has lost touch with the leader
// may have been cut off from the publisher too.
func (r *Recorder) wasLedThroughSilence() bool {
	since := r.ledSince.Load()
	return since != nil && time.Since(*since) >= silence
}

// Streams is how many publishers' streams this member is receiving.
func (r *Recorder) Streams() int { return int(r.streams.Load()) }

// self is the caller of all that a subscription leads to. The client's role was checked when it subscribed.
func (r *Recorder) self() service.Caller {
	return service.Caller{Caller: access.Caller{Name: r.service.Self.Name, Role: access.Member}}
}

// receiverID is the same on every member. So a publisher's flow control takes a new leader for the receiver that it
// knows, and does not wait for the dead one.
func (r *Recorder) receiverID() int64 {
	sum := sha256.Sum256([]byte(r.service.Self.Cluster()))
	return int64(binary.LittleEndian.Uint64(sum[:]) | 1) // 0 would ask for a random one
}
