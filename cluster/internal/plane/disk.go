package plane

import (
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/takeover"
)

// disk tracks free space without a system call for each append.
type disk struct {
	dir     string
	reserve int64

	free, total atomic.Int64
	// budget is how much may be written before measuring again. It is a fraction of the room,
	// because other writers share the disk.
	budget atomic.Int64

	// What the leader knows of the voters that follow it.
	fullVoters, roomyVoters, voters atomic.Int32
}

func (d *disk) measure() {
	var stat unix.Statfs_t
	if unix.Statfs(d.dir, &stat) != nil {
		return // the writes will say what is wrong
	}
	block := int64(stat.Bsize) //nolint:unconvert // the type differs between systems
	d.free.Store(int64(stat.Bavail) * block)
	d.total.Store(int64(stat.Blocks) * block)
	d.budget.Store(min((d.free.Load()-d.reserve)/8, 64<<20))
}

func (d *disk) full() bool { return d.total.Load() > 0 && d.free.Load() < d.reserve }

// take reports whether there is room for new data above the reserve.
func (d *disk) take(bytes int) bool {
	if d.budget.Add(-int64(bytes)) < 0 {
		d.measure()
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
	voters := p.Catalog().Epoch.Voters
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
func (p *Plane) ShouldYield() bool {
	p.disk.measure()
	return p.disk.full() && p.othersSuffice()
}

func (p *Plane) othersSuffice() bool {
	return int(p.disk.roomyVoters.Load()) >= takeover.Majority(int(p.disk.voters.Load()))
}

// admit decides whether a leader takes new messages.
func (p *Plane) admit(bytes int) error {
	d := &p.disk
	switch {
	case d.take(bytes):
		if d.fullVoters.Load() == 0 || int(d.roomyVoters.Load())+1 >= takeover.Majority(int(d.voters.Load())) {
			return nil
		}
		return fault.New(fault.DiskFull, "too many members have less than their reserve of disk space; purge a recording or its old segments")
	case p.othersSuffice():
		return fault.New(fault.Unavailable, "the disk of %s is full, and it is handing leadership over", p.Self.Name())
	}
	return fault.New(fault.DiskFull, "%s has %s of disk space left, below its reserve of %s; purge a recording or its old segments",
		p.Self.Name(), humanize.IBytes(uint64(d.free.Load())), humanize.IBytes(uint64(d.reserve)))
}
