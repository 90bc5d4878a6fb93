package sim

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/tests/sim/durable"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
	"github.com/tapedeck/tapedeck/tests/sim/seam"
)

// patience bounds every wait for the cluster, in simulated time.
const patience = 30 * time.Second

// clientHost is where all clients run. No address here is ever given to the real network.
const clientHost memnet.Host = "127.1.0.250"

// world is the machines of a cluster, and of any that is added. It must be made in a synctest bubble, and used from the
// test's goroutine.
type world struct {
	t       *testing.T
	network *memnet.Network
	// aeron gives every member that starts while it is set an Aeron door.
	aeron bool
	// keys secure every member that first starts while they are set.
	keys    workload.Keys
	ids     *seededBytes
	log     *timedLog
	realDir string
	nodes   []*node // every one that there ever was
	clients []*client.Client
	// hadSlowDisk is set from when a disk slows down until the cluster is next healthy.
	hadSlowDisk bool
	// lastSlowDisk is when a slow disk was last mended.
	lastSlowDisk time.Time

	sites sync.Map // by the addresses of their members
	// surveyed is rung when a member begins a takeover.
	surveyed chan struct{}
}

// newWorld makes the machines of a cluster's founders, and ends all that runs on them when the test ends.
func newWorld(t *testing.T, seed uint64, members int) *world {
	w := &world{
		t: t, network: memnet.New(seed), ids: newSeededBytes(seed), log: &timedLog{began: time.Now()},
		surveyed: make(chan struct{}, 1),
	}
	var err error
	w.realDir, err = os.MkdirTemp(vfs.VolatileDir(), "tapedeck-sim-") // a sync costs nothing there
	if err != nil {
		w.realDir = t.TempDir()
	}
	t.Cleanup(w.close)
	durable.LongWait() // any so far was in another world
	seam.Listener.Store(new(w.noticeSurvey))
	w.addSite("A", members)
	return w
}

// addSite makes the machines of another cluster's founders.
func (w *world) addSite(name string, members int) *site {
	s := &site{name: name, size: members}
	var peers []cluster.Peer
	for range members {
		n := w.addNode(s)
		peers = append(peers, cluster.Peer{Name: n.name, Address: n.address()})
	}
	for _, n := range s.machines {
		n.config.Peers = peers
	}
	return s
}

func (w *world) startAll() {
	for _, n := range w.nodes {
		n.start()
	}
}

// addNode makes a machine with an empty disk.
func (w *world) addNode(s *site) *node {
	number := len(w.nodes) + 1
	n := &node{world: w, site: s, name: fmt.Sprint("n", number), host: memnet.Host(fmt.Sprint("127.1.0.", number))}
	dir, err := os.MkdirTemp(w.realDir, n.name)
	w.must(err)
	n.disk = crashfs.NewDisk(dir)
	n.config = cluster.DefaultConfig()
	n.config.Name, n.config.Listen = n.name, n.address()
	n.config.DataDir, n.config.RunDir = dataDir, "/run"
	n.config.Insecure = true // the kernel cannot tell who calls on these connections
	n.config.SnapshotEvery = 64
	n.config.DiskReserve = diskReserve
	n.config.BackupEvery, n.config.BackupGrace = backupEvery, backupGrace
	w.nodes, s.machines = append(w.nodes, n), append(s.machines, n)
	w.sites.Store(n.address(), s)
	return n
}

// client returns a client that knows every address so far.
func (w *world) client(timeout time.Duration) *client.Client {
	return w.dial(w.keys.Root, timeout)
}

// dial is client with other credentials.
func (w *world) dial(credentials client.Options, timeout time.Duration) *client.Client {
	return w.clientWith(credentials, w.nodes, timeout)
}

func (w *world) clientOf(nodes []*node, timeout time.Duration) *client.Client {
	return w.clientWith(w.keys.Root, nodes, timeout)
}

func (w *world) clientWith(options client.Options, nodes []*node, timeout time.Duration) *client.Client {
	var addresses []string
	for _, n := range nodes {
		addresses = append(addresses, n.address())
	}
	options.Timeout, options.Dialer = timeout, w.network.Start(clientHost)
	c, err := client.New(addresses, options)
	w.must(err)
	w.clients = append(w.clients, c)
	return c
}

// noticeSurvey watches the wire, where a takeover shows sooner than in any status.
func (w *world) noticeSurvey(from, path string) {
	if path != "/v1/peer/survey" {
		return
	}
	if s, known := w.sites.Load(from); known {
		s.(*site).surveyor.Store(&from)
	}
	select {
	case w.surveyed <- struct{}{}:
	default:
	}
}

// leads reports whether the member is the last that has begun a takeover.
func (n *node) leads() bool {
	address := n.site.surveyor.Load()
	return address != nil && *address == n.address()
}

// eventually fails the test unless attempt succeeds within patience.
func (w *world) eventually(what string, every time.Duration, attempt func() error) {
	w.t.Helper()
	for began := time.Now(); ; time.Sleep(every) {
		err := attempt()
		if err == nil {
			return
		}
		if time.Since(began) > patience {
			w.must(fmt.Errorf("waited %v for %s: %w", patience, what, err))
		}
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.logf("the test fails: %v", err) // a campaign prints it only at its end
		w.t.Fatal(err)
	}
}

// close leaves no goroutine behind, or synctest reports the ones that are left.
func (w *world) close() {
	defer os.RemoveAll(w.realDir)
	for _, c := range w.clients {
		c.Close()
	}
	kill(slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n.process == nil })...)
	time.Sleep(2 * time.Minute) // the clock stops with the test, and some goroutines end by a timeout
}

// touching matches the flows to and from a machine.
func touching(n *node) func(memnet.Flow) bool {
	return func(f memnet.Flow) bool { return f.From == n.host || f.To == n.host }
}

func (w *world) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(w.log, "*** "+format+"\n", args...)
}

// timedLog collects the members' lines and the simulation's own, each with its simulated time.
type timedLog struct {
	began time.Time
	mu    sync.Mutex
	text  []byte
}

func (l *timedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = fmt.Appendf(l.text, "%9.4f %s", time.Since(l.began).Seconds(), line)
	return len(line), nil
}

func (l *timedLog) bytes() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.text)
}
