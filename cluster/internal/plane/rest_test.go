package plane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// watchedFolders counts what is done under the folder of recordings, and can hold listings up or fail opens.
type watchedFolders struct {
	vfs.FS
	opens, listings atomic.Int64
	unreadable      atomic.Bool
	// The listing of the first recording's folder waits for this.
	firstListing sync.Mutex
}

func (w *watchedFolders) OpenFile(name string, flag int) (vfs.File, error) {
	if strings.Contains(name, "/recordings/") {
		w.opens.Add(1)
		if w.unreadable.Load() {
			return nil, syscall.EIO
		}
	}
	return w.FS.OpenFile(name, flag)
}

func (w *watchedFolders) ReadDir(name string) ([]fs.DirEntry, error) {
	if strings.HasSuffix(name, "/recordings/1") {
		w.firstListing.Lock()
		defer w.firstListing.Unlock()
	}
	if strings.Contains(name, "/recordings") {
		w.listings.Add(1)
	}
	return w.FS.ReadDir(name)
}

// SyncDir does nothing, since no test here loses power.
func (w *watchedFolders) SyncDir(string) error { return nil }

// archiveRig is a leader's plane whose recordings are all stopped, with one message each.
type archiveRig struct {
	*rig
	disk *watchedFolders
}

func newArchiveRig(t *testing.T, recordings int) archiveRig {
	disk := &watchedFolders{FS: vfs.OS()}
	r := archiveRig{newRigOn(t, self, store.StoreOptions{FS: disk, CatalogUnsynced: true}), disk}
	r.fillAndStop(orders)
	for range recordings - 1 {
		r.fillAndStop(r.create())
	}
	r.awaitOpen(0)
	return r
}

func (r archiveRig) create() catalog.RecordingID {
	channel := fmt.Sprint("day-", r.Reconciled().Index)
	r.apply(catalog.Mutation{Create: &catalog.Create{Channel: channel, SegmentSize: catalog.MinSegmentSize}})
	return r.Reconciled().LastRecording
}

func (r archiveRig) fillAndStop(id catalog.RecordingID) {
	replica := r.Opened(id)
	group := []batch.Batch{oneMessage(anonymous, 0)}
	replica.log.Stamp(group, 1)
	replica.mu.Lock()
	must(r.t, replica.append(group))
	replica.mu.Unlock()
	stop := &catalog.Stop{Span: replica.View().Recording.LastSpan().ID, At: replica.log.End()}
	r.apply(catalog.Mutation{Recording: id, Stop: stop})
}

func (r archiveRig) await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("waited in vain for %s: %+v", what, r.Report())
		}
	}
}

func (r archiveRig) awaitOpen(replicas int) {
	r.t.Helper()
	r.await(fmt.Sprint(replicas, " open replicas"), func() bool { return len(r.allReplicas()) == replicas })
}

// restart changes the files while the plane is down, and counts from the new start on.
func (r archiveRig) restart(meanwhile func()) {
	r.halt(false)
	meanwhile()
	r.disk.opens.Store(0)
	r.disk.listings.Store(0)
	r.start(false)
}

func (r archiveRig) segmentOf(id catalog.RecordingID) string {
	return filepath.Join(r.store.RecordingDir(id), fmt.Sprintf("%020d.seg", 0))
}

func (r archiveRig) lacks(id catalog.RecordingID) bool {
	h, listed := r.Report().Holding(id)
	return listed && h.Suspect && !h.Current && h.Held == 0
}

func TestRecordingsAtRestCostNothing(t *testing.T) {
	t.Parallel()
	const count = calledAtOnce + 20
	r := newArchiveRig(t, count)
	bytes := int64(count * len(oneMessage(anonymous, 0)))
	if report := r.Report(); len(report.Holdings) != 0 || report.Bytes != bytes {
		t.Errorf("the report is %+v; want no holdings, and %d bytes", report, bytes)
	}

	// After a power loss, too, the member neither opens them nor doubts them.
	r.restart(func() { must(t, os.RemoveAll(r.config.RunDir)) })
	r.await("the roll call", func() bool { return !r.callingRoll.Load() })
	must(t, r.Sweep())
	if opens, report := r.disk.opens.Load(), r.Report(); opens != 0 || len(report.Holdings) != 0 || report.Bytes != bytes {
		t.Errorf("the start has opened %d files, and reports %+v", opens, report)
	}

	r.disk.listings.Store(0)
	r.openEpoch(self)
	r.apply(catalog.Mutation{Recording: 2, Rename: "renamed"})
	r.apply(catalog.Mutation{Recording: 3, Purge: true})
	must(t, r.Sweep())
	if opens, listings := r.disk.opens.Load(), r.disk.listings.Load(); opens != 0 || listings != 0 {
		t.Errorf("an epoch, a new name and a purge have opened %d files, and listed %d folders", opens, listings)
	}
	if _, err := os.Stat(r.store.RecordingDir(3)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the purged recording's folder is still there: %v", err)
	}
	r.restart(func() {})
	if opens := r.disk.opens.Load(); opens != 0 {
		t.Errorf("the next start has opened %d files", opens)
	}
}

