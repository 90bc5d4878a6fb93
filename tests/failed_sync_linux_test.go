package tests

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// fail shrinks the device to nothing. Writes still reach the page cache, and only syncs fail.
func (d *loopDisk) fail() {
	device := succeeds(exec.Command("losetup", "--noheadings", "--output", "NAME", "--associated", d.image).Output())(d.t)
	harness.Must(d.t, os.Truncate(d.image, 0))
	harness.Must(d.t, exec.Command("losetup", "--set-capacity", strings.TrimSpace(string(device))).Run())
}

func TestAFailedSyncStopsTheMember(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t)
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--disk-reserve", "1MiB", "--scrub-rate", "0"}})
	m := c.Members[0]
	m.DataDir = filepath.Join(disk.point, "data")
	m.Start()
	p := c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{}).Send(3)

	disk.fail()
	p.Queue(1)
	wantRefusal(t, m.Process().Wait(), "sync", "recordings/1", "input/output error")
	if err := p.Abandon(); !errors.Is(err, client.ErrOutcomeUnknown) || p.Acked() != 3 {
		t.Errorf("%d messages were acknowledged, of which 3 were synced; the last got %v", p.Acked(), err)
	}
}
