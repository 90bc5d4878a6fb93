//go:build linux

package tests

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const smallReserve = 2 << 20

// onSmallDisks starts a cluster in which each member has a filesystem of 12 MiB to itself.
func onSmallDisks(t *testing.T, members int) *harness.Cluster {
	t.Helper()
	return onTmpfs(t, members, "size=12m")
}

func onTmpfs(t *testing.T, members int, mountOptions string) *harness.Cluster {
	t.Helper()
	c := harness.New(t, harness.Options{Members: members, Unstarted: true, Flags: []string{"--disk-reserve", "2MiB", "--segment-size", "256KiB"}})
	for _, m := range c.Members {
		disk := t.TempDir()
		if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, mountOptions); errors.Is(err, os.ErrPermission) {
			t.Skip("mounting a small filesystem needs root")
		} else {
			harness.Must(t, err)
		}
		t.Cleanup(func() { harness.Must(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
		m.DataDir = filepath.Join(disk, "data")
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	return c
}

func ballast(m *harness.Member) string { return filepath.Join(filepath.Dir(m.DataDir), "ballast") }

// fillDisk takes all but so many bytes of a member's disk, as another program might.
func fillDisk(t *testing.T, m *harness.Member, leave int64) {
	t.Helper()
	file, err := os.Create(ballast(m))
	harness.Must(t, err)
	defer file.Close()
	if _, err := file.Write(make([]byte, 12<<20)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk of %s: %v", m.Name, err)
	}
	info, err := file.Stat()
	harness.Must(t, err)
	harness.Must(t, file.Truncate(info.Size()-leave))
}

func waitReportedFull(c *harness.Cluster, m *harness.Member) {
	c.WaitStatus(m.Name+" to be reported as full", func(status client.Status) bool {
		return slices.ContainsFunc(status.Problems, func(p string) bool { return strings.HasPrefix(p, m.Name+" has only") })
	})
}

func TestServiceGoesOnWithOneFullDisk(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]int64{"below the reserve": smallReserve / 2, "to the last byte": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onSmallDisks(t, 3)
			p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Size: 1 << 10}).Send(10)
			follower := c.Others(c.Leader())[0]
			fillDisk(t, follower, leave)
			p.Send(1200) // more than it has room for
			waitReportedFull(c, follower)
			harness.Must(t, os.Remove(ballast(follower)))
			c.WaitHealthy()

			leader := c.Leader()
			fillDisk(t, leader, leave)
			p.Send(1200)
			c.Leader(leader)
			waitReportedFull(c, leader)
			// The catalog takes changes too.
			for range 10 {
				fills := c.Producer(c.Record("fills", client.StartOptions{}), harness.Load{}).Send(1)
				_, err := c.Client().Stop(t.Context(), fills.Recording)
				harness.Must(t, err)
			}
			harness.Must(t, os.Remove(ballast(leader)))
			c.WaitHealthy()
			c.Intact(p.Send(10))
		})
	}
}

// untilRefused records until the disks are full.
func untilRefused(t *testing.T, c *harness.Cluster, id client.RecordingID) *harness.Producer {
	t.Helper()
	p := c.Producer(id, harness.Load{Size: 16 << 10, Rate: 2000}).Start()
	harness.WaitFor(t, "the disks to fill", func() bool { return p.Err() != nil })
	if err := p.Flush(); !errors.Is(err, client.ErrDiskFull) {
		t.Fatalf("the producer got %v, want to hear of the full disks", err)
	}
	return p
}

func expectDiskFull(t *testing.T, c *harness.Cluster) {
	t.Helper()
	if got := c.Run("one more\n", "record", "orders"); got.Code != 1 || !strings.Contains(got.Stderr, "reserve") || !strings.Contains(got.Stderr, "purge") || strings.Contains(got.Stderr, "unknown") {
		t.Fatalf("a record on full disks: %+v", got)
	}
}

func TestFullDisksRefuseAppendsUntilAPurge(t *testing.T) {
	t.Parallel()
	for name, members := range map[string]int{"three members": 3, "a single node": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onSmallDisks(t, members)
			old := c.Producer(c.Record("yesterday", client.StartOptions{}), harness.Load{Size: 16 << 10}).Send(200)
			id := c.Record("orders", client.StartOptions{})
			p := untilRefused(t, c, id)
			for _, m := range c.Members {
				fillDisk(t, m, smallReserve/2) // so that none hovers at its reserve
				waitReportedFull(c, m)
			}
			expectDiskFull(t, c)
			if status := c.WaitStatus("a status", func(client.Status) bool { return true }); status.Health == client.Healthy {
				t.Errorf("a cluster that refuses appends is %s", status.Health)
			}
			c.Printed(c.MustRun("", "replay", "orders"), p)

			// A new leader must be able to take over within the reserve.
			leader := c.Leader()
			leader.Kill()
			leader.Start()
			expectDiskFull(t, c)
			c.Intact(old)

			c.MustRun("", "stop", "yesterday")
			c.MustRun("", "purge", "yesterday", "--yes")
			c.WaitHealthy()
			second := untilRefused(t, c, id)
			if second.Acked() == 0 {
				t.Fatal("nothing was taken after the purge")
			}

			_, err := c.Client().PurgeSegments(t.Context(), id, second.End())
			harness.Must(t, err)
			c.WaitHealthy()
			c.Intact(p, second, c.Producer(id, harness.Load{}).Send(100))
		})
	}
}

func TestAPurgeFreesDisksThatAreFullToTheLastByte(t *testing.T) {
	t.Parallel()
	c := onSmallDisks(t, 3)
	c.Producer(c.Record("yesterday", client.StartOptions{}), harness.Load{Size: 16 << 10}).Send(300)
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{}).Send(100)
	c.Intact(p)
	for _, m := range c.Members {
		fillDisk(t, m, 0)
	}
	for _, m := range c.Members {
		waitReportedFull(c, m)
	}
	expectDiskFull(t, c)
	c.Intact(p)
	operator := c.Client()
	for i := range 50 { // the catalog and the Raft log outgrow the pages that they had
		_, err := operator.Rename(t.Context(), 1, strings.Repeat("x", 20*i+1))
		harness.Must(t, err)
	}
	c.MustRun("", "stop", "1")
	c.MustRun("", "purge", "1", "--yes")
	c.WaitHealthy()
	c.Intact(p.Send(100))
}
