package ledger

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

func volatileDir() string { return os.TempDir() }

func bootID() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid")
	return id
}

// mountID vouches only for the system's own data volume, which stays mounted for a whole boot.
func mountID(dir string) string {
	var filesystem unix.Statfs_t
	if unix.Statfs(dir, &filesystem) == nil && unix.ByteSliceToString(filesystem.Mntonname[:]) == "/System/Volumes/Data" {
		return "system"
	}
	return ""
}

func identify(path string) (fileID, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return fileID{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fileID{Inode: stat.Ino, Born: stat.Btim.Nano()}, nil
}
