package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/transport"
)

// Member is one "clusterctl serve", across its restarts. Its fields may change while it is down.
type Member struct {
	Name string
	// Address is where the others reach it, and Listen its own port. A proxy makes them differ.
	Address, Listen string
	DataDir, RunDir string
	// Aeron is its aeron_listen, if it has one. No proxy is in front of that.
	Aeron string
	// Flags and Env are added to its serve line.
	Flags, Env []string
	// Binary is the clusterctl that it runs. Empty means that of the present tree.
	Binary string

	c      *Cluster
	runs   []*Process
	frozen bool
	proxy  net.Listener
}

// Args is the member's command line.
func (m *Member) Args() []string {
	args := []string{"serve", "--name", m.Name, "--data", m.DataDir, "--listen", m.Listen, "--run-dir", m.RunDir}
	if m.Address != m.Listen {
		args = append(args, "--advertise", m.Address)
	}
	if m.Aeron != "" {
		args = append(args, "--aeron-listen", m.Aeron)
	}
	return append(args, m.Flags...)
}

// Spawn starts the process and waits for nothing, as for a start that should be refused.
func (m *Member) Spawn() *Process {
	t := m.c.t
	t.Helper()
	if m.Running() {
		t.Fatalf("%s is running already", m.Name)
	}
	// The pipe closes when the test binary dies, however it does, and the member then stops.
	stdin, tether, err := os.Pipe()
	Must(t, err)
	defer stdin.Close()
	t.Cleanup(func() { _ = tether.Close() })
	serve := Command{Binary: m.Binary, Args: append(m.Args(), "--tethered"), Stdin: stdin, Env: m.Env}
	m.runs = append(m.runs, Spawn(t, serve))
	m.frozen = false
	if m.c.options.Proxied && m.proxy == nil {
		m.proxy, err = m.c.network.serve(m.Name, m.Address, m.Listen)
		Must(t, err)
	}
	return m.Process()
}

// Start starts the members together, and returns once each answers on its port.
func Start(members ...*Member) {
	for _, m := range members {
		m.c.t.Helper()
		m.Spawn()
	}
	for _, m := range members {
		Eventually(m.c.t, m.Name+" to answer", func() error {
			if !m.Running() {
				m.c.t.Fatalf("%s exited with code %d as it started", m.Name, m.Process().Wait().Code)
			}
			_, err := m.View()
			return err
		})
	}
}

// Start starts the member, and returns once it answers on its port.
func (m *Member) Start() {
	m.c.t.Helper()
	Start(m)
}

// Process is the member's latest process.
func (m *Member) Process() *Process { return m.runs[len(m.runs)-1] }

// Running reports whether the member has a process, frozen or not.
func (m *Member) Running() bool { return len(m.runs) > 0 && !m.Process().Exited() }

// Kill sends SIGKILL to all the members at once, and waits for their ends.
func Kill(members ...*Member) {
	for _, m := range members {
		m.closeProxy() // so that a redial is refused, as it would be without a proxy
		if m.Running() {
			m.Process().Signal(syscall.SIGKILL)
		}
	}
	for _, m := range members {
		if m.Running() {
			m.Process().Kill()
		}
	}
}

// Kill sends SIGKILL and waits for the end. The page cache and the mark file survive.
func (m *Member) Kill() { Kill(m) }

// Stop sends SIGTERM and insists on exit code 0.
func (m *Member) Stop() {
	m.c.t.Helper()
	m.Process().Signal(syscall.SIGTERM)
	if code := m.Process().Wait().Code; code != 0 {
		m.c.t.Fatalf("%s exited with code %d on SIGTERM", m.Name, code)
	}
	m.closeProxy()
}

func (m *Member) closeProxy() {
	if m.proxy != nil {
		_ = m.proxy.Close()
		m.proxy = nil
	}
}

// Freeze stops the process where it is. Its sockets stay open.
func (m *Member) Freeze() {
	m.c.t.Helper()
	m.Process().Freeze()
	m.frozen = true
}

// Thaw undoes Freeze.
func (m *Member) Thaw() {
	m.Process().Thaw()
	m.frozen = false
}

// Wipe kills the member and deletes all of its files.
func (m *Member) Wipe() {
	m.c.t.Helper()
	m.Kill()
	Must(m.c.t, os.RemoveAll(m.DataDir))
	Must(m.c.t, os.RemoveAll(m.RunDir))
}

// ID is the id in the member's data directory, or empty if it has none.
func (m *Member) ID() catalog.MemberID {
	var identity struct{ Member catalog.MemberID }
	if file, err := os.ReadFile(filepath.Join(m.DataDir, "member.json")); err == nil {
		_ = json.Unmarshal(file, &identity)
	}
	return identity.Member
}

// View is what a member believes without asking anyone.
type View struct {
	Member, Leader catalog.MemberID
	Term           uint64
	Members        []struct {
		ID    catalog.MemberID
		Voter bool
	}
}

// View asks the member itself, past any proxy.
func (m *Member) View() (View, error) { return get[View](m, "/v1/hello") }

// Status asks the member, past any proxy, for the cluster's status. That takes a second if another
// member is frozen or cut off.
func (m *Member) Status() (client.Status, error) { return get[client.Status](m, "/v1/status") }

func get[Out any](m *Member, path string) (Out, error) {
	ctx, cancel := context.WithTimeout(m.c.t.Context(), 5*time.Second)
	defer cancel()
	return transport.Call[Out](ctx, m.c.dialer, transport.Target{Address: m.Listen}, http.MethodGet, path, struct{}{})
}

// Log is all that the member has logged, in all of its runs.
func (m *Member) Log() string {
	var log strings.Builder
	for _, run := range m.runs {
		fmt.Fprintf(&log, "-- process %d, %s\n%s", run.Pid(), filepath.Base(run.Binary()), run.Stderr())
	}
	return log.String()
}

func (m *Member) logIfFailed() {
	const mostLines = 80
	if m.c.t.Failed() {
		lines := strings.Split(m.Log(), "\n")
		m.c.t.Logf("the end of %s's log:\n%s", m.Name, strings.Join(lines[max(len(lines)-mostLines, 0):], "\n"))
	}
}
