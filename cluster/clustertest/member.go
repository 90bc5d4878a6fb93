package clustertest

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/tapedeck/tapedeck/cluster"
)

// Member is one member of a Cluster, over all its restarts. It keeps its address and its files.
type Member struct {
	cluster *Cluster
	config  cluster.Config
	run     *run // the newest
}

// run is one life of a member, as a process would be.
type run struct {
	network *network
	stop    context.CancelFunc
	ended   chan struct{}
	err     error // what cluster.Run returned; set before ended is closed
	// explained is true once the test knows of the end: it asked for it, or has been told.
	explained bool
}

// Name returns the member's name, such as "n1".
func (m *Member) Name() string { return m.config.Name }

// String returns the member's name.
func (m *Member) String() string { return m.Name() }

// Address returns the member's HOST:PORT. While the member is down, connections to it are refused.
func (m *Member) Address() string { return m.config.Listen }

// DataDir is the member's data directory.
func (m *Member) DataDir() string { return m.config.DataDir }

// AeronAddress returns the HOST:PORT for an Aeron Archive client's requests, or "" without Options.Aeron.
// Recording events are at the next port.
func (m *Member) AeronAddress() string { return m.config.AeronListen }

// Running reports whether the member is up.
func (m *Member) Running() bool {
	if m.run == nil {
		return false
	}
	select {
	case <-m.run.ended:
		return false
	default:
		return true
	}
}

// Kill ends the member as SIGKILL ends a process. All its connections break at once, and it neither
// hands leadership over nor syncs. What it has written stays, since this is no power loss. Killing a
// member that is down does nothing.
func (m *Member) Kill() {
	m.cluster.t.Helper()
	if !m.Running() {
		return
	}
	m.run.explained = true
	m.run.network.cut()
	m.awaitEnd()
}

// Stop ends the member in good order, as SIGTERM does: a leader hands over first, and everything is
// synced. Stopping a member that is down does nothing.
func (m *Member) Stop() {
	m.cluster.t.Helper()
	if !m.Running() {
		return
	}
	m.run.explained = true
	m.run.stop()
	m.awaitEnd()
	if m.run.err != nil {
		m.cluster.t.Fatalf("clustertest: stop %s: %v", m, m.run.err)
	}
}

func (m *Member) awaitEnd() {
	m.cluster.t.Helper()
	select {
	case <-m.run.ended:
	case <-time.After(m.cluster.timeout):
		_ = pprof.Lookup("goroutine").WriteTo(m.cluster.t.Output(), 1) // they show what it waits for
		m.cluster.t.Fatalf("clustertest: waited %v for %s to end", m.cluster.timeout, m)
	}
}

// Restart starts the member again, after killing it if it is running. It returns once the member takes
// connections, which needs no majority. Cluster.WaitHealthy waits until it has caught up.
func (m *Member) Restart() {
	t := m.cluster.t
	t.Helper()
	m.Kill()
	if err := m.takeFailure(); err != nil {
		t.Fatalf("clustertest: %v", err)
	}
	m.run = startRun(m.config)
	select {
	case <-m.run.network.listening:
	case <-m.run.ended:
		m.run.explained = true
		t.Fatalf("clustertest: start %s: %v", m, m.run.err)
	case <-time.After(m.cluster.timeout):
		t.Fatalf("clustertest: waited %v for %s to start", m.cluster.timeout, m)
	}
}

func startRun(config cluster.Config) *run {
	ctx, stop := context.WithCancel(context.Background())
	r := &run{network: newNetwork(), stop: stop, ended: make(chan struct{})}
	config.Env = cluster.Env{Network: r.network, FS: newDisk()}
	go func() {
		defer close(r.ended)
		defer stop()
		r.err = cluster.Run(ctx, config)
		r.network.cut() // the end of a process closes whatever it left open
	}()
	return r
}

// takeFailure says why the member has ended by itself, the first time that it is asked. Leaving after
// its removal from the cluster is no failure.
func (m *Member) takeFailure() error {
	if m.run == nil || m.Running() || m.run.explained {
		return nil
	}
	m.run.explained = true
	if errors.Is(m.run.err, cluster.ErrRemoved) {
		return nil
	}
	return fmt.Errorf("%s has ended by itself: %w", m, m.run.err)
}

// finish ends the member for good. Unlike Kill it never ends the test, whose clean-up must go on to
// the other members.
func (m *Member) finish() {
	t := m.cluster.t
	t.Helper()
	if err := m.takeFailure(); err != nil {
		t.Errorf("clustertest: %v", err)
	}
	m.run.network.cut()
	select {
	case <-m.run.ended:
	case <-time.After(max(m.cluster.timeout, defaultTimeout)):
		t.Errorf("clustertest: %s is still running after the test", m)
	}
}
