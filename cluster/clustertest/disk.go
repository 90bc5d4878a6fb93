package clustertest

import (
	"errors"
	"io"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// disk is the machine's filesystem, vouched for. A member that cannot read the boot and mount ids must
// take every crash for a power loss, but no test outlives either.
type disk struct{ vfs.FS }

func newDisk() disk { return disk{vfs.OS()} }

func (disk) BootID() string        { return "clustertest" }
func (disk) MountID(string) string { return "clustertest" }

func (d disk) Lock(name string) (io.Closer, error) {
	return onceReleased(vfs.ErrLocked, func() (io.Closer, error) { return d.FS.Lock(name) })
}

// onceReleased takes a port or a lock that the member's last run had, and tries again for a moment
// while that is busy. A program that another test is starting has copies of this process's descriptors
// between its fork and its exec.
func onceReleased[T any](busy error, take func() (T, error)) (T, error) {
	deadline := time.Now().Add(2 * time.Second)
	for {
		taken, err := take()
		if !errors.Is(err, busy) || time.Now().After(deadline) {
			return taken, err
		}
		time.Sleep(pollEvery)
	}
}
