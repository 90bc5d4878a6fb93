package plane

import (
	"cmp"
	"math"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// unknownDelay stands for the disk of a member that has not been heard from. No disk is worse.
const unknownDelay = time.Duration(math.MaxInt64)

// sharedDuration is a duration that needs no lock.
type sharedDuration struct{ nanoseconds atomic.Int64 }

func (d *sharedDuration) load() time.Duration { return time.Duration(d.nanoseconds.Load()) }

func (d *sharedDuration) store(value time.Duration) { d.nanoseconds.Store(int64(value)) }

// raise keeps the greater of the present value and the new one.
func (d *sharedDuration) raise(value time.Duration) {
	for {
		present := d.nanoseconds.Load()
		if int64(value) <= present || d.nanoseconds.CompareAndSwap(present, int64(value)) {
			return
		}
	}
}

// lagTimer turns a lag in positions or entries into one in time. It times one goal until that is reached, and
// then the newest, so what it shows is never more than the true lag.
type lagTimer[T cmp.Ordered] struct {
	goal  T
	since time.Duration
}

func (t *lagTimer[T]) behind(reached, newest T, now time.Duration) time.Duration {
	if reached >= t.goal {
		t.goal = newest
		t.since = now
	}
	return now - t.since
}

// pulse is what the heartbeats on the follow stream have shown. It takes no lock, so it can be read while
// the disk hangs. A moment is a time since born.
type pulse struct {
	born time.Time
	// current is the latest moment as of which this member is known to have had all that was committed.
	current sharedDuration
	// answered is the moment of the leader's last fresh answer.
	answered sharedDuration

	ownDisk  sharedDuration // the delay that this member tells the others
	peerDisk sharedDuration // the leader's, or on a leader the least among the voters that follow it

	signs  atomic.Uint64 // see Service
	served atomic.Uint64
}

// now is never 0, which a stamp uses for none.
func (p *pulse) now() time.Duration { return time.Since(p.born) + 1 }

// Service is what a follower has had from its leader.
type Service struct {
	// Signs grows while the leader answers in good time, or is sending so much that the answers must queue.
	Signs uint64
	// Epoch is the one whose leader has answered. It is 0 once that leader ends the stream, as it does with
	// its epoch.
	Epoch catalog.Index
}

// Service takes no lock.
func (p *Plane) Service() Service {
	return Service{Signs: p.pulse.signs.Load(), Epoch: catalog.Index(p.pulse.served.Load())}
}

// TellDiskDelay sets what this member's heartbeats say of its disk.
func (p *Plane) TellDiskDelay(delay time.Duration) { p.pulse.ownDisk.store(delay) }

// PeerDiskDelay is what the leader last said of its disk, or on a leader the best that a voter has said.
// It is the greatest of durations if none has ever spoken.
func (p *Plane) PeerDiskDelay() time.Duration { return p.pulse.peerDisk.load() }

// Behind is how old this member's knowledge of what is committed may be. On a follower that is the age of the
// newest heartbeat that came back with nothing missing. A leader knows only that it still led when it last
// heard from a majority. It takes no lock.
func (p *Plane) Behind() time.Duration {
	leadsAlone := p.leadsAnEpoch() && len(p.Reconciled().Epoch.Voters) == 1
	if leadsAlone {
		return 0
	}
	return p.pulse.now() - p.pulse.current.load()
}

// lateness returns Behind if that is too much for a live member, or lately was, and otherwise 0.
func (p *Plane) lateness() (behind time.Duration, unanswered bool) {
	behind = p.Behind()
	if behind >= p.patience.Live() {
		return behind, p.pulse.now()-p.pulse.answered.load() >= p.patience.Live()
	}
	if u := p.upstream.Load(); u != nil && p.pulse.now() < u.lateUntil.load() {
		return u.lateBy.load(), false
	}
	return 0, false
}

// inTouch reports whether new messages of a recording would reach this member in good time.
func (p *Plane) inTouch(v *View) bool {
	complete := v.Recording.Stopped && v.Held >= v.Recording.Stop
	return (v.Live || complete) && p.Behind() < p.patience.Readers()
}
