package vfs

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// VolatileDir is where the machine keeps files that need not outlive a boot.
func VolatileDir() string { return os.TempDir() }

func (osFS) BootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

// MountID vouches only for the system's own data volume, which stays mounted for a whole boot.
func (osFS) MountID(dir string) string {
	var filesystem unix.Statfs_t
	err := unix.Statfs(dir, &filesystem)
	if err == nil && unix.ByteSliceToString(filesystem.Mntonname[:]) == "/System/Volumes/Data" {
		return "system"
	}
	return ""
}

func (osFS) Identify(path string) (FileID, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return FileID{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return FileID{Inode: stat.Ino, Born: stat.Btim.Nano()}, nil
}
