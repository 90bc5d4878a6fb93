package scratch

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

func TestADiskStallsUntilItIsMended(t *testing.T) {
	dir := t.TempDir()
	m := &Member{stallFile: filepath.Join(dir, "stall")}
	disk := StallingDisk(vfs.OS(), m.stallFile)
	file, err := disk.OpenFile(filepath.Join(dir, "data"), os.O_RDWR|os.O_CREATE)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for name, call := range map[string]func() error{
		"WriteAll":  func() error { return file.WriteAll(0, []byte("x")) },
		"Sync":      file.Sync,
		"SyncData":  file.SyncData,
		"Writeback": func() error { return file.Writeback(0, 1) },
		"SyncDir":   func() error { return disk.SyncDir(dir) },
	} {
		if err := m.StallDisk(); err != nil {
			t.Fatal(err)
		}
		done := make(chan error, 1)
		go func() { done <- call() }()
		select {
		case err := <-done:
			t.Fatalf("%s did not stall, and gave %v", name, err)
		case <-time.After(20 * time.Millisecond):
		}
		if err := errors.Join(m.MendDisk(), <-done); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
}
