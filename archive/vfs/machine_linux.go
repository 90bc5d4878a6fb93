package vfs

import (
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// VolatileDir is where the machine keeps files that need not outlive a boot.
func VolatileDir() string { return "/dev/shm" }

func (osFS) BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// MountID gives every tmpfs the same id, since none can come back stale.
func (osFS) MountID(dir string) string {
	var filesystem unix.Statfs_t
	if unix.Statfs(dir, &filesystem) == nil && filesystem.Type == unix.TMPFS_MAGIC {
		return "tmpfs"
	}
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_MNT_ID_UNIQUE, &stat)
	if err != nil || stat.Mask&unix.STATX_MNT_ID_UNIQUE == 0 {
		return ""
	}
	return strconv.FormatUint(stat.Mnt_id, 10)
}

func (osFS) Identify(path string) (FileID, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return FileID{}, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	id := FileID{Inode: stat.Ino}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Born = time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
	}
	return id, nil
}
