// Package clustertest runs a Tapedeck cluster inside a test. The members are real ones, with Raft,
// files and TCP on free loopback ports, but they are goroutines of the test's process, so there is
// nothing to install or build.
//
//	c := clustertest.Start(t, clustertest.Options{})
//	orders, err := c.Client().Start(ctx, "orders", 1, client.StartOptions{})
//	...
//	leader := c.Leader()
//	leader.Kill()
//	...
//	leader.Restart()
//	c.WaitHealthy()
//
// StartPair starts a cluster with a standby, for a program that lists both sites.
//
// Everything ends with the test, and every file is under t.TempDir. Tests may run in parallel, each
// with its own cluster. The members' logs are shown only if the test fails.
//
// No method returns an error: it fails the test that was given to Start instead. So call the methods
// on that test's goroutine. The clients are safe for concurrent use, as ever.
//
// The members have no TLS or tokens, and serve only the user who runs the test. This package is
// tested on Linux alone. Elsewhere it lets every user of the host in.
//
// Later releases keep every name of this package, and may add more.
package clustertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

const (
	defaultMembers = 3
	maxMembers     = 5
	defaultTimeout = 30 * time.Second
	pollEvery      = 10 * time.Millisecond
	// diskReserve is far below a real member's, so that a small temporary folder will do.
	diskReserve = 16 << 20
)

// Options adjusts Start. The zero value gives three members with the default settings.
type Options struct {
	// Members is how many there are, from 1 to 5. Zero means 3. They are named n1, n2 and so on.
	Members int
	// Timeout bounds each wait for the cluster, and is the Timeout of Cluster.Client. Zero means 30 seconds.
	Timeout time.Duration

	// SegmentSize is the members' segment_size, in bytes. Zero means its default.
	SegmentSize int64
	// MaxMessageSize is the members' max_message_size, in bytes. Zero means its default.
	MaxMessageSize int64
	// ElectionTimeout is the members' election_timeout. Zero means its default. Raise it if leaders
	// change by themselves on a busy machine.
	ElectionTimeout time.Duration

	// Aeron has each member serve Aeron Archive clients too, at Member.AeronAddress.
	Aeron bool
	// ColdStore is the members' cold_store, such as "file://" + t.TempDir(). Empty means none.
	ColdStore string
}

// Cluster is the members that one call of Start made.
type Cluster struct {
	t       testing.TB
	timeout time.Duration
	members []*Member
	client  *client.Client
	// observer asks for the status. It is not the test's client, which is left to find a new leader
	// by itself, as it must in production.
	observer *client.Client
}

// Start starts a cluster, and returns once it is healthy.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	if options.Members < 0 || options.Members > maxMembers {
		t.Fatalf("clustertest: Options.Members is %d; use 1 to %d", options.Members, maxMembers)
	}
	if options.Timeout < 0 {
		t.Fatalf("clustertest: Options.Timeout is %v; use a positive one, or zero for the default", options.Timeout)
	}
	c := &Cluster{t: t, timeout: cmp.Or(options.Timeout, defaultTimeout)}

	// Clean-ups run last to first, so the members end before their folder and ports are given up.
	dir := t.TempDir()
	peers := reservePeers(t, cmp.Or(options.Members, defaultMembers))
	log := &journal{}
	t.Cleanup(func() {
		t.Helper()
		for _, m := range c.members {
			m.finish()
		}
		if t.Failed() {
			t.Logf("clustertest: the members' logs:\n%s", log)
		}
	})

	for _, peer := range peers {
		config := configOf(peer, peers, filepath.Join(dir, peer.Name), options)
		config.Log = log.logger()
		if options.Aeron {
			config.AeronListen = loopback.ReserveFor(t).String()
		}
		m := &Member{cluster: c, config: config}
		c.members = append(c.members, m)
		m.Restart()
	}
	c.client = c.NewClient(client.Options{Timeout: c.timeout})
	c.observer = c.NewClient(client.Options{Timeout: c.timeout})
	c.WaitHealthy()
	return c
}

func reservePeers(t testing.TB, count int) []cluster.Peer {
	t.Helper()
	var peers []cluster.Peer
	for i := range count {
		address := loopback.ReserveFor(t).String()
		peers = append(peers, cluster.Peer{Name: fmt.Sprintf("n%d", i+1), Address: address})
	}
	return peers
}

func configOf(self cluster.Peer, peers []cluster.Peer, dir string, options Options) cluster.Config {
	config := cluster.DefaultConfig()
	config.Name = self.Name
	config.Listen = self.Address
	config.Peers = peers
	config.DataDir = filepath.Join(dir, "data")
	config.RunDir = filepath.Join(dir, "run")
	config.DiskReserve = diskReserve
	// A killed member stops waiting for its files to close after this long. No process ends here to close them, so its
	// next run would find them locked.
	config.DiskTimeout = time.Hour
	config.Insecure = runtime.GOOS != "linux" // only Linux tells a member which user is calling
	config.SegmentSize = cmp.Or(options.SegmentSize, config.SegmentSize)
	config.MaxMessageSize = cmp.Or(options.MaxMessageSize, config.MaxMessageSize)
	config.ElectionTimeout = cmp.Or(options.ElectionTimeout, config.ElectionTimeout)
	config.ColdStore = options.ColdStore
	return config
}

