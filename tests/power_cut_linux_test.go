package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// loopDisk is an ext4 filesystem in an image file of the test's own.
type loopDisk struct {
	t            *testing.T
	image, point string
	mounted      bool
}

func newLoopDisk(t *testing.T) *loopDisk {
	dir := t.TempDir()
	d := &loopDisk{t: t, image: filepath.Join(dir, "disk.img"), point: filepath.Join(dir, "mount")}
	harness.Must(t, os.Mkdir(d.point, 0o700))
	if out, err := exec.Command("mkfs.ext4", "-q", "-b", "4096", d.image, "128M").CombinedOutput(); err != nil {
		t.Skipf("cutting power for real needs mkfs.ext4: %v %s", err, out)
	}
	t.Cleanup(func() {
		if !d.mounted {
			return
		}
		// Detaching works even while the filesystem is busy, and frees the loop device after it.
		if err := unix.Unmount(d.point, unix.MNT_DETACH); err != nil {
			t.Errorf("unmount %s: %v", d.point, err)
		}
	})
	if err := d.mount(); err != nil {
		t.Skipf("cutting power for real needs loop devices: %v", err)
	}
	return d
}

func (d *loopDisk) mount() error {
	if out, err := exec.Command("mount", "-o", "loop", d.image, d.point).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	d.mounted = true
	return nil
}

// cutPower shuts the filesystem down without writing its journal or any dirty page.
func (d *loopDisk) cutPower() {
	const shutdown, withoutFlush = 0x8004587d, 2
	root, err := os.Open(d.point)
	harness.Must(d.t, err)
	defer root.Close()
	// On any other filesystem this would take the machine's own disk away.
	var inside, outside unix.Stat_t
	harness.Must(d.t, unix.Fstat(int(root.Fd()), &inside))
	harness.Must(d.t, unix.Stat(d.image, &outside))
	if inside.Dev == outside.Dev {
		d.t.Fatalf("%s is not mounted", d.point)
	}
	harness.Must(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, withoutFlush))
}

func (d *loopDisk) powerOn() {
	// A process that another test is just starting may hold one of our descriptors for a moment.
	harness.Eventually(d.t, "the unmount", func() error { return unix.Unmount(d.point, 0) })
	d.mounted = false
	harness.Must(d.t, d.mount())
}

func TestARealPowerCutAtEachLevel(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("cutting power for real needs root, to mount filesystems")
	}
	t.Parallel()
	c := harness.New(t, harness.Options{Unstarted: true, Flags: []string{"--disk-reserve", "1MiB"}})
	disks := map[*harness.Member]*loopDisk{}
	for _, m := range c.Members {
		// The mark file is on the disk too, so it may come back stale and must not be believed.
		disks[m] = newLoopDisk(t)
		m.DataDir, m.RunDir = filepath.Join(disks[m].point, "data"), filepath.Join(disks[m].point, "run")
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	var loads []*harness.Producer
	for level := range client.SyncLevel(3) {
		id := c.Record(fmt.Sprint("level ", level), client.StartOptions{SyncLevel: level, SegmentSize: 64 << 10})
		loads = append(loads, c.Producer(id, harness.Load{Size: 500, Rate: 500}).Start())
	}
	cut := func(members ...*harness.Member) {
		for _, p := range loads {
			p.WaitMore(100)
		}
		harness.Kill(members...)
		for _, m := range members {
			disks[m].cutPower()
		}
		for _, m := range members {
			disks[m].powerOn()
		}
	}

	leader := c.Leader()
	cut(leader)
	leader.Start()
	waitOnlyVoters(c)
	for _, p := range loads {
		p.Stop()
		c.Intact(p)
		p.Start()
	}

	cut(c.Members...)
	unsynced := loads[0]
	_ = unsynced.Abandon()
	harness.Start(c.Members...)
	why := waitBlocked(c, "since n1, n2 and n3 lost power")
	var kept client.Position
	_, err := fmt.Sscanf(why, "possible loss of acknowledged messages from position %d on", &kept)
	harness.Must(t, err)
	t.Logf("level 0 had %d messages acknowledged, and kept %d", unsynced.Acked(), kept)
	for _, p := range loads[1:] {
		p.WaitMore(10)
		p.Stop()
		c.Intact(p)
	}
	c.MustRun("", "recover", "--accept-loss", "--yes")
	mustGoOnFrom(t, c, unsynced, kept)
}