func TestARecordingStaysOpenOnlyWhileItIsUsed(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 2)
	used, err := r.Replica(1)
	must(t, err)
	unused, err := r.Replica(2)
	must(t, err)
	unused.Release()
	used.tryToRest()
	r.awaitOpen(1)
	read := 0
	_, err = used.Check(t.Context(), 0, 1, func(data []byte) error { read += len(data); return nil })
	if err != nil || read == 0 || used.View().Readable() != 1 {
		t.Errorf("read %d bytes of %+v: %v", read, used.View(), err)
	}
	used.Release()
	r.awaitOpen(0)
}

func TestAStartWithoutTheListOfRestsMakesItAgain(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 3)
	r.restart(func() {
		must(t, errors.Join(os.Remove(filepath.Join(r.config.DataDir, "resting")), os.Remove(r.segmentOf(2))))
	})
	if open := r.allReplicas(); len(open) != 1 || !r.lacks(2) {
		t.Errorf("%d replicas are open, and the report is %+v; want only the one that lacks its file", len(open), r.Report())
	}
	if _, resting := r.Resting(3); !resting {
		t.Error("a whole recording is not at rest")
	}
}

func TestTheMarkShowsThatADiskHasLostARestWithItsFiles(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	r.restart(func() {
		must(t, errors.Join(os.RemoveAll(filepath.Join(r.config.DataDir, "resting")), os.RemoveAll(r.store.RecordingDir(1))))
	})
	if !r.lacks(1) {
		t.Errorf("the member is trusted without what it has acknowledged: %+v", r.Report())
	}
}

func TestLostFilesOfARecordingAtRestAreFound(t *testing.T) {
	t.Parallel()
	const newest = calledAtOnce + 2
	r := newArchiveRig(t, newest)
	r.apply(catalog.Mutation{BeginChange: &catalog.Change{Remove: other}})
	r.restart(func() {
		must(t, errors.Join(os.RemoveAll(r.store.RecordingDir(2)), os.Truncate(r.segmentOf(newest), 10)))
		r.disk.firstListing.Lock()
	})
	if !r.lacks(newest) {
		t.Errorf("the start has not found that the newest recording is cut short: %+v", r.Report())
	}
	if index := r.Report().Index; index != 0 {
		t.Errorf("a membership change could count on a report of entry %d, before all are looked for", index)
	}
	r.disk.firstListing.Unlock()
	r.await("the roll call", func() bool { return r.Report().Index == r.Reconciled().Index })
	if !r.lacks(2) {
		t.Errorf("the roll call has missed a folder: %+v", r.Report())
	}

	// This loss comes while the member runs. The leader's question before an extension finds it.
	must(t, os.Remove(r.segmentOf(3)))
	reached := r.CopyUpTo(t.Context(), []api.Want{{Recording: 3, End: 1, Synced: true}}, 0)
	if reached[0] != 0 || !r.lacks(3) {
		t.Errorf("the member claims to hold up to %d, and reports %+v", reached[0], r.Report())
	}
}

func TestARecordingThatCannotBeOpenedDoesNotCount(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	r.disk.unreadable.Store(true)
	r.CheckEverything(t.Context())
	if _, err := r.Replica(1); !errors.Is(err, fault.Unavailable) || !r.lacks(1) || len(r.Report().Troubles) != 1 {
		t.Errorf("opening gave %v, and the report is %+v", err, r.Report())
	}
	r.disk.unreadable.Store(false)
	r.await("a clean report, though nobody asks for the recording", func() bool {
		report := r.Report()
		return len(report.Holdings) == 0 && len(report.Troubles) == 0
	})
}

func TestAMemberOutlivesRetentionOfARecordingThatItCannotOpen(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	r.disk.unreadable.Store(true)
	end := r.Reconciled().Recordings.Get(1).CursorAt(1)
	r.apply(catalog.Mutation{Recording: 1, Detach: &catalog.Detach{To: end, Delete: true}})
	if report := r.Report(); len(report.Holdings) != 1 || !report.Holdings[0].Suspect || len(report.Troubles) != 1 {
		t.Errorf("the report is %+v", report)
	}

	r.disk.unreadable.Store(false)
	r.await("the recording to rest without its segment", func() bool {
		rest, _ := r.Resting(1)
		return rest.Shape == ledger.ShapeOf(r.Reconciled().Recordings.Get(1)) && rest.Bytes == 0
	})
	if _, err := os.Stat(r.segmentOf(1)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the deleted segment is still there: %v", err)
	}
	if report := r.Report(); len(report.Holdings) != 0 || len(report.Troubles) != 0 {
		t.Errorf("the report is %+v", report)
	}
}

