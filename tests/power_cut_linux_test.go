package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestARealPowerCutAtEachLevel(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("cutting power for real needs root, to mount filesystems")
	}
	t.Parallel()
	c := harness.New(t, harness.Options{Unstarted: true, Flags: []string{"--disk-reserve", "1MiB"}})
	disks := map[*harness.Member]*loopDisk{}
	for _, m := range c.Members {
		// The mark file is on the disk too, so it may come back stale and must not be believed.
		disks[m] = newLoopDisk(t)
		m.DataDir, m.RunDir = filepath.Join(disks[m].point, "data"), filepath.Join(disks[m].point, "run")
	}
	harness.Start(c.Members...)
	c.WaitHealthy()
	var loads []*harness.Producer
	for level := range client.SyncLevel(3) {
		id := c.Record(fmt.Sprint("level ", level), client.StartOptions{SyncLevel: level, SegmentSize: 64 << 10})
		loads = append(loads, c.Producer(id, harness.Load{Size: 500, Rate: 500}).Start())
	}
	cut := func(members ...*harness.Member) {
		for _, p := range loads {
			p.WaitMore(100)
		}
		harness.Kill(members...)
		for _, m := range members {
			disks[m].cutPower()
		}
		for _, m := range members {
			disks[m].powerOn()
		}
	}

	leader := c.Leader()
	cut(leader)
	leader.Start()
	waitOnlyVoters(c)
	for _, p := range loads {
		p.Stop()
		c.Intact(p)
		p.Start()
	}

	cut(c.Members...)
	unsynced := loads[0]
	_ = unsynced.Abandon()
	harness.Start(c.Members...)
	why := waitBlocked(c, "since n1, n2 and n3 lost power")
	var kept client.Position
	_, err := fmt.Sscanf(why, "possible loss of acknowledged messages from position %d on", &kept)
	harness.Must(t, err)
	t.Logf("level 0 had %d messages acknowledged, and kept %d", unsynced.Acked(), kept)
	for _, p := range loads[1:] {
		p.WaitMore(10)
		p.Stop()
		c.Intact(p)
	}
	c.MustRun("", "recover", "--accept-loss", "--yes")
	mustGoOnFrom(t, c, unsynced, kept)
}

func TestACatalogThatAKilledProcessLeftUnsyncedNeverGoesBack(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t)
	dir := filepath.Join(disk.point, "data")
	opened := succeeds(store.OpenStore(dir, store.StoreOptions{}))(t)
	harness.Must(t, opened.Restore(&catalog.Catalog{Head: catalog.Head{Index: 7}}))
	harness.Must(t, opened.Close())
	path := filepath.Join(dir, "catalog.db")
	cached := contentOf(t, path)
	harness.Must(t, os.Remove(path))
	harness.Must(t, os.WriteFile(path, cached, 0o600))

	opened = succeeds(store.OpenStore(dir, store.StoreOptions{}))(t)
	disk.cutPower()
	_ = opened.Close() // too late to sync
	disk.powerOn()
	opened = succeeds(store.OpenStore(dir, store.StoreOptions{}))(t)
	defer opened.Close()
	if index := opened.Applied().Index; index != 7 {
		t.Errorf("the catalog was opened at index 7, and is at %d after a power cut", index)
	}
}
