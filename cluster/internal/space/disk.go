package space

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// The bounds on what may be written between two measurements, while there is room.
const (
	leastBudget = 64 << 10
	mostBudget  = 64 << 20
)

const (
	// inodeReserve is how many inodes are kept from new data, or an eighth of all if that is less.
	inodeReserve = 256
	// bytesPerInode is the least that is written for each new file, given that the smallest segment may be
	// half empty, and has an index.
	bytesPerInode = catalog.MinSegmentSize / 4
)

// Disk tracks the free space under a directory without a system call for each append. It is safe for
// concurrent use, and takes no lock.
//
// New data stops at the reserve. One large write may use up to half of the reserve, and data that a
// leader has already accepted up to three quarters. The rest is left for a purge to commit.
// Inodes have a small reserve of their own.
type Disk struct {
	fs      vfs.FS
	dir     string
	reserve int64

	free               atomic.Int64
	total              atomic.Int64 // 0 until a measurement has succeeded
	freeInodes, inodes atomic.Int64 // both 0 on a filesystem that does not count them
	// budget is how much may be written before measuring again. It is only a fraction of the room and of
	// the reserve, because other writers share the disk.
	budget atomic.Int64
	// tooLarge is the size of a write that was refused, or 0. Until that much fits, the disk is full.
	tooLarge atomic.Int64
	fullFor  wait.Stopwatch
}

// NewDisk returns a Disk that has measured nothing yet.
func NewDisk(fsys vfs.FS, dir string, reserve int64) *Disk {
	return &Disk{fs: fsys, dir: dir, reserve: reserve}
}

// Measure asks the filesystem.
func (d *Disk) Measure() {
	space, err := d.fs.Space(d.dir)
	if err != nil {
		return // the writes will say what is wrong
	}
	d.free.Store(space.Free)
	d.total.Store(space.Total)
	d.freeInodes.Store(min(space.FreeInodes, space.Inodes))
	d.inodes.Store(space.Inodes)

	shareOfRoom := (space.Free - d.reserve) / 8
	shareOfReserve := max(d.reserve/4, leastBudget)
	budget := min(shareOfRoom, shareOfReserve, mostBudget)
	if spare := space.FreeInodes - d.InodeReserve(); space.Inodes > 0 && spare < budget/bytesPerInode {
		budget = spare * bytesPerInode
	}
	d.budget.Store(budget)

	if d.fits(d.tooLarge.Load()) {
		d.tooLarge.Store(0)
	}
	switch {
	case !d.Full():
		d.fullFor.Stop()
	case d.fullFor.Elapsed() == 0:
		d.fullFor.Start()
	}
}

// Free is the free space in bytes, as last measured.
func (d *Disk) Free() int64 { return d.free.Load() }

// Total is the size of the disk in bytes.
func (d *Disk) Total() int64 { return d.total.Load() }

// Reserve is how many bytes are kept from new data.
func (d *Disk) Reserve() int64 { return d.reserve }

// Full reports whether new data is refused.
func (d *Disk) Full() bool { return d.OutOfBytes() || d.OutOfInodes() }

// Short reports whether the free bytes or inodes are fewer than twice their reserve.
func (d *Disk) Short() bool {
	measured := d.total.Load() > 0
	return measured && d.free.Load()/2 < d.reserve || d.FreeInodes() < 2*d.InodeReserve()
}

// OutOfBytes reports whether the free space is below the reserve, or too little for a write that was refused.
func (d *Disk) OutOfBytes() bool {
	measured := d.total.Load() > 0
	return measured && (d.free.Load() < d.reserve || d.tooLarge.Load() > 0)
}

// OutOfInodes reports whether the free inodes are fewer than their reserve.
func (d *Disk) OutOfInodes() bool { return d.FreeInodes() < d.InodeReserve() }

// FreeInodes is how many more files there can be, as last measured.
func (d *Disk) FreeInodes() int64 { return d.freeInodes.Load() }

// Inodes is how many files there can be in all, or 0 if the filesystem has no such bound.
func (d *Disk) Inodes() int64 { return d.inodes.Load() }

// InodeReserve is how many inodes are kept from new data.
func (d *Disk) InodeReserve() int64 { return min(inodeReserve, d.Inodes()/8) }

// FullFor is how long every measurement has found the disk full.
func (d *Disk) FullFor() time.Duration { return d.fullFor.Elapsed() }

// Take reports whether there is room for so many bytes of new data, and counts them as written.
func (d *Disk) Take(bytes int) bool {
	size := int64(bytes)
	left := d.budget.Add(-size)
	if left < 0 || d.Full() {
		d.Measure()
		d.budget.Add(-size)
		if !d.Full() && !d.fits(size) {
			d.tooLarge.Store(size)
		}
	}
	return !d.Full()
}

// TakeInFlight is Take for data that a leader has already accepted, and dips into the reserve. Refusing
// such data would leave it uncommitted, and a recording that cannot be stopped cannot be purged. It
// ignores inodes, since most such data needs no new file.
func (d *Disk) TakeInFlight(bytes int) bool {
	if bytes == 0 || d.Take(bytes) {
		return true
	}
	return d.free.Load()-int64(bytes) > d.reserve/4
}

// fits reports whether a write would leave half of the reserve.
func (d *Disk) fits(bytes int64) bool { return d.free.Load()-bytes >= d.reserve/2 }