// Client returns a client of the cluster, the same one each time. It is closed when the test ends.
func (c *Cluster) Client() *client.Client { return c.client }

// NewClient returns another client, with options of its own. It is closed when the test ends.
func (c *Cluster) NewClient(options client.Options) *client.Client {
	c.t.Helper()
	return newClient(c.t, c.Addresses(), options)
}

func newClient(t testing.TB, addresses []string, options client.Options) *client.Client {
	t.Helper()
	made, err := client.New(addresses, options)
	if err != nil {
		t.Fatalf("clustertest: make a client: %v", err)
	}
	t.Cleanup(made.Close)
	return made
}

// Kill kills every member, as in the loss of a site.
func (c *Cluster) Kill() {
	c.t.Helper()
	for _, m := range c.members {
		m.Kill()
	}
}

// Restart starts every member that was killed or stopped.
func (c *Cluster) Restart() {
	c.t.Helper()
	_, down := c.census()
	for _, m := range down {
		m.Restart()
	}
}

// Addresses returns each member's HOST:PORT, for a program that makes its own client or uses HTTP.
func (c *Cluster) Addresses() []string {
	var addresses []string
	for _, m := range c.members {
		addresses = append(addresses, m.Address())
	}
	return addresses
}

// Members returns every member, running or not, in order of name.
func (c *Cluster) Members() []*Member { return slices.Clone(c.members) }

// Leader waits until a running member leads and takes appends, and returns it. It fails at once if
// too few members are running to elect one.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	var leader *Member
	c.await("a leader", func(status client.Status) bool {
		leader = c.named(status.Leader)
		return leader != nil && leader.Running() && status.Health != client.Unavailable
	})
	return leader
}

// Followers waits for a leader as Leader does, and returns the other running members.
func (c *Cluster) Followers() []*Member {
	c.t.Helper()
	leader := c.Leader()
	return slices.DeleteFunc(c.Members(), func(m *Member) bool { return m == leader || !m.Running() })
}

// HandOver has the leader give way in good order, as "clusterctl leader transfer" does. It returns the
// new leader once that takes appends. With nil, the cluster chooses the best follower.
func (c *Cluster) HandOver(to *Member) *Member {
	c.t.Helper()
	name := ""
	if to != nil {
		if to.cluster != c || !to.Running() {
			c.t.Fatalf("clustertest: cannot hand over to %s, which is not a running member of this cluster", to)
		}
		name = to.Name()
		// A member that has just been restarted cannot take over yet.
		c.await(name+" to catch up", func(status client.Status) bool { return isLive(status, name) })
	}
	c.Leader()
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	leader, err := c.observer.TransferLeader(ctx, name)
	if err != nil {
		c.t.Fatalf("clustertest: hand over: %v", err)
	}
	return c.named(leader)
}

func isLive(status client.Status, name string) bool {
	return slices.ContainsFunc(status.Members, func(m client.Member) bool {
		return m.Name == name && m.State == client.MemberLive
	})
}

// WaitHealthy waits until every member has caught up and the cluster has no problem. It fails at once
// if a member was killed or stopped and has not been restarted.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	c.failIfAnyHasFailed()
	if _, down := c.census(); len(down) > 0 {
		c.t.Fatalf("clustertest: the cluster cannot be healthy while %s is down; restart it first", down[0])
	}
	c.await("the cluster to be healthy", func(status client.Status) bool { return status.Health == client.Healthy })
}

func (c *Cluster) named(name string) *Member {
	for _, m := range c.members {
		if m.Name() == name {
			return m
		}
	}
	return nil
}

// census sorts the members into those that are running and those that are down. One that the test
// has removed from the cluster is neither.
func (c *Cluster) census() (running, down []*Member) {
	for _, m := range c.members {
		switch {
		case m.Running():
			running = append(running, m)
		case !errors.Is(m.run.err, cluster.ErrRemoved):
			down = append(down, m)
		}
	}
	return running, down
}

func (c *Cluster) failIfAnyHasFailed() {
	c.t.Helper()
	for _, m := range c.members {
		if err := m.takeFailure(); err != nil {
			c.t.Fatalf("clustertest: %v", err)
		}
	}
}

// await waits for a status that meets a condition, which only a majority can bring about.
func (c *Cluster) await(what string, met func(client.Status) bool) {
	c.t.Helper()
	// The test's own context has ended by the time that its clean-ups run, and they may wait too.
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	lastSeen := "no member answered"
	for {
		c.failIfAnyHasFailed()
		running, down := c.census()
		if len(running) <= len(down) {
			c.t.Fatalf("clustertest: cannot wait for %s without a majority; restart some of %v first", what, down)
		}
		status, err := c.observer.Status(ctx)
		switch {
		case err == nil && met(status):
			return
		case err == nil:
			lastSeen = fmt.Sprintf("the cluster is %s: %s", status.Health, strings.Join(status.Problems, "; "))
		case ctx.Err() == nil:
			lastSeen = err.Error()
		}
		if !wait.Sleep(ctx, pollEvery) {
			c.t.Fatalf("clustertest: waited %v for %s; %s", c.timeout, what, lastSeen)
		}
	}
}
