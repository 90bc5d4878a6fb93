package tests

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

func TestDeadPeersDoNotFloodTheLog(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{})
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Start()
	// A member retries a dead peer at least ten times a second. An election on a busy machine adds a few lines.
	const mostLines = 15
	staysQuiet := func(during func(), members ...*harness.Member) {
		t.Helper()
		before := map[*harness.Member]int{}
		for _, m := range members {
			before[m] = len(m.Log())
		}
		during()
		for _, m := range members {
			if added := m.Log()[before[m]:]; strings.Count(added, "\n") > mostLines {
				t.Errorf("%s logged:\n%s", m.Name, added)
			}
		}
	}

	dead := c.Others(c.Leader())[0]
	rest := c.Others(dead)
	staysQuiet(func() {
		dead.Kill()
		p.WaitMore(3000)
	}, rest...)
	p.Stop()
	if log := rest[0].Log() + rest[1].Log(); !regexp.MustCompile(`"peer":"` + dead.Name + `".*does not answer`).MatchString(log) {
		t.Errorf("nobody logged that %s is down:\n%s", dead.Name, log)
	}

	leader := c.Leader()
	alone := c.Others(dead, leader)[0]
	staysQuiet(func() {
		leader.Kill()
		if result := c.Run("", "list", "--timeout", "3s"); result.Code == 0 {
			t.Error("one member of three gave a list")
		}
	}, alone)

	for _, m := range c.Members {
		for line := range strings.Lines(m.Process().Stderr()) {
			var event struct {
				Level, Message string
				Time           time.Time
			}
			if err := json.Unmarshal([]byte(line), &event); err != nil || event.Level == "" || event.Message == "" || event.Time.IsZero() {
				t.Errorf("%s logged %q (%v)", m.Name, line, err)
			}
		}
	}
}

func TestLogsAreReadableOnATerminal(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true})
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	defer screen.Close()
	harness.Must(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	harness.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)

	serve := exec.CommandContext(c.Context(), harness.Binary(t), c.Members[0].Args()...)
	serve.Env, serve.Stderr = []string{"NO_COLOR=1"}, terminal
	defer succeeds(process.Start(serve))(t).Kill()
	harness.Must(t, terminal.Close())

	plain := regexp.MustCompile(`^\d\d:\d\d:\d\d\.\d{3} (INF|WRN) [a-z][[:print:]]*$`)
	for lines := bufio.NewScanner(screen); lines.Scan(); {
		if !plain.MatchString(lines.Text()) {
			t.Errorf("the terminal shows %q", lines.Text())
		}
		if strings.Contains(lines.Text(), " serving address="+c.Members[0].Address) {
			return
		}
	}
	t.Error("the member never said where it serves")
}
