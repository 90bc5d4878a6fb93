//go:build linux

package harness

import (
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// This file has the faults that make a Disk slow. A member that waits for its disk cannot be killed,
// so release the disk first. The end of the test releases it too.

// freezer freezes the filesystem at $1, and says so. It thaws it after $2 seconds, and begins again
// after $3, until its input ends. So a disk thaws even if the test's process is killed.
const freezer = `
trap '' PIPE
while fsfreeze --freeze "$1"; do
	echo frozen
	read -r -t "$2"; timed_out=$(($? > 128))
	fsfreeze --unfreeze "$1" || exit
	((timed_out)) || exit 0
	sleep "$3"
done
exit 1`

// Hang makes every write to the disk wait until release.
func (d *Disk) Hang() (release func()) { return d.KeepStalling(time.Hour, 0) }

// KeepStalling has the disk hang for one time and work for another, over and over until release.
// It returns once the first stall has begun.
func (d *Disk) KeepStalling(hangs, works time.Duration) (release func()) {
	d.t.Helper()
	Must(d.t, d.open().Close())
	seconds := func(length time.Duration) string { return fmt.Sprintf("%.3f", length.Seconds()) }
	cmd := exec.Command("bash", "-c", freezer, "freezer", d.dir, seconds(hangs), seconds(works))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // a signal to the test's group must spare it
	tether, errIn := cmd.StdinPipe()
	said, errOut := cmd.StdoutPipe()
	Must(d.t, errors.Join(errIn, errOut))
	Must(d.t, cmd.Start())
	release = sync.OnceFunc(func() {
		if err := errors.Join(tether.Close(), cmd.Wait()); err != nil {
			d.t.Errorf("fsfreeze on %s: %v", d.dir, err)
		}
	})
	d.t.Cleanup(release)
	_, err := said.Read(make([]byte, 1))
	Must(d.t, err)
	return release
}
