package tests

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

func TestAFailedSyncStopsTheMember(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t)
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--disk-reserve", "1MiB", "--scrub-rate", "0"}})
	m := c.Members[0]
	m.DataDir = filepath.Join(disk.point, "data")
	m.Start()
	p := c.Producer(c.Record("orders", client.StartOptions{SyncLevel: 1}), harness.Load{}).Send(3)

	disk.fail()
	p.Queue(1)
	wantRefusal(t, m.Process().Wait(), "sync", "recordings/1", "input/output error")
	if err := p.Abandon(); !errors.Is(err, client.ErrOutcomeUnknown) || p.Acked() != 3 {
		t.Errorf("%d messages were acknowledged, of which 3 were synced; the last got %v", p.Acked(), err)
	}
}

func TestARestartBelievesTheDiskAndNotTheCache(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t)
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--disk-reserve", "1MiB", "--scrub-rate", "0"}})
	m := c.Members[0]
	m.DataDir = filepath.Join(disk.point, "data")
	m.Start()
	const channel, message = "a-channel-in-the-catalog", "a message that only the cache holds"
	id := c.Record(channel, client.StartOptions{SyncLevel: 1})
	c.MustRun("first\n", "record", channel)
	c.MustRun(message+"\n", "record", channel)
	m.Kill()
	harness.Must(t, os.RemoveAll(indexOfSegment(m.Segments(id)[0]))) // none is written after a failed sync
	disk.loseBehindTheCache(message)
	m.Start()
	waitBlocked(c, "from position 1 on")

	m.Kill()
	disk.loseBehindTheCache(channel)
	if store, err := store.OpenStore(m.DataDir, store.StoreOptions{}); err == nil {
		t.Errorf("the catalog was read from the cache (close: %v)", store.Close())
	} else if !errors.Is(err, fault.Damaged) {
		t.Error(err)
	}
}

func TestARestartWritesAgainWhatTheCacheWillNotDrop(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t)
	c := harness.New(t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--disk-reserve", "1MiB", "--scrub-rate", "0"}})
	m := c.Members[0]
	m.DataDir = filepath.Join(disk.point, "data")
	m.Start()
	const message = "a message in a page that is in use"
	id := c.Record("orders", client.StartOptions{SyncLevel: 1})
	c.MustRun(message+"\n", "record", "orders")
	m.Kill()
	path := m.Segments(id)[0]
	harness.Must(t, os.RemoveAll(indexOfSegment(path)))

	// A mapping holds a page as a socket does after sendfile.
	segment := succeeds(os.Open(path))(t)
	page := succeeds(unix.Mmap(int(segment.Fd()), 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE))(t)
	disk.loseBehindTheCache(message)
	m.Start()
	c.WaitHealthy()
	m.Kill()
	harness.Must(t, errors.Join(unix.Munmap(page), segment.Close()))
	disk.cutPower()
	disk.powerOn()
	if !bytes.Contains(contentOf(t, path), []byte(message)) {
		t.Error("the member went on with a message that was not on its disk")
	}
}
