package space

import (
	"math"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	mib     = 1 << 20
	reserve = 100 * mib
)

// gauge is a filesystem that has as much free space as the test says.
type gauge struct {
	vfs.FS
	free               int64
	freeInodes, inodes int64
	asked              int
}

func (g *gauge) Space(string) (vfs.Space, error) {
	g.asked++
	return vfs.Space{Free: g.free, Total: 10_000 * mib, FreeInodes: g.freeInodes, Inodes: g.inodes}, nil
}

func TestHowFarAWriteMayGoIntoTheReserve(t *testing.T) {
	for _, test := range []struct {
		name            string
		free            int64
		write           int
		fresh, inFlight bool
	}{
		{"plenty of room", 1000 * mib, mib, true, true},
		{"a large write may use half of the reserve", 110 * mib, 60 * mib, true, true},
		{"only accepted data may use more", 110 * mib, 61 * mib, false, true},
		{"only accepted data is taken below the reserve", 99 * mib, mib, false, true},
		{"nothing may use the last quarter", 26 * mib, mib, false, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			fsys := &gauge{free: test.free}
			fresh := NewDisk(fsys, "", reserve).Take(test.write)
			inFlight := NewDisk(fsys, "", reserve).TakeInFlight(test.write)
			if fresh != test.fresh || inFlight != test.inFlight {
				t.Errorf("taken as new data: %v, and as accepted data: %v", fresh, inFlight)
			}
		})
	}
}

func TestADiskStaysFullUntilTheRefusedWriteFits(t *testing.T) {
	fsys := &gauge{free: 110 * mib}
	disk := NewDisk(fsys, "", reserve)
	if disk.Take(80*mib) || disk.Take(1) {
		t.Fatal("a write was taken")
	}
	fsys.free = 130 * mib
	if !disk.Take(1) || disk.FullFor() != 0 {
		t.Error("the disk is still full")
	}
}

func TestSmallWritesShareAMeasurement(t *testing.T) {
	fsys := &gauge{free: 1000 * mib}
	disk := NewDisk(fsys, "", reserve)
	for range 1000 {
		disk.Take(1000)
	}
	if fsys.asked != 1 {
		t.Errorf("the filesystem was asked %d times", fsys.asked)
	}
}

func TestADiskIsFullWithoutInodes(t *testing.T) {
	for _, test := range []struct {
		name       string
		free, all  int64
		takesFresh bool
	}{
		{"at the reserve", 256, 100_000, true},
		{"below the reserve", 255, 100_000, false},
		{"none left", 0, 100_000, false},
		{"a small filesystem keeps an eighth", 16, 128, true},
		{"inodes are not counted", 0, 0, true},
		{"inodes have no bound", math.MaxInt64, math.MaxInt64, true},
	} {
		t.Run(test.name, func(t *testing.T) {
			disk := NewDisk(&gauge{free: 1000 * mib, freeInodes: test.free, inodes: test.all}, "", reserve)
			if taken := disk.Take(1); taken != test.takesFresh || disk.OutOfInodes() == taken {
				t.Errorf("taken: %v, and out of inodes: %v", taken, disk.OutOfInodes())
			}
			if !disk.TakeInFlight(1) {
				t.Error("accepted data was refused")
			}
		})
	}
}

func TestSmallSegmentsCannotUseUpTheInodesBetweenMeasurements(t *testing.T) {
	fsys := &gauge{free: 1000 * mib, freeInodes: 400, inodes: 100_000}
	disk := NewDisk(fsys, "", reserve)
	for disk.Take(33_000) {
		fsys.freeInodes -= 2
	}
	if fsys.freeInodes < inodeReserve-4 {
		t.Errorf("only %d inodes are left", fsys.freeInodes)
	}
}