func TestAMemberThatCannotOpenARecordingForAnExtensionStopsAndSaysWhy(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	fatal := make(chan error, 1)
	r.restart(func() { r.config.Fatal = func(err error) { fatal <- err } })
	r.disk.unreadable.Store(true)
	c := r.Reconciled()
	extend := &catalog.Extend{From: 1, After: c.Recordings.Get(1).LastSpan().ID}
	_, err := r.store.Apply(c.Index+1, catalog.Mutation{Epoch: c.Epoch.Number, Recording: 1, Extend: extend})
	must(t, err)
	r.CatalogChanged()
	if err := <-fatal; !errors.Is(err, syscall.EIO) || r.Reconciled().Index != c.Index {
		t.Errorf("it has stopped with %v at entry %d, and was at %d", err, r.Reconciled().Index, c.Index)
	}
}

func TestARestartRemembersThatARecordingCouldNotBeOpened(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	r.disk.unreadable.Store(true)
	r.CheckEverything(t.Context())
	r.halt(true)

	ctx, cancel := context.WithCancel(t.Context())
	again := New(r.config)
	err := again.Start(ctx, ledger.Trusted)
	cancel()
	must(t, again.Close(false))
	if !errors.Is(err, syscall.EIO) {
		t.Errorf("a start with a copy that is known to be unreadable gave %v", err)
	}
}

func TestAChangeToItsFilesWakesARecording(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 2)
	extend := &catalog.Extend{From: 1, After: r.Reconciled().Recordings.Get(1).LastSpan().ID}
	r.apply(catalog.Mutation{Recording: 1, Extend: extend})
	if _, resting := r.Resting(1); resting || !r.Opened(1).View().Leading {
		t.Errorf("an extended recording is at rest (%t), or is not led", resting)
	}

	// This change comes while the member is down.
	r.restart(func() {
		c := r.store.Applied()
		_, err := r.store.Apply(c.Index+1,
			catalog.Mutation{Epoch: c.Epoch.Number, Recording: 2, Truncate: &catalog.Truncate{At: 0}})
		must(t, err)
	})
	if _, err := os.Stat(r.segmentOf(2)); !errors.Is(err, fs.ErrNotExist) || r.Bytes(2) != 0 {
		t.Errorf("a truncated recording still has %d bytes: %v", r.Bytes(2), err)
	}
	if _, listed := r.Report().Holding(2); listed {
		t.Errorf("the truncation has left a doubt: %+v", r.Report())
	}
}

func TestUsersRestsAndChangesMayRace(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	var over atomic.Bool
	var racing sync.WaitGroup
	for range 2 {
		racing.Go(func() {
			for !over.Load() {
				replica, err := r.Replica(1)
				if err != nil || replica.View().Retired {
					t.Errorf("a user got no open replica: %v", err)
					return
				}
				replica.Release()
				replica.tryToRest()
			}
		})
	}
	for i := range 30 {
		name := fmt.Sprint("name-", i)
		r.apply(catalog.Mutation{Recording: 1, Rename: name})
		replica, err := r.Replica(1)
		must(t, err)
		recording := replica.View().Recording
		if recording.Channel != name {
			t.Errorf("the replica is still called %q, after the change to %q", recording.Channel, name)
		}
		replica.Release()
		r.apply(catalog.Mutation{Recording: 1, Extend: &catalog.Extend{From: recording.Stop, After: recording.LastSpan().ID}})
		if _, resting := r.Resting(1); resting {
			t.Error("an active recording has a rest")
		}
		r.fillAndStop(1)
	}
	over.Store(true)
	racing.Wait()
	r.awaitOpen(0)
}

func TestCheckingASmallRecordingListsItsFolderOnce(t *testing.T) {
	t.Parallel()
	r := newArchiveRig(t, 1)
	empty := r.create()
	r.apply(catalog.Mutation{Recording: empty, Stop: &catalog.Stop{Span: r.Opened(empty).View().Recording.LastSpan().ID}})
	r.awaitOpen(0)
	r.disk.listings.Store(0)
	r.CheckEverything(t.Context())
	if listings := r.disk.listings.Load(); listings != 1 {
		t.Errorf("checking a small and an empty recording has listed %d folders", listings)
	}
}
