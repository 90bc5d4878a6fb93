package scratch

import (
	"errors"
	"os"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	// StallFor is how long a stalling disk hangs each time. That is less than the default disk_timeout, after
	// which the disk would count as hung.
	StallFor = 3 * time.Second
	// workFor is how long it works between two stalls.
	workFor = 50 * time.Millisecond
)

// StallDisk makes the member's disk stall over and over, until MendDisk. It needs Config.StallingDisks.
func (m *Member) StallDisk() error {
	if m.stallFile == "" {
		return errors.New("this cluster's disks cannot stall")
	}
	return os.WriteFile(m.stallFile, nil, 0o600)
}

// MendDisk ends the stalls, and lets the calls that hang go on.
func (m *Member) MendDisk() error { return os.Remove(m.stallFile) }

// StallingDisk is the other end of StallDisk, in the member's process: a filesystem whose writes and syncs keep
// stalling while stallFile exists. Those of bbolt do not pass through it, and so never stall.
func StallingDisk(disk vfs.FS, stallFile string) vfs.FS { return stallingDisk{disk, stallFile} }

type stallingDisk struct {
	vfs.FS
	stallFile string
}

// stalled counts from when the file was made, so that all calls hang and go on together, as on one device.
func (d stallingDisk) stalled() bool {
	info, err := os.Stat(d.stallFile)
	return err == nil && time.Since(info.ModTime())%(StallFor+workFor) < StallFor
}

func (d stallingDisk) sitOutStall() {
	for d.stalled() {
		time.Sleep(workFor / 10)
	}
}

func (d stallingDisk) OpenFile(name string, flag int) (vfs.File, error) {
	file, err := d.FS.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return stallingFile{file, d}, nil
}

func (d stallingDisk) SyncDir(name string) error {
	d.sitOutStall()
	return d.FS.SyncDir(name)
}

type stallingFile struct {
	vfs.File
	disk stallingDisk
}

func (f stallingFile) WriteAll(offset int64, parts ...[]byte) error {
	f.disk.sitOutStall()
	return f.File.WriteAll(offset, parts...)
}

func (f stallingFile) Sync() error {
	f.disk.sitOutStall()
	return f.File.Sync()
}

func (f stallingFile) SyncData() error {
	f.disk.sitOutStall()
	return f.File.SyncData()
}

func (f stallingFile) Writeback(offset, length int64) error {
	f.disk.sitOutStall()
	return f.File.Writeback(offset, length)
}
