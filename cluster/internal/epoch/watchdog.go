package epoch

import (
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/grid"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Watch looks at this member's disk and at its leader on every beat, until the member stops. It waits for
// neither the disk nor the network, since either may be what has hung.
func (l *Leadership) Watch() {
	beat := time.NewTimer(grid.Until(rules.Beat))
	defer beat.Stop()
	var history rules.DiskHistory
	var leader leaderWatch
	for {
		select {
		case <-l.Self.Life.Context().Done():
			return
		case <-l.WriteFailed:
			if e := l.Current(); e != nil {
				l.Self.Life.Go(e.giveWayAfterFailure)
			}
		case <-beat.C:
			beat.Reset(grid.Until(rules.Beat))
			l.lookAtDisk(&history)
			l.lookAtLeader(&leader)
			if e := l.Current(); e != nil {
				l.Self.Life.GoOnce(&l.checkingRoom, e.giveWayIfFull)
			}
		}
	}
}

// Stalled is how long the oldest unfinished write or sync on this member has been running.
func (l *Leadership) Stalled() time.Duration { return max(l.stalledInFront(), l.Store.Stalled()) }

// stalledInFront leaves out the work in the background, which nobody waits for and which may well take long.
func (l *Leadership) stalledInFront() time.Duration {
	return max(l.Raft.Stalled(), l.Plane.Stalled(), l.trying.Elapsed())
}

func (l *Leadership) lookAtDisk(history *rules.DiskHistory) {
	wasSlow := l.SlowDisk() != ""
	wasHung := l.Disk().Hung > 0 // it takes two looks, since a process that was paused finds its writes overdue too
	inFront := l.stalledInFront()
	history.Add(inFront)
	disk := history.Disk()
	if stalled := max(inFront, l.Store.Stalled()); stalled >= l.DiskTimeout {
		disk.Hung = stalled
	}
	l.disk.Store(&disk)
	l.Plane.TellDiskDelay(disk.Delay(l.Patience))

	if why := l.SlowDisk(); why != "" && !wasSlow {
		l.Log.Warn().Str("why", why).Msg("the disk is slow")
	}
	if wasHung && disk.Hung > 0 && l.cannotBeDeposed() {
		// A handover would need this disk. Stopping closes the port, which starts the election.
		l.Self.Life.End(fmt.Errorf("a write to %s has hung for %v, so this leader gives way; "+
			"check the disk and restart", l.DataDir, disk.Hung.Round(time.Millisecond)))
	}
}

// cannotBeDeposed reports whether this member leads in the midst of an upgrade. Followers of format 1 never
// complain.
func (l *Leadership) cannotBeDeposed() bool {
	hasFollowers := len(l.Raft.Servers().Voters()) > 1
	return l.Raft.State().Leading && hasFollowers && l.Store.Applied().Format() == catalog.Format1
}

// Disk says how this member's disk has been doing.
func (l *Leadership) Disk() rules.Disk {
	if disk := l.disk.Load(); disk != nil {
		return *disk
	}
	return rules.Disk{}
}

// SlowDisk says what is wrong with this member's disk, if it has hung or is much worse than another's.
func (l *Leadership) SlowDisk() string {
	disk := l.Disk()
	switch {
	case disk.Hung > 0:
		return fmt.Sprintf("a write or sync has hung for %v", disk.Hung.Round(rules.Beat))
	case disk.Slow(l.Plane.PeerDiskDelay(), l.Patience):
		return fmt.Sprintf("its writes have lately stalled for up to %v", disk.Worst.Round(10*time.Millisecond))
	}
	return ""
}

// Sick reports whether this member should let another lead, if another can. One that has just lost its
// leader is behind too, but not for as long as one that had trouble before.
func (l *Leadership) Sick() bool {
	return l.SlowDisk() != "" || l.unproven.Load() || l.Plane.Behind() >= l.Patience.Recovery()
}

// giveWayIfFull hands over if this leader's disk is full, and the others could go on without it.
func (e *Epoch) giveWayIfFull() {
	if e.plane.ShouldYield() && e.HandOverToBest(e.ctx) != nil {
		wait.Sleep(e.ctx, resurveyAfter)
	}
}

// giveWayAfterFailure hands over if it can. After a failed write the epoch must end in any case, since the
// span that the write was for has ended, and only the next epoch starts another.
func (e *Epoch) giveWayAfterFailure() {
	err := e.HandOverToBest(e.ctx)
	if err != nil && wait.Sleep(e.ctx, resurveyAfter) {
		e.End("a write has failed")
	}
}
