package tests

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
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
	if _, err := process.Output(exec.Command("mkfs.ext4", "-q", "-b", "4096", d.image, "128M")); err != nil {
		t.Skipf("cutting power for real needs mkfs.ext4: %v", err)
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
	if _, err := process.Output(exec.Command("mount", "-o", "loop", d.image, d.point)); err != nil {
		return err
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
	// A mount namespace made meanwhile, such as the campaign's, has a copy of the mount and would keep the
	// dead filesystem for us to mount again. Removing the mount point detaches every copy.
	harness.Must(d.t, os.Remove(d.point))
	harness.Must(d.t, os.Mkdir(d.point, 0o700))
	harness.Must(d.t, d.mount())
}

// fail shrinks the device to nothing. Writes still reach the page cache, and only syncs fail.
func (d *loopDisk) fail() {
	device := succeeds(exec.Command("losetup", "--noheadings", "--output", "NAME", "--associated", d.image).Output())(d.t)
	harness.Must(d.t, os.Truncate(d.image, 0))
	harness.Must(d.t, exec.Command("losetup", "--set-capacity", strings.TrimSpace(string(device))).Run())
}

// loseBehindTheCache zeroes synced text on the device, and leaves it in the page cache as a failed sync does.
func (d *loopDisk) loseBehindTheCache(text string) {
	image := succeeds(os.OpenFile(d.image, os.O_RDWR, 0))(d.t)
	defer image.Close()
	size := succeeds(image.Stat())(d.t).Size()
	rest := succeeds(unix.Mmap(int(image.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))(d.t)
	defer func(whole []byte) { harness.Must(d.t, unix.Munmap(whole)) }(rest)
	if !bytes.Contains(rest, []byte(text)) {
		d.t.Fatalf("%q is not on the device", text)
	}
	for at := bytes.Index(rest, []byte(text)); at >= 0; at = bytes.Index(rest, []byte(text)) {
		rest = rest[at:]
		clear(rest[:len(text)])
	}
}

// Not parallel, since the namespace would hold the other tests' disks too.
func TestADiskPowersOnAlthoughAnotherNamespaceCopiedItsMount(t *testing.T) {
	disk := newLoopDisk(t)
	holder := exec.Command("cat")
	holder.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	input := succeeds(holder.StdinPipe())(t)
	harness.Must(t, holder.Start())
	defer func() { harness.Must(t, errors.Join(input.Close(), holder.Wait())) }()

	disk.cutPower()
	disk.powerOn()
	if err := os.WriteFile(filepath.Join(disk.point, "file"), nil, 0o600); err != nil {
		t.Errorf("the filesystem is still shut down: %v", err)
	}
}
