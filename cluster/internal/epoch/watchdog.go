package epoch

import (
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Stalled is how long the oldest unfinished write or sync on this member has been running.
func (l *Leadership) Stalled() time.Duration { return max(l.Raft.Stalled(), l.Plane.Stalled()) }

// WatchDisk deposes a leader whose disk is full, failing or hung, until the member stops. Raft would
// not, since its heartbeats never touch the disk.
func (l *Leadership) WatchDisk() {
	ticker := time.NewTicker(min(l.DiskTimeout/4, 250*time.Millisecond))
	defer ticker.Stop()
	hungBefore := false
	for {
		writeFailed := false
		select {
		case <-l.Self.Life.Context().Done():
			return
		case <-l.WriteFailed:
			writeFailed = true
		case <-ticker.C:
		}

		stalled := l.Stalled()
		hung := stalled >= l.DiskTimeout && l.Raft.State().Leading && len(l.Raft.Servers().Voters()) != 1
		e := l.Current()
		switch {
		// It takes two looks in a row, because a process that was paused finds its writes overdue too.
		case hung && hungBefore:
			// A handover would need this disk. Stopping closes the port, which starts the election.
			l.Self.Life.End(fmt.Errorf("a write to %s has hung for %v, so this leader gives way; "+
				"check the disk and restart", l.DataDir, stalled.Round(time.Millisecond)))
		case e != nil && (writeFailed || l.Plane.ShouldYield()):
			l.Self.Life.Go(func() { e.giveWay(writeFailed) })
		}
		hungBefore = hung
	}
}

// giveWay hands over if it can. After a failed write the epoch must end in any case, since the span
// that the write was for has ended, and only the next epoch starts another.
func (e *Epoch) giveWay(writeFailed bool) {
	err := e.HandOverToBest(e.ctx)
	if err != nil && writeFailed && wait.Sleep(e.ctx, resurveyAfter) {
		e.End("a write has failed")
	}
}
