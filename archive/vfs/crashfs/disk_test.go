package crashfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

// started returns a disk whose file /data/log has been synced, and that file.
func started(t *testing.T) (*Disk, *Process, vfs.File) {
	disk := NewDisk(t.TempDir())
	p := disk.Start(nil)
	want(t, vfs.MakeDir(p, "/data"), nil)
	want(t, vfs.ReplaceFile(p, "/data/log", []byte("synced")), nil)
	file, err := p.OpenFile("/data/log", os.O_WRONLY)
	want(t, err, nil)
	return disk, p, file
}

func wantLog(t *testing.T, disk *Disk, content string) {
	t.Helper()
	got, err := vfs.ReadFile(disk.Start(nil), "/data/log")
	if string(got) != content {
		t.Fatalf("the file holds %q (%v), want %q", got, err, content)
	}
}

func TestKillKeepsWhatAPowerLossTakes(t *testing.T) {
	disk, p, file := started(t)
	want(t, file.WriteAll(4, []byte("ED"), []byte(" and more")), nil)
	_, err := p.OpenFile("/data/unnamed", os.O_CREATE)
	want(t, err, nil)
	boot := p.BootID()
	id, _ := p.Identify("/data/log")

	p.Kill()
	want(t, file.Sync(), ErrKilled)
	want(t, p.RemoveAll("/data"), ErrKilled)
	wantLog(t, disk, "syncED and more")

	disk.LosePower(Everything, nil)
	wantLog(t, disk, "synced")
	p = disk.Start(nil)
	_, err = p.Stat("/data/unnamed")
	want(t, err, fs.ErrNotExist)
	if after, _ := p.Identify("/data/log"); after != id || p.BootID() == boot {
		t.Errorf("the file went from %v to %v, and the boot from %q to %q", id, after, boot, p.BootID())
	}
}

func TestFullDiskTakesPartOfAWrite(t *testing.T) {
	disk, _, file := started(t)
	disk.Fill(2)
	if err := file.WriteAll(6, []byte("1234")); !vfs.OutOfSpace(err) {
		t.Errorf("the write gave %v", err)
	}
	wantLog(t, disk, "synced12")
}

func TestRestoredFilesAreOldContentInNewFiles(t *testing.T) {
	disk, p, _ := started(t)
	database, err := p.OpenReal("/data/db", os.O_RDWR|os.O_CREATE, 0o600)
	want(t, err, nil)
	defer database.Close()
	_, err = database.WriteString("old")
	want(t, err, nil)
	id, _ := p.Identify("/data/log")
	backup, err := disk.Backup("/data")
	want(t, err, nil)
	_, err = database.WriteString(" and new")
	want(t, err, nil)
	_, err = disk.FlipBit("/data/log", rand.New(rand.NewPCG(1, 0)))
	want(t, err, nil)
	if damaged, _ := vfs.ReadFile(p, "/data/log"); string(damaged) == "synced" {
		t.Error("no bit was flipped")
	}

	disk.Restore("/data", backup)
	wantLog(t, disk, "synced")
	restored, err := p.OpenReal("/data/db", os.O_RDONLY, 0)
	want(t, err, nil)
	defer restored.Close()
	content, _ := os.ReadFile(restored.Name())
	if after, _ := p.Identify("/data/log"); after == id || string(content) != "old" {
		t.Errorf("the file went from %v to %v, and the database holds %q", id, after, content)
	}
}

func TestShortagesRefuseOnlyWhatNeedsMore(t *testing.T) {
	disk := NewDisk(t.TempDir())
	p := disk.Start(nil)
	open := func(name string) error {
		_, err := p.OpenFile(name, os.O_CREATE)
		return err
	}
	want(t, open("/old"), nil)

	undo := disk.UseUpInodes()
	want(t, open("/old"), nil)
	want(t, open("/new"), syscall.ENOSPC)
	want(t, p.Mkdir("/dir"), syscall.ENOSPC)
	if space, err := p.Space("/"); err != nil || space.FreeInodes != 0 || space.Free == 0 {
		t.Errorf("without inodes the space is %+v: %v", space, err)
	}
	undo()

	undo = disk.UseUpDescriptors()
	want(t, open("/old"), syscall.EMFILE)
	want(t, p.SyncDir("/"), syscall.EMFILE)
	want(t, p.Mkdir("/dir"), nil)
	undo()
	want(t, open("/new"), nil)
}
