package plane

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// roomNews is how long a leader's knowledge of its followers' disks may be out of date.
const roomNews = 3 * heartbeatEvery

// disk tracks free space without a system call for each append.
type disk struct {
	fs      vfs.FS
	dir     string
	reserve int64

	free, total atomic.Int64
	// budget is how much may be written before measuring again. It is a fraction of the room and of
	// the reserve, because other writers share the disk.
	budget atomic.Int64
	// tooLarge is the size of a write that would have used up the reserve. Until it fits, the disk is full.
	tooLarge atomic.Int64
	fullFor  stopwatch

	// What the leader knows of the voters that follow it.
	fullVoters, roomyVoters, voters atomic.Int32
}

func (d *disk) measure() {
	space, err := d.fs.Space(d.dir)
	if err != nil {
		return // the writes will say what is wrong
	}
	d.free.Store(space.Free)
	d.total.Store(space.Total)
	d.budget.Store(min((d.free.Load()-d.reserve)/8, max(d.reserve/4, 64<<10), 64<<20))
	if d.fits(d.tooLarge.Load()) {
		d.tooLarge.Store(0)
	}
	if !d.full() {
		d.fullFor.stop()
	} else if d.fullFor.elapsed() == 0 {
		d.fullFor.start()
	}
}

func (d *disk) fits(bytes int64) bool { return d.free.Load()-bytes >= d.reserve/2 }

func (d *disk) full() bool {
	return d.total.Load() > 0 && (d.free.Load() < d.reserve || d.tooLarge.Load() > 0)
}

// take reports whether there is room for new data above the reserve.
func (d *disk) take(bytes int) bool {
	if d.budget.Add(-int64(bytes)) < 0 || d.full() {
		d.measure()
		d.budget.Add(-int64(bytes))
		if !d.full() && !d.fits(int64(bytes)) {
			d.tooLarge.Store(int64(bytes))
		}
	}
	return !d.full()
}

// takeInFlight dips into the reserve for data that a leader has already accepted. Refusing it would
// leave it uncommitted, and a recording that cannot be stopped cannot be purged.
func (d *disk) takeInFlight(bytes int) bool {
	return bytes == 0 || d.take(bytes) || d.free.Load()-int64(bytes) > d.reserve/4
}

// countRoom notes how many of the following voters have room.
func (p *Plane) countRoom() {
	voters := p.Reconciled().Epoch.Voters
	var full, roomy int32
	p.mu.RLock()
	for member, l := range p.links {
		switch {
		case !slices.Contains(voters, member):
		case l.full.Load():
			full++
		default:
			roomy++
		}
	}
	p.mu.RUnlock()
	p.disk.fullVoters.Store(full)
	p.disk.roomyVoters.Store(roomy)
	p.disk.voters.Store(int32(len(voters)))
}

// ShouldYield reports whether this leader's disk is full while the others could go on without it.
// Disks of one size fill together, so it first waits for news of theirs.
func (p *Plane) ShouldYield() bool {
	p.disk.measure()
	return p.disk.fullFor.elapsed() > roomNews && p.othersSuffice()
}

func (p *Plane) othersSuffice() bool {
	return int(p.disk.roomyVoters.Load()) >= rules.Majority(int(p.disk.voters.Load()))
}

// awaitRoom is admit with a moment's patience, so that a refusal rests on fresh news: a purge may just
// have made room, or the followers that seem able to take over may be as full. No lock may be held.
func (p *Plane) awaitRoom(ctx context.Context, bytes int) error {
	const step = 20 * time.Millisecond
	err := p.admit(bytes)
	for waited := time.Duration(0); err != nil && waited < 2*roomNews && p.leading.Load() != 0 && wait.Sleep(ctx, step); waited += step {
		err = p.admit(bytes)
	}
	return err
}

// admit decides whether a leader takes new messages.
func (p *Plane) admit(bytes int) error {
	d := &p.disk
	switch {
	case d.take(bytes):
		if d.fullVoters.Load() == 0 || int(d.roomyVoters.Load())+1 >= rules.Majority(int(d.voters.Load())) {
			return nil
		}
		return fault.New(fault.DiskFull, "too many members have less than their reserve of disk space; purge a recording or its old segments")
	case p.othersSuffice():
		return fault.New(fault.Unavailable, "the disk of %s is full, and it is handing leadership over", p.Self.Name())
	}
	return fault.New(fault.DiskFull, "%s has %s of disk space left, and keeps %s in reserve; purge a recording or its old segments",
		p.Self.Name(), humanize.IBytes(uint64(d.free.Load())), humanize.IBytes(uint64(d.reserve)))
}
