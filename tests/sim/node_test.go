package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/aerontest"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

const (
	dataDir     = "/data"
	diskReserve = 1 << 20
)

// node is one machine, and the member that runs on it.
type node struct {
	world   *world
	site    *site
	name    string
	host    memnet.Host
	disk    *crashfs.Disk
	config  cluster.Config
	skew    atomic.Int64 // of its wall clock
	process *process     // the latest
	// powerOn, while the machine is off, lets its traffic through again.
	powerOn func()
	// lastLoss is what the latest power loss did to its unsynced data.
	lastLoss crashfs.Loss
	// slowness is set while its disk takes time.
	slowness atomic.Pointer[slowness]
	// storeTrouble is set while its requests to the cold store go wrong.
	storeTrouble atomic.Pointer[storeTrouble]
}

// process is one call of cluster.Run.
type process struct {
	files   *crashfs.Process
	sockets *memnet.Process
	stop    context.CancelFunc
	exited  chan struct{}
	err     error // set before exited is closed
	// halted ends once the process has lost its network and its disk.
	halted   context.Context
	noteHalt context.CancelFunc
	// onDiskCall, if set, sees each call to the disk before it is made.
	onDiskCall atomic.Pointer[func(crashfs.Op)]
}

func (n *node) address() string { return string(n.host) + ":7101" }

func (n *node) running() bool {
	if n.process == nil {
		return false
	}
	select {
	case <-n.process.exited:
		return false
	default:
		return true
	}
}

// start runs the member unless it is running, and does not wait for it.
func (n *node) start() {
	if n.running() {
		return
	}
	if n.powerOn != nil {
		n.powerOn()
		n.powerOn = nil
	}
	p := &process{sockets: n.world.network.Start(n.host), exited: make(chan struct{})}
	p.halted, p.noteHalt = context.WithCancel(context.Background())
	awaitDisk := func(op crashfs.Op, path string) { n.awaitDisk(p, op, path) }
	p.files = n.disk.Start(func(op crashfs.Op, path string) {
		awaitDisk(op, path)
		if watch := p.onDiskCall.Load(); watch != nil {
			(*watch)(op)
		}
	})
	n.secure()
	config := n.config
	if n.world.aeron {
		config.AeronListen = string(n.host) + ":8010"
	}
	config.Log = zerolog.New(n.world.log).Level(logLevel())
	config.Env = cluster.Env{
		Network:   p.sockets,
		Datagrams: binder(p.sockets),
		FS:        memberFS{p.files, awaitDisk},
		WallClock: func(now time.Time) time.Time { return now.Add(time.Duration(n.skew.Load())) },
		Random:    n.world.ids,
	}
	if store := n.site.store; store != nil {
		config.Env.Bucket = store.Through(func(ctx context.Context) error { return n.reachStore(ctx, p) })
	}
	ctx, stop := context.WithCancel(context.Background())
	p.stop, n.process = stop, p
	go func() {
		defer close(p.exited)
		p.err = cluster.Run(ctx, config)
		p.sockets.Kill()
		n.world.logf("%s has exited: %v", n.name, p.err)
	}()
}

// secure gives the member a certificate, if the world has keys and it has none yet.
func (n *node) secure() {
	authority, c := n.world.keys.Authority, &n.config
	if authority == nil || c.TLSCert != "" {
		return
	}
	files := authority.Member(n.name, string(n.host))
	c.TLSCert, c.TLSKey, c.TLSCA, c.Tokens = files.Cert, files.Key, files.CA, authority.TokensFile()
	c.SourceTLSCA, c.SourceTokenFile = files.CA, n.world.keys.SourceTokenFile
	c.Insecure = false
}

func binder(sockets *memnet.Process) func(netip.AddrPort) (aerontest.Conn, error) {
	return func(at netip.AddrPort) (aerontest.Conn, error) { return sockets.Bind(at) }
}

// halt takes the network and the disk from the process in one instant. Its goroutines then fail and
// end, and nothing that they do on the way can be seen. Any goroutine may call it.
func (p *process) halt(silently bool) {
	if silently {
		p.sockets.Vanish()
	}
	p.sockets.Kill()
	p.files.Kill()
	p.noteHalt()
}

// awaitExit is for a process that was halted.
func (n *node) awaitExit() {
	select {
	case <-n.process.exited:
	case <-time.After(patience):
		n.world.t.Fatalf("%s still runs, without a network or a disk", n.name)
	}
	n.process.stop()
}

// kill stops all of the members in the same instant.
func kill(nodes ...*node) {
	for _, n := range nodes {
		n.process.halt(false)
	}
	for _, n := range nodes {
		n.awaitExit()
	}
}

var losses = []crashfs.Loss{
	crashfs.Everything, crashfs.Everything, crashfs.Everything, crashfs.Some, crashfs.Some,
	crashfs.Holes, crashfs.Scattered, crashfs.Nothing,
}

// losePower leaves the machines off, and their disks as the power loss left them.
func losePower(random *rand.Rand, nodes ...*node) {
	for _, n := range nodes {
		n.process.halt(true)
		n.powerOn = n.world.network.Hold(touching(n))
	}
	for _, n := range nodes {
		n.awaitExit()
		loss := losses[random.IntN(len(losses))]
		n.world.logf("%s loses of its unsynced data: %s", n.name, loss)
		n.disk.LosePower(loss, rand.New(rand.NewPCG(random.Uint64(), 0)))
		n.lastLoss = loss
	}
}

func (n *node) mayHaveHoles() bool {
	return n.lastLoss != crashfs.Everything && n.lastLoss != crashfs.Nothing
}

// seededBytes is a random source that many goroutines may read.
type seededBytes struct {
	mu     sync.Mutex
	source *rand.ChaCha8
}

func newSeededBytes(seed uint64) *seededBytes {
	var key [32]byte
	copy(key[:], fmt.Sprint(seed))
	return &seededBytes{source: rand.NewChaCha8(key)}
}

func (s *seededBytes) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Read(p)
}
