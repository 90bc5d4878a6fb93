package space

import (
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// The bounds on what may be written between two measurements, while there is room.
const (
	leastBudget = 64 << 10
	mostBudget  = 64 << 20
)

// Disk tracks the free space under a directory without a system call for each append. It is safe for
// concurrent use, and takes no lock.
//
// New data stops at the reserve. One large write may use up to half of the reserve, and data that a
// leader has already accepted up to three quarters. The rest is left for a purge to commit.
type Disk struct {
	fs      vfs.FS
	dir     string
	reserve int64

	free  atomic.Int64
	total atomic.Int64 // 0 until a measurement has succeeded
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

	shareOfRoom := (space.Free - d.reserve) / 8
	shareOfReserve := max(d.reserve/4, leastBudget)
	d.budget.Store(min(shareOfRoom, shareOfReserve, mostBudget))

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
func (d *Disk) Full() bool {
	measured := d.total.Load() > 0
	return measured && (d.free.Load() < d.reserve || d.tooLarge.Load() > 0)
}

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
// such data would leave it uncommitted, and a recording that cannot be stopped cannot be purged.
func (d *Disk) TakeInFlight(bytes int) bool {
	if bytes == 0 || d.Take(bytes) {
		return true
	}
	return d.free.Load()-int64(bytes) > d.reserve/4
}

// fits reports whether a write would leave half of the reserve.
func (d *Disk) fits(bytes int64) bool { return d.free.Load()-bytes >= d.reserve/2 }
