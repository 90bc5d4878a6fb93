//go:build linux

package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

const (
	diskSize = 96 << 20
	// DiskReserve is the --disk-reserve of a member that has a Disk.
	DiskReserve = 4 << 20
)

// Disk is an ext4 image of the test's own, under one member's data directory.
type Disk struct {
	t          testing.TB
	image, dir string
}

// MountDisk gives a member that was never started a small disk of its own. It skips the test on a
// machine where it cannot.
func (m *Member) MountDisk() *Disk {
	t := m.c.t
	t.Helper()
	d := &Disk{t: t, image: m.DataDir + ".img", dir: m.DataDir}
	Must(t, errors.Join(os.Mkdir(d.dir, 0o750), os.WriteFile(d.image, nil, 0o600), os.Truncate(d.image, diskSize)))
	_, err := process.Output(exec.Command("mkfs.ext4", "-q", "-m0", "-b4096", "-N4096",
		"-Elazy_journal_init=1,nodiscard", d.image))
	if err == nil {
		err = d.mount()
	}
	if err != nil {
		t.Skipf("a disk of a member's own needs root, mkfs.ext4 and a loop device: %v", err)
	}
	t.Cleanup(func() { _ = unix.Unmount(d.dir, unix.MNT_DETACH) })
	m.DataDir = filepath.Join(d.dir, "data")
	m.Flags = append(m.Flags, "--disk-reserve", fmt.Sprint(DiskReserve))
	return d
}

func (d *Disk) mount() error {
	_, err := process.Output(exec.Command("mount", "-o", "loop,noinit_itable", d.image, d.dir))
	return err
}

// Remount drops the page cache. The member must be down.
func (d *Disk) Remount() {
	Eventually(d.t, "the image to be unmounted", func() error { return unix.Unmount(d.dir, 0) })
	Must(d.t, d.mount())
}

// Fail shuts the filesystem down without flushing its journal. Whatever was not synced is lost, and
// every call fails until Remount.
func (d *Disk) Fail() {
	const shutdown, noLogFlush = 0x8004587d, 2 // EXT4_IOC_SHUTDOWN
	root := d.open()
	defer root.Close()
	Must(d.t, unix.IoctlSetPointerInt(int(root.Fd()), shutdown, noLogFlush))
}

// open returns the image's root, and refuses any other filesystem.
func (d *Disk) open() *os.File {
	root, err := os.Open(d.dir)
	Must(d.t, err)
	var stat unix.Stat_t
	Must(d.t, unix.Fstat(int(root.Fd()), &stat))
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

// Fill takes all but about spare bytes of the free space.
func (d *Disk) Fill(spare int64) (undo func()) {
	root := d.open()
	defer root.Close()
	var stat unix.Statfs_t
	Must(d.t, unix.Fstatfs(int(root.Fd()), &stat))
	ballast, err := os.Create(filepath.Join(d.dir, "ballast"))
	Must(d.t, err)
	defer ballast.Close()
	if err := unix.Fallocate(int(ballast.Fd()), 0, 0, max(int64(stat.Bavail)*stat.Bsize-spare, 1)); !errors.Is(err, unix.ENOSPC) {
		Must(d.t, err)
	}
	Must(d.t, ballast.Sync())
	return func() {
		Must(d.t, os.Remove(ballast.Name()))
		d.Sync() // the blocks are free once the journal has committed
	}
}

// UseUpInodes takes every free inode, and leaves the free space.
func (d *Disk) UseUpInodes() (undo func()) {
	Must(d.t, d.open().Close())
	ballast := filepath.Join(d.dir, "empty-files")
	err := os.Mkdir(ballast, 0o700)
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(ballast, fmt.Sprint(i)), nil, 0o600)
	}
	if !errors.Is(err, unix.ENOSPC) {
		Must(d.t, err)
	}
	return func() {
		Must(d.t, os.RemoveAll(ballast))
		d.Sync() // or a power loss would bring the files back
	}
}

// Sync makes the test's own writes outlast a power loss.
func (d *Disk) Sync() {
	root := d.open()
	defer root.Close()
	Must(d.t, unix.Syncfs(int(root.Fd())))
}
