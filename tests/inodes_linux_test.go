package tests

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

const fewInodes = "size=256m,nr_inodes=128"

// takeAllInodes fills a member's disk with empty files, as another program might, until status says so.
func takeAllInodes(t *testing.T, c *harness.Cluster, m *harness.Member) {
	t.Helper()
	err := os.Mkdir(ballast(m), 0o700)
	for i := 0; err == nil; i++ {
		err = os.WriteFile(filepath.Join(ballast(m), strconv.Itoa(i)), nil, 0o600)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk of %s: %v", m.Name, err)
	}
	status := c.WaitStatus(m.Name+" to be reported as out of inodes", func(status client.Status) bool {
		return slices.ContainsFunc(status.Problems, func(problem string) bool {
			return strings.HasPrefix(problem, m.Name+" has only") && strings.Contains(problem, "of 128 inodes")
		})
	})
	if problems := strings.Join(status.Problems, "\n"); strings.Contains(problems, "disk space") {
		t.Errorf("status blames the bytes:\n%s", problems)
	}
}

func TestALeaderWithoutInodesGivesWayOnce(t *testing.T) {
	t.Parallel()
	c := onTmpfs(t, 3, fewInodes)
	p := c.Producer(c.Record("orders", client.StartOptions{}), harness.Load{Size: 16 << 10}).Send(10)
	full := c.Leader()
	term := succeeds(full.View())(t).Term
	takeAllInodes(t, c, full)
	p.Send(100) // several segments
	if now := succeeds(c.Leader(full).View())(t).Term; now != term+1 {
		t.Errorf("the term went from %d to %d", term, now)
	}
	harness.Must(t, os.RemoveAll(ballast(full)))
	c.WaitHealthy()
	c.Intact(p.Send(10))
}

func TestDisksWithoutInodesRefuseAppendsUntilAPurge(t *testing.T) {
	t.Parallel()
	for name, members := range map[string]int{"three members": 3, "a single node": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := onTmpfs(t, members, fewInodes)
			c.Producer(c.Record("yesterday", client.StartOptions{}), harness.Load{Size: 16 << 10}).Send(300)
			id := c.Record("orders", client.StartOptions{})
			leader := c.Leader()
			term := succeeds(leader.View())(t).Term
			p := untilRefused(t, c, id)
			for _, m := range append(c.Others(leader), leader) {
				takeAllInodes(t, c, m)
			}
			expectDiskFull(t, c)
			c.Record("tomorrow", client.StartOptions{})
			if got := c.Run("first\n", "record", "tomorrow"); got.Code != 1 || !strings.Contains(got.Stderr, "inodes") {
				t.Errorf("a record that needs a new folder: %+v", got)
			}
			// The disks fill within a segment of each other, so the first may have handed over.
			if now := succeeds(leader.View())(t).Term; now > term+1 {
				t.Errorf("the term went from %d to %d", term, now)
			}

			leader.Kill()
			leader.Start()
			expectDiskFull(t, c)
			c.MustRun("", "stop", "yesterday")
			c.MustRun("", "purge", "yesterday", "--yes")
			c.WaitHealthy()
			c.Intact(p, c.Producer(id, harness.Load{}).Send(100))
		})
	}
}
