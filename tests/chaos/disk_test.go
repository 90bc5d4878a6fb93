//go:build linux

package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/process"
)

const (
	diskSize    = 96 << 20
	diskReserve = 4 << 20
)

// disk is an ext4 image of the round's own, under one member's data directory.
type disk struct {
	t          *testing.T
	image, dir string
}

func newDisk(t *testing.T, dir string) *disk {
	d := &disk{t, dir + ".img", dir}
	harness.Must(t, errors.Join(os.Mkdir(dir, 0o750), os.WriteFile(d.image, nil, 0o600), os.Truncate(d.image, diskSize)))
	d.run("mkfs.ext4", "-q", "-m0", "-b4096", "-Elazy_journal_init=1,nodiscard", d.image)
	d.mount()
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return d
}

func (d *disk) run(name string, args ...string) {
	_, err := process.Output(exec.Command(name, args...))
	harness.Must(d.t, err)
}

func (d *disk) mount() { d.run("mount", "-o", "loop,noinit_itable", d.image, d.dir) }

// remount drops the page cache. The member must be down.
func (d *disk) remount() {
	harness.Eventually(d.t, "the image to be unmounted", func() error { return unix.Unmount(d.dir, 0) })
	d.mount()
}

// fail shuts the filesystem down without flushing its journal. Whatever was not synced is lost, and
// every call fails until remount.
func (d *disk) fail() {
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	root := d.open()
	defer root.Close()
	harness.Must(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush))
}

// open returns the image's root, and refuses any other filesystem.
func (d *disk) open() *os.File {
	root, err := os.Open(d.dir)
	harness.Must(d.t, err)
	var stat unix.Stat_t
	harness.Must(d.t, unix.Fstat(int(root.Fd()), &stat))
	backing, _ := os.Stat(backingFile(stat.Dev))
	if image, err := os.Stat(d.image); err != nil || !os.SameFile(backing, image) {
		d.t.Fatalf("%s is not mounted on %s", d.image, d.dir)
	}
	return root
}

func backingFile(device uint64) string {
	line, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(device), unix.Minor(device)))
	return string(line[:max(len(line)-1, 0)])
}

// fill takes all but about spare bytes of the free space.
func (d *disk) fill(spare int64) (undo func()) {
	root := d.open()
	defer root.Close()
	var stat unix.Statfs_t
	harness.Must(d.t, unix.Fstatfs(int(root.Fd()), &stat))
	ballast, err := os.Create(filepath.Join(d.dir, "ballast"))
	harness.Must(d.t, err)
	defer ballast.Close()
	if err := unix.Fallocate(int(ballast.Fd()), 0, 0, max(int64(stat.Bavail)*stat.Bsize-spare, 1)); !errors.Is(err, unix.ENOSPC) {
		harness.Must(d.t, err)
	}
	harness.Must(d.t, ballast.Sync())
	return func() {
		harness.Must(d.t, os.Remove(ballast.Name()))
		root := d.open()
		defer root.Close()
		harness.Must(d.t, root.Sync()) // the blocks are free once the journal has committed
	}
}
