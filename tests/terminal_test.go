//go:build linux

package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

// terminal is a tmux server of the test's own, with one pane of 80 by 14.
type terminal struct {
	*testing.T
	socket string
}

// inTerminal runs a shell line in which $ctl is clusterctl, aimed at the cluster.
func inTerminal(t *testing.T, c *harness.Cluster, line string) terminal {
	if _, err := exec.LookPath("tmux"); err != nil {
		t.Skip("tmux is not installed")
	}
	dir, err := os.MkdirTemp("", "tmux") // a socket's path must be short
	harness.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	screen := terminal{t, filepath.Join(dir, "socket")}
	screen.tmux("new-session", "-d", "-x", "80", "-y", "14", "-c", dir, "-e", "NO_COLOR=", "-e", "ctl="+harness.Binary(t),
		"-e", "TAPEDECK_CLUSTER="+strings.Join(c.Addresses(), ","), "sh", "-c", line+"; read _")
	t.Cleanup(func() { screen.tmux("kill-server") })
	return screen
}

func (s terminal) tmux(args ...string) string {
	s.Helper()
	args = append([]string{"-f", os.DevNull, "-S", s.socket}, args...)
	out, err := process.Output(exec.Command("tmux", args...))
	harness.Must(s, err)
	return string(out)
}

// await returns what is on the screen, with its colours, once that holds the words.
func (s terminal) await(words string) (shown string) {
	s.Helper()
	harness.Eventually(s.T, words, func() error {
		if shown = s.tmux("capture-pane", "-p", "-e"); !strings.Contains(shown, words) {
			return fmt.Errorf("the screen shows:\n%s", shown)
		}
		return nil
	})
	return shown
}

func TestWatchKeepsWhatMattersOnASmallScreen(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	for i := range 12 {
		c.Record(fmt.Sprintf("channel%d", i), client.StartOptions{})
	}
	colored, plain := inTerminal(t, c, "$ctl status --watch"), inTerminal(t, c, "NO_COLOR=1 $ctl status --watch")
	for _, screen := range []terminal{colored, inTerminal(t, c, "$ctl status")} {
		shown := screen.await(`(more in "clusterctl `)
		if !strings.Contains(shown, "\x1b[32mHEALTHY") || !strings.Contains(shown, "channel11") {
			t.Errorf("it shows:\n%s", shown)
		}
	}
	if shown := plain.await("MSG/S"); strings.Contains(shown, "\x1b") || strings.Count(shown, "HEALTHY") != 1 {
		t.Errorf("with NO_COLOR it shows %q", shown)
	}
	c.Members[0].Kill()
	plain.await("no member answers")
	c.Members[0].Start()
	plain.await("HEALTHY")
}

func TestLongWorkShowsItsProgress(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Size: 64 << 10}).Send(200)
	c.Join("n2", "--catch-up-rate", "100KB")
	c.WaitStatus("n2 to join", func(status client.Status) bool { return status.Changing })
	inTerminal(t, c, "$ctl status --wait 1m").await("] n2 is catching up: ")
	inTerminal(t, c, "$ctl bench latency --rate 10 --duration 1m").await("measuring [")
}

func TestAClosedPipeEndsACommandQuietly(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	c.MustRun("hello\n", "record", "greetings")
	for _, line := range []string{"replay greetings", "replay greetings --follow", "list", "status --watch", "completion bash"} {
		reader, closed, err := os.Pipe()
		harness.Must(t, err)
		harness.Must(t, reader.Close())
		var stderr strings.Builder
		cmd := exec.CommandContext(c.Context(), harness.Binary(t), append(strings.Fields(line), "--cluster", c.Members[0].Address)...)
		cmd.Stdout, cmd.Stderr = closed, &stderr
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != 141 || stderr.Len() > 0 {
			t.Errorf("%s ended with %v: %s", line, err, &stderr)
		}
		harness.Must(t, closed.Close())
	}
}

func TestTheShellIsOfferedWhatTheClusterHolds(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1})
	for _, channel := range []string{"orders", "$(date)", "7"} {
		c.Record(channel, client.StartOptions{})
	}
	for line, want := range map[string]string{
		"replay":            "orders\n1\torders, active\n2\tactive\n3\tactive\n:4\n",
		"replay 1 --member": "n1\n:4\n",
		"replay 1 --format": "lines\nlength-prefixed\nndjson\n:4\n",
		"leader transfer":   "n1\n:4\n",
		"record":            "orders\n:4\n",
		"record orders":     ":0\n",
		"status":            ":4\n",
	} {
		if got := c.MustRun("", append(strings.Fields("__complete "+line), "")...); got != want {
			t.Errorf("after %q it offers %q, want %q", line, got, want)
		}
	}
}
