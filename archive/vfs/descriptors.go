package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	longestRetryPause = 50 * time.Millisecond
	// lastPatience is how long a call still waits once its caller wants to give up. Whatever is stopping is
	// about to close its sockets, and the work that was under way can then end well.
	lastPatience = 2 * time.Second
)

// OutOfDescriptors reports whether a call failed because the process or the machine has too many open files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// FileLimit is how many files this process may have open. Another process can change that at any time.
func FileLimit() int {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}

// Patient returns a filesystem whose calls wait for a descriptor when there is none, so that no caller takes
// the shortage for a failed sync, a missing file or damage. short is told of each failed try. It may close
// something, and says whether to wait for as long as it takes, or only for a moment.
func Patient(fsys FS, short func(cause error) (keepWaiting bool)) FS {
	return patientFS{FS: fsys, short: short}
}

type patientFS struct {
	FS
	short func(error) bool
}

func (p patientFS) retry(call func() error) error {
	var waited time.Duration
	for pause := time.Millisecond; ; pause = min(2*pause, longestRetryPause) {
		err := call()
		if !OutOfDescriptors(err) {
			return err
		}
		if keepWaiting := p.short(err); !keepWaiting && waited >= lastPatience {
			return err
		}
		time.Sleep(pause)
		waited += pause
	}
}

func patiently[T any](p patientFS, call func() (T, error)) (result T, err error) {
	err = p.retry(func() error {
		result, err = call()
		return err
	})
	return result, err
}

func (p patientFS) OpenFile(name string, flag int) (File, error) {
	return patiently(p, func() (File, error) { return p.FS.OpenFile(name, flag) })
}

func (p patientFS) OpenReal(name string, flag int, mode fs.FileMode) (*os.File, error) {
	return patiently(p, func() (*os.File, error) { return p.FS.OpenReal(name, flag, mode) })
}

func (p patientFS) CreateShared(name string) (SharedFile, error) {
	return patiently(p, func() (SharedFile, error) { return p.FS.CreateShared(name) })
}

func (p patientFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return patiently(p, func() ([]fs.DirEntry, error) { return p.FS.ReadDir(name) })
}

func (p patientFS) SyncDir(name string) error {
	return p.retry(func() error { return p.FS.SyncDir(name) })
}

func (p patientFS) RemoveAll(name string) error {
	return p.retry(func() error { return p.FS.RemoveAll(name) })
}
