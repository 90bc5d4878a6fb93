//go:build aeron

package aeron

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// The program runs as it is printed, so this test needs the ports that "clusterctl local" takes by default.
func TestTheManualsFirstProgram(t *testing.T) {
	page, err := os.ReadFile("../../docs/use/from-aeron.md")
	harness.Must(t, err)
	_, source, _ := strings.Cut(string(page), "```java\n")
	source, _, _ = strings.Cut(source, "```")
	path := filepath.Join(t.TempDir(), "Orders.java")
	harness.Must(t, os.WriteFile(path, []byte(source), 0o600))

	local := harness.Spawn(t, harness.Command{Args: []string{"local", "--aeron"}})
	defer local.Wait()
	defer local.Signal(syscall.SIGINT)
	harness.WaitFor(t, "the channels", func() bool { return strings.Contains(local.Stderr(), "aeron:udp") })

	const orders = "buy 20 at 100.25\nsell 5 at 100.50\n"
	if printed := newJVM(t).start(path).succeeds(); printed != orders {
		t.Errorf("the program printed %q", printed)
	}
	if replayed := harness.Run(t, "", "replay", "orders", "--cluster", "127.0.0.1:7101"); replayed.Stdout != orders {
		t.Errorf("clusterctl replay gave %+v", replayed)
	}
}
