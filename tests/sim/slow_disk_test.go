package sim

import (
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// slowness is how a disk takes time. Reads never do, as if all were cached.
type slowness struct {
	// onlySyncs spares the calls that a page cache would absorb. A frozen filesystem spares none.
	onlySyncs bool
	// takes is how long a call that is made now must wait.
	takes func() time.Duration
	ended chan struct{}
}

// slowDown makes the machine's disk slow, through any restarts. The undoing frees the calls that wait.
func (n *node) slowDown(onlySyncs bool, takes func() time.Duration) (undo func()) {
	slow := &slowness{onlySyncs: onlySyncs, takes: takes, ended: make(chan struct{})}
	n.slowness.Store(slow)
	n.world.hadSlowDisk = true
	return func() {
		n.slowness.Store(nil)
		n.world.lastSlowDisk = time.Now()
		close(slow.ended)
	}
}

// always is a disk on which every call takes the same time.
func always(takes time.Duration) func() time.Duration { return func() time.Duration { return takes } }

// stallingFrom is a disk that hangs for one time and works for another, over and over.
func stallingFrom(began time.Time, hangs, works time.Duration) func() time.Duration {
	return func() time.Duration { return hangs - time.Since(began)%(hangs+works) }
}

// awaitDisk holds a call up for as long as the disk takes, or until the process is halted.
func (n *node) awaitDisk(p *process, op crashfs.Op, path string) {
	slow := n.slowness.Load()
	if slow == nil || !strings.HasPrefix(path, dataDir) {
		return
	}
	syncs := op == crashfs.Sync || op == crashfs.SyncDir || op == crashfs.Writeback
	if !syncs && (slow.onlySyncs || !op.Changes()) {
		return
	}
	select {
	case <-time.After(slow.takes()):
	case <-slow.ended:
	case <-p.halted.Done():
	}
}

// memberFS is what a member has for a filesystem.
type memberFS struct {
	*crashfs.Process
	awaitDisk func(crashfs.Op, string)
}

// Allocate takes as long as a sync if it is asked for no bytes. productOverlay puts such a call before
// each write of Raft's, since it changes nothing and passes through whatever wraps the filesystem.
func (f memberFS) Allocate(name string, bytes int64) error {
	if bytes == 0 {
		f.awaitDisk(crashfs.Sync, name)
	}
	return f.Process.Allocate(name, bytes)
}
