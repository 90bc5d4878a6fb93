//go:build linux

package tests

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const unitFile = "../deploy/systemd/tapedeck.service"

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed")
	}
	text, err := os.ReadFile(unitFile)
	harness.Must(t, err)
	unit := filepath.Join(t.TempDir(), filepath.Base(unitFile))
	harness.Must(t, os.WriteFile(unit, []byte(strings.ReplaceAll(string(text), "/usr/local/bin/clusterctl", harness.Binary(t))), 0o644))
	// An unknown key is only a warning, so any mention of the unit counts.
	if out, err := exec.Command("systemd-analyze", "verify", unit).CombinedOutput(); err != nil || strings.Contains(string(out), "tapedeck") {
		t.Errorf("verify: %v\n%s", err, out)
	}
	if out, err := exec.Command("systemd-analyze", "security", "--offline=true", "--threshold=20", unit).CombinedOutput(); err != nil {
		t.Errorf("the exposure is over 2.0: %v\n%s", err, out)
	}
}

// manager stands where systemd would, at a member's NOTIFY_SOCKET.
type manager struct {
	*testing.T
	socket *net.UnixConn
	heard  []string
}

func manage(t *testing.T, m *harness.Member) *manager {
	name := "@tapedeck-test-" + m.Listen
	socket, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name})
	harness.Must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	m.Env = append(m.Env, "NOTIFY_SOCKET="+name)
	return &manager{T: t, socket: socket}
}

// await reads until a line that begins with prefix, and returns the whole notice.
func (s *manager) await(prefix string) []string {
	s.Helper()
	harness.Must(s.T, s.socket.SetReadDeadline(time.Now().Add(harness.Patience)))
	for buffer := make([]byte, 4096); ; {
		n, err := s.socket.Read(buffer)
		if err != nil {
			s.Fatalf("waiting for %s after %q: %v", prefix, slices.Compact(s.heard), err)
		}
		notice := strings.Split(string(buffer[:n]), "\n")
		s.heard = append(s.heard, notice...)
		if slices.ContainsFunc(notice, func(line string) bool { return strings.HasPrefix(line, prefix) }) {
			return notice
		}
	}
}

func TestAMemberKeepsSystemdInformed(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Unstarted: true})
	first := c.Members[0]
	systemd := manage(t, first)
	first.Start()
	if notice := systemd.await("READY=1"); !slices.Contains(notice, "STATUS=waiting for the other members") {
		t.Errorf("the first founder said %q", notice)
	}
	harness.Start(c.Others(first)...)
	systemd.await("STATUS=ready")

	// Restarting it would not bring the others back, so the watchdog stays fed.
	harness.Kill(c.Others(first)...)
	if notice := systemd.await("STATUS=n1 knows of no leader"); !slices.Contains(notice, "WATCHDOG=1") {
		t.Errorf("without a majority it said %q", notice)
	}
	first.Process().Signal(syscall.SIGTERM)
	systemd.await("STOPPING=1")
	if code := first.Process().Wait().Code; code != 0 {
		t.Errorf("it exited %d", code)
	}
	first.Start()
	systemd.await("READY=1")
}

func TestARefusedMemberNeverTellsSystemdThatItIsReady(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	m := c.Add("n2", "--join", c.Members[0].Address, "--replace", "nobody")
	systemd := manage(t, m)
	process := m.Spawn()
	systemd.await("STOPPING=1")
	if got := process.Wait(); got.Code != 1 || slices.Contains(systemd.heard, "READY=1") {
		t.Errorf("it said %q, and ended with %+v", systemd.heard, got)
	}
}
