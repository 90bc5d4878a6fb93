package plane

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

const (
	// A stopped recording stays open for restAfter once nobody uses it, since one use often follows another.
	// They all go to rest at once when there are maxIdle of them.
	restAfter = 2 * time.Second
	maxIdle   = 128
)

// Resting describes the files of a recording that is at rest, or has not changed since it was.
func (p *Plane) Resting(id catalog.RecordingID) (ledger.Rest, bool) {
	if p.Reconciled() == nil {
		return ledger.Rest{}, false
	}
	return p.ledger.Resting(id)
}

// Release ends the use that Plane.Replica began. All that can make a replica fit to rest happens during
// a use, so this is where that is looked into. It takes p.mu.
func (r *Replica) Release() {
	users := r.users.Add(-1)
	if users < 0 {
		panic("plane: a replica was released more often than it was used")
	}
	if users > 0 || !r.View().Recording.Stopped {
		return
	}
	if idle := r.plane.noteIdle(r); idle == 1 || idle >= maxIdle {
		r.plane.restBell.Ring()
	}
}

// noteIdle returns how many replicas are idle. It takes p.mu.
func (p *Plane) noteIdle(r *Replica) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle[r] = time.Now()
	return len(p.idle)
}

// takeIdle returns the idle replicas whose time has come, and whether others are left. It takes p.mu.
func (p *Plane) takeIdle() (due []*Replica, more bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	crowded := len(p.idle) >= maxIdle
	for r, since := range p.idle {
		if crowded || time.Since(since) >= restAfter {
			due = append(due, r)
			delete(p.idle, r)
		}
	}
	return due, len(p.idle) > 0
}

// keepResting puts stopped recordings to rest, apart from their users, since that may wait for the disk.
func (p *Plane) keepResting(ctx context.Context) {
	var lookAfter time.Duration // 0 waits for the bell alone
	for p.restBell.Wait(ctx, lookAfter) {
		due, more := p.takeIdle()
		for _, r := range due {
			if r.awaitsSync() {
				p.noteIdle(r) // the store's own flusher may be the one to finish that, and it does not tell
				more = true
			} else if ctx.Err() == nil {
				r.tryToRest()
			}
		}
		if err := p.ledger.SaveRests(); err != nil {
			p.fatal(err)
		}
		lookAfter = 0
		if more {
			lookAfter = restAfter
		}
	}
}

// awaitsSync reports whether all of a stopped recording is here, but not yet synced.
func (r *Replica) awaitsSync() bool {
	v := r.View()
	stop := v.Recording.Stop
	return v.Recording.Stopped && !v.Retired && r.log.End() >= stop && r.log.Synced() < stop
}

// prepareRest completes the index files of a recording that is stopped, whole and synced, and describes
// it. It fails for any other.
func (r *Replica) prepareRest(recording *catalog.Recording) (rest ledger.Rest, fit bool) {
	whole := recording.Stopped && r.log.Synced() >= recording.Stop && len(r.log.Damage()) == 0
	if !whole || r.log.Checkpoint() != nil { // a failed sync has stopped the member
		return rest, false
	}
	rest = ledger.Rest{Shape: ledger.ShapeOf(recording), End: recording.Stop, Bytes: r.log.Bytes()}
	// Without a time, retention takes the segment for old, and opens the recording to find out.
	if end, found := r.firstSegmentEnd(); found {
		rest.FirstEnd = end
		rest.FirstNewest, _ = r.log.TimeBefore(rest.FirstEnd)
	}
	return rest, len(r.log.Damage()) == 0
}

// firstSegmentEnd is that of the history's first segment, which may be a cold one.
func (r *Replica) firstSegmentEnd() (end batch.Position, found bool) {
	cold, files := r.log.History()
	for first := range cold {
		return first.End, true
	}
	if len(files) > 1 {
		return files[1].First, true
	}
	return r.log.End(), len(files) == 1
}

// tryToRest closes the replica, unless it is in use or there is work to do on it that cannot wait in the
// backlog. It takes the recording's door, and r.mu under that.
func (r *Replica) tryToRest() {
	p := r.plane
	uses, idle := p.isIdle(r)
	if !idle {
		return
	}
	rest, fit := r.prepareRest(r.View().Recording)

	door := p.doors.of(r.id)
	door.Lock()
	defer door.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.retired || r.uses.Load() != uses {
		return
	}
	if err := r.noticeDamage(); err != nil {
		p.fatal(err)
	}
	r.advance()
	removed := false
	if fit && r.standing == ledger.Trusted {
		// The ledger comes first, so that whoever misses the replica finds the rest.
		p.ledger.SetRest(r.id, rest)
		removed = p.removeUnlessUsed(r, uses)
	} else if r.belongsInBacklog(r.recording) {
		removed = p.joinBacklogUnlessUsed(r, uses)
	}
	if !removed {
		return
	}
	r.retired = true
	r.show()
	p.ledger.Unmark(r.id)
	_ = r.log.Close() // all is synced
}

// isIdle reports whether a replica is stopped, swept and unused, and how many uses it has had. It takes
// p.mu, under which no use begins.
func (p *Plane) isIdle(r *Replica) (uses uint64, idle bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return r.uses.Load(), r.users.Load() == 0 && r.View().Recording.Stopped && !r.unswept.Load()
}

// removeUnlessUsed removes a replica that still has had only so many uses, and reports whether it did. Any
// later one may have changed it, or found damage. It takes p.mu.
func (p *Plane) removeUnlessUsed(r *Replica, uses uint64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r.uses.Load() != uses {
		return false
	}
	delete(p.replicas, r.id)
	return true
}
