package plane

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/space"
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
	Patience       rules.Patience

	// Fatal stops the member. WriteFailed says that a span has ended because its leader could not write.
	// Both may be called with a replica locked, so they must neither block nor call the plane.
	Fatal       func(error)
	WriteFailed func(error)
	Log         zerolog.Logger
}

// Plane is safe for concurrent use.
type Plane struct {
	Meters Meters
	// Changed is notified after each new catalog is reconciled.
	Changed wait.Broadcast

	self           catalog.MemberID
	fs             vfs.FS
	dataDir        string
	runDir         string
	maxMessageSize int
	scrubRate      int64
	patience       rules.Patience

	store       *store.Store
	dialer      *transport.Dialer
	clock       *clock.Clock
	ledger      *ledger.Ledger // nil until Start
	disk        *space.Disk
	peers       func() []transport.Target
	fatal       func(error)
	writeFailed func(error)
	log         zerolog.Logger

	mu       sync.RWMutex                     // guards the five below
	replicas map[catalog.RecordingID]*Replica // those that are open
	idle     map[*Replica]time.Time           // stopped ones, with when their last user left
	backlog  backlog
	purged   []catalog.RecordingID // whose folders are still to be removed
	links    map[catalog.MemberID]*link

	doors       doors
	unopened    unopened
	callingRoll atomic.Bool // some recordings at rest have not been looked for since the start

	target      atomic.Pointer[catalog.Catalog] // what a recording is woken with; nil unless the plane is at work
	reconciled  atomic.Pointer[catalog.Catalog] // what every replica reflects; nil until Start
	leading     atomic.Uint64                   // the epoch that this process opened and still leads, or 0
	upstream    atomic.Pointer[upstream]        // the connection to the leader, or nil
	room        roomCount
	pressure    pressure
	pace        atomic.Pointer[pace] // nil unless producers are slowed
	paceWaiters atomic.Int32         // producers that a pace is holding back just now
	written     writeCount
	pulse       pulse
	wideBuffers transport.WideBuffers // for producers' sessions

	// Each bell wakes one of the workers.
	reconcileBell wait.Bell
	catchUpBell   wait.Bell
	repairBell    wait.Bell
	sweepBell     wait.Bell
	restBell      wait.Bell
	reopenBell    wait.Bell
	trustBell     wait.Bell
	workers       sync.WaitGroup

	sweeping     sync.Mutex // lets one Sweep run at a time
	listed       bool       // under sweeping: the folders that earlier runs left have been looked through
	copyPace     *copyPace
	copyJudge    copyJudge
	catchUp      progress
	shunned      shunned
	historySent  atomic.Int64 // bytes
	sweepTrouble trouble
	markTrouble  trouble
}

// New returns a plane that does nothing until Start.
func New(config Config) *Plane {
	p := &Plane{
		Meters: newMeters(),

		self:           config.Self,
		fs:             config.FS,
		dataDir:        config.DataDir,
		runDir:         config.RunDir,
		maxMessageSize: config.MaxMessageSize,
		scrubRate:      config.ScrubRate,
		patience:       config.Patience,

		store:       config.Store,
		dialer:      config.Dialer,
		clock:       config.Clock,
		disk:        space.NewDisk(config.FS, config.DataDir, config.DiskReserve),
		peers:       config.Peers,
		fatal:       config.Fatal,
		writeFailed: config.WriteFailed,
		log:         config.Log,

		replicas: map[catalog.RecordingID]*Replica{},
		idle:     map[*Replica]time.Time{},
		links:    map[catalog.MemberID]*link{},

		reconcileBell: wait.NewBell(),
		catchUpBell:   wait.NewBell(),
		wideBuffers:   transport.NewWideBuffers(wideSessions),
		repairBell:    wait.NewBell(),
		sweepBell:     wait.NewBell(),
		restBell:      wait.NewBell(),
		reopenBell:    wait.NewBell(),
		trustBell:     wait.NewBell(),

		written:  writeCount{bell: wait.NewBell()},
		copyPace: newCopyPace(config.CatchUpRate),
	}
	p.pulse.born = time.Now()
	p.pulse.peerDisk.store(unknownDelay)
	return p
}

// Reconciled is the newest catalog that the files match, or nil before Start has finished. Unlike the
// store's newest catalog, it has its fence up.
func (p *Plane) Reconciled() *catalog.Catalog { return p.reconciled.Load() }

// Await returns a reconciled catalog that reflects index.
func (p *Plane) Await(ctx context.Context, index catalog.Index) (*catalog.Catalog, error) {
	err := p.Changed.Await(ctx, func() bool {
		c := p.Reconciled()
		return c != nil && c.Index >= index
	})
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%s has not yet applied catalog entry %d", p.self.Name(), index)
	}
	return p.Reconciled(), nil
}

// findReplica returns nil for a recording that is not open. It takes p.mu.
func (p *Plane) findReplica(id catalog.RecordingID) *Replica {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.replicas[id]
}

// allReplicas lists the open replicas, in no order. It takes p.mu.
func (p *Plane) allReplicas() []*Replica {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return slices.Collect(maps.Values(p.replicas))
}

// eachLocked calls do for every replica that has been reconciled. It takes each one's lock for the call.
func (p *Plane) eachLocked(do func(*Replica)) {
	for _, r := range p.allReplicas() {
		r.mu.Lock()
		if r.recording != nil {
			do(r)
		}
		r.mu.Unlock()
	}
}

// Stalled is how long the oldest unfinished write or sync of a segment has been running.
func (p *Plane) Stalled() (longest time.Duration) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, r := range p.replicas {
		longest = max(longest, r.writing.Elapsed(), r.syncing.Elapsed())
	}
	return longest
}
