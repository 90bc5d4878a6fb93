// Package plane is a member's data plane: it keeps each recording's files in step with the catalog,
// and moves batches between producers, members and readers. Who leads, and where a recording goes
// on after a failover, is decided above it.
package plane

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// Config is what a Plane needs of its member.
type Config struct {
	Self    catalog.MemberID
	FS      vfs.FS
	DataDir string
	RunDir  string
	Store   *store.Store
	Dialer  *transport.Dialer
	Clock   *clock.Clock
	// Peers lists the other members as sources of history, the leader last.
	Peers func() []transport.Target

	MaxMessageSize int
	DiskReserve    int64
	CatchUpRate    int64
	ScrubRate      int64

	// Fatal stops the member. WriteFailed says that a span has ended because its leader could not write.
	Fatal       func(error)
	WriteFailed func(error)
	Log         zerolog.Logger
}

// Plane is safe for concurrent use.
type Plane struct {
	Config
	ledger *ledger.Ledger
	disk   disk
	Meters Meters

	reconciled atomic.Pointer[catalog.Catalog] // what every stream reflects; nil until Start
	// Changed is notified after each new catalog is reconciled.
	Changed wait.Broadcast

	mu      sync.RWMutex // never held while a stream is locked
	streams map[catalog.RecordingID]*Replica
	links   map[catalog.MemberID]*link

	leading  atomic.Uint64            // the epoch that this process opened and still leads, or 0
	upstream atomic.Pointer[upstream] // the connection to the leader

	reconcileBell, catchUpBell, repairBell, sweepBell, trustBell wait.Bell

	sweeping     sync.Mutex
	catchUpLimit *rate.Limiter
	catchUp      progress
	shunned      shunned
	historySent  atomic.Int64
	// What keeps failing in the background, for status. Each is nil while all is well.
	sweepFailure, markFailure atomic.Pointer[error]

	workers sync.WaitGroup
}

// New returns a plane that does nothing until Start.
func New(config Config) *Plane {
	return &Plane{
		Config: config, disk: disk{fs: config.FS, dir: config.DataDir, reserve: config.DiskReserve},
		streams: map[catalog.RecordingID]*Replica{}, links: map[catalog.MemberID]*link{},
		reconcileBell: wait.NewBell(), catchUpBell: wait.NewBell(), repairBell: wait.NewBell(),
		sweepBell: wait.NewBell(), trustBell: wait.NewBell(),
		catchUpLimit: newLimiter(config.CatchUpRate), Meters: newMeters(),
	}
}

// Start recovers every log and settles, durably, where this member is suspect. Only then does the
// plane answer anyone. It works until ctx ends. No recording starts with a better standing than atBest.
func (p *Plane) Start(ctx context.Context, atBest ledger.Standing) (err error) {
	if p.ledger, err = ledger.Open(p.FS, p.DataDir, p.RunDir, p.Self); err != nil {
		return err
	}
	if atBest != ledger.Trusted {
		p.ledger.ForgetMarkedCommits()
	}
	c := p.Store.Applied()
	if err := p.lowerStandings(c, atBest); err != nil {
		return err
	}
	if p.Store.Rebuilding() {
		if err := p.Store.FinishRebuild(); err != nil {
			return err
		}
	}
	ends := ledger.Ends{}
	for _, r := range c.Recordings {
		acknowledged, _ := p.ledger.Acknowledged(r)
		s, err := p.openStream(r, acknowledged)
		if err != nil {
			return err
		}
		ends[r.ID] = s.log.End()
	}
	if err := p.ledger.Activate(ends); err != nil {
		return err
	}
	if err := p.reconcile(c); err != nil {
		return err
	}
	p.sweepBell.Ring()
	for _, work := range []func(context.Context){
		p.keepReconciled, p.keepCaughtUp, p.keepRepaired, p.keepSwept, p.keepTrustSaved, p.keepMarks, p.scrub,
	} {
		p.workers.Go(func() { work(ctx) })
	}
	return nil
}

// Close waits for the plane's work, whose context must have ended, and releases the files. If clean,
// it first syncs everything and records that.
func (p *Plane) Close(clean bool) error {
	streams := p.all()
	for _, s := range streams {
		s.retire()
	}
	p.workers.Wait()
	clean = clean && p.Reconciled() != nil
	var err error
	ends := ledger.Ends{}
	for _, s := range p.all() {
		if clean {
			err = errors.Join(err, s.log.Checkpoint())
		}
		ends[s.id] = s.log.End()
		err = errors.Join(err, s.log.Close())
	}
	switch {
	case p.ledger == nil:
		return err
	case clean && err == nil:
		return p.ledger.CloseClean(ends)
	}
	return errors.Join(err, p.ledger.Close())
}

// Reconciled is the newest catalog that the files match, or nil before Start has finished.
func (p *Plane) Reconciled() *catalog.Catalog { return p.reconciled.Load() }

// Await returns a reconciled catalog that reflects index.
func (p *Plane) Await(ctx context.Context, index catalog.Index) (*catalog.Catalog, error) {
	err := p.Changed.Await(ctx, func() bool { return p.Reconciled() != nil && p.Reconciled().Index >= index })
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%s has not yet applied catalog entry %d", p.Self.Name(), index)
	}
	return p.Reconciled(), nil
}

// Replica returns a recording's stream.
func (p *Plane) Replica(id catalog.RecordingID) (*Replica, error) {
	p.mu.RLock()
	s := p.streams[id]
	p.mu.RUnlock()
	if s != nil {
		return s, nil
	}
	if _, err := p.Store.Applied().Recording(id); err != nil {
		return nil, err
	}
	return nil, fault.New(fault.Unavailable, "%s has not opened recording %d yet", p.Self.Name(), id)
}

func (p *Plane) all() []*Replica {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Collect(maps.Values(p.streams))
}

func (p *Plane) openStream(r *catalog.Recording, acknowledged batch.Position) (*Replica, error) {
	s := &Replica{plane: p, id: r.ID, trustAt: catalog.Unbounded, standing: p.ledger.Standing(r.ID)}
	var err error
	if s.log, err = p.Store.OpenLog(r, acknowledged, openingWitness{(*witness)(s), r}); err != nil {
		return nil, err
	}
	s.shown.Store(&View{Recording: r})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.streams[r.ID] = s
	return s, nil
}

// Stalled is how long the oldest unfinished write or sync of a segment has been running.
func (p *Plane) Stalled() (longest time.Duration) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, s := range p.streams {
		longest = max(longest, s.writing.elapsed(), s.syncing.elapsed())
	}
	return longest
}

// stopwatch times an operation that may hang, for a reader that must not.
type stopwatch struct{ began atomic.Int64 }

var processStart = time.Now()

func (w *stopwatch) start() { w.began.Store(int64(time.Since(processStart)) | 1) }
func (w *stopwatch) stop()  { w.began.Store(0) }

func (w *stopwatch) elapsed() time.Duration {
	if began := w.began.Load(); began != 0 {
		return time.Since(processStart) - time.Duration(began)
	}
	return 0
}
