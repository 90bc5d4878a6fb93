package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

var errStoreDown = errors.New("503 Slow Down")

func TestBackupHasAllThatWasCommittedAndUploadsItOnce(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1)
	orders := b.begin("orders")
	b.backUp()
	b.send(orders, 300)
	point := b.backUp()
	b.expectStored(orders, b.sent[orders])
	segments := must(b.client.Segments(b.ctx, orders))
	if len(segments) < 3 || !slices.Equal(b.keys("objects"), b.named()) || len(b.named()) != len(segments) {
		t.Fatalf("%d segments have become the objects %v", len(segments), b.keys("objects"))
	}
	if !slices.Contains(b.keys("manifests"), point.Manifest) {
		t.Fatalf("the manifest %q is not in the store", point.Manifest)
	}

	// A member that has just started still makes a few changes to the catalog by itself.
	var again client.Backup
	b.await("a backup that writes nothing", func() bool {
		puts := b.store.Count(buckettest.Put)
		again = b.backUp()
		return b.store.Count(buckettest.Put) == puts
	})
	if status := must(b.client.Status(b.ctx)); !again.Covers.After(point.Covers) || status.Backup.Backup != again {
		t.Fatalf("the backup was %+v and is %+v, and status has %+v", point, again, status.Backup)
	}
}

func TestAFollowerUploadsUnlessItCannot(t *testing.T) {
	t.Parallel()
	uploads := map[string]*atomic.Int64{"n1": {}, "n2": {}, "n3": {}}
	b := newBackupRig(t, 3, func(c *Config) {
		c.Env.Bucket = countedBucket{c.Env.Bucket, uploads[c.Name]}
	})
	orders := b.begin("orders")
	// A slow machine may change the leader, or make a follower late, so this waits for one upload that goes to plan.
	b.await("an upload by a follower", func() bool {
		leader, followers := b.roles()
		byFollowers := func() int64 {
			return uploads[followers[0].config.Name].Load() + uploads[followers[1].config.Name].Load()
		}
		before := byFollowers()
		b.send(orders, 1)
		b.backUp()
		return b.leader() == leader && byFollowers() > before
	})
	b.await("a backup that writes nothing", func() bool {
		before := b.backUp()
		return b.backUp().Manifest == before.Manifest
	})
	_, followers := b.roles()
	followers[0].kill()
	b.restart(followers[1], func(c *Config) { c.Env.Bucket = nil })
	b.send(orders, 100)
	b.await("a backup by the member that has the store", func() bool {
		if b.leader() == followers[1] {
			_, _ = b.client.TransferLeader(b.ctx, "") // the backup shows whether that has worked
		}
		return errOf(b.client.Backup(b.ctx, nil)) == nil
	})
	b.expectStored(orders, b.sent[orders])
}

func TestTailsStayFewAndTheirProducersAreKept(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1)
	orders := b.begin("orders")
	for range 20 {
		b.send(orders, 1)
		b.backUp()
	}
	b.expectStored(orders, b.sent[orders])
	equal(b.rig, "the number of objects", len(b.named()), 5)

	// A roll gives the next day the producer state, from the log's own memory.
	incremental, _ := b.catalog().Recordings.Get(orders).UploadedProducers()
	next := must(b.client.Roll(b.ctx, orders))
	equal(b.rig, "the producer state", string(incremental), string(b.catalog().Recordings.Get(next.ID).Producers))
	b.backUp()
	b.expectStored(orders, b.sent[orders])
	equal(b.rig, "the number of objects of a day that has ended", len(b.named()), 1)
}

func TestBackupFollowsTruncationAndMigration(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1)
	orders := b.begin("orders")
	b.send(orders, 200)
	b.backUp()
	must(b.client.Stop(b.ctx, orders))
	must(b.client.Truncate(b.ctx, orders, 133))
	b.sent[orders] = b.sent[orders][:133]
	b.backUp()
	b.expectStored(orders, b.sent[orders])
	must(b.client.Extend(b.ctx, orders))
	b.send(orders, 67)
	b.backUp()
	b.expectStored(orders, b.sent[orders])

	later := must(b.client.Start(b.ctx, "later", 0, client.StartOptions{Start: 200})).ID
	b.send(later, 30)
	must(b.client.Stop(b.ctx, orders))
	must(b.client.MigrateSegments(b.ctx, orders, later))
	b.backUp()
	b.expectStored(later, slices.Concat(b.sent[orders], b.sent[later]))
}

func TestASegmentThatIsDeletedWhileItUploadsLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, eagerly)
	orders := b.begin("orders")
	reached, release := b.holdFirstUpload()
	b.send(orders, 300)
	<-reached
	start := must(b.client.PurgeSegments(b.ctx, orders, 200)).Start
	release()
	b.backUp()
	if start == 0 {
		t.Fatal("nothing was purged")
	}
	b.awaitStored(orders, b.sent[orders][start:])
	b.await("only named objects", func() bool { return slices.Equal(b.keys("objects"), b.named()) })
}

func TestRetentionWaitsForAStoreThatFailsWhileRecordingGoesOn(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, func(c *Config) { c.BackupEvery = 20 * time.Millisecond })
	orders := b.begin("orders")
	b.backUp()
	b.store.SetFault(func(buckettest.Op, string) error { return bucket.ErrRefused })
	limits := client.Retention{MaxBytes: catalog.MinSegmentSize}
	must(b.client.SetRetention(b.ctx, orders, limits))
	b.send(orders, 300)
	status := b.awaitProblem("retention waits")
	if status.Health != client.Degraded || status.Backup.AgeSeconds == 0 || status.Backup.Failure == "" {
		t.Fatalf("the cluster is %s, with the backup %+v", status.Health, status.Backup)
	}
	impatient := must(client.New([]string{b.leader().config.Listen}, client.Options{Timeout: 500 * time.Millisecond}))
	defer impatient.Close()
	if _, err := impatient.Backup(b.ctx, nil); !errors.Is(err, client.ErrUnavailable) {
		t.Fatalf("a backup to a store that refuses gave %v", err)
	}
	equal(b.rig, "the start", must(b.client.Describe(b.ctx, orders)).Start, 0)
	if doomed := must(b.client.WouldExpire(b.ctx, orders, limits)); doomed.End == 0 {
		t.Fatal("the preview hides what will go once it is uploaded")
	}

	// Now every fifth request fails, some of them after they have taken effect.
	var requests atomic.Int64
	b.store.SetFault(func(buckettest.Op, string) error {
		return map[int64]error{0: errStoreDown, 5: buckettest.ErrCut}[requests.Add(1)%10]
	})
	b.await("retention", func() bool { return must(b.client.Describe(b.ctx, orders)).Start > 0 })
	b.store.SetFault(nil)
	b.backUp()
	b.awaitHealthy()
	first := slices.MinFunc(b.keys("objects"), strings.Compare)
	if !strings.Contains(first, fmt.Sprintf("/%020d-", 0)) {
		t.Fatalf("the oldest object is %s, so the front was deleted without an upload", first)
	}
}

func TestADeposedLeadersObjectIsNeitherHistoryNorLeaked(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 3, eagerly)
	orders := b.begin("orders")
	reached, release := b.holdFirstUpload()
	b.send(orders, 10)
	orphan := <-reached
	b.await("a handover", func() bool { return errOf(b.client.TransferLeader(b.ctx, "")) == nil })
	b.backUp()
	release()
	// Its member may have given the upload up by now. One that got through would leave this.
	b.ok(b.store.Put(b.ctx, orphan, strings.NewReader("late")))
	b.await("its collection", func() bool { return !slices.Contains(b.store.Keys(), orphan) })
	if slices.Contains(b.named(), orphan) {
		t.Fatal("the catalog names the deposed leader's object")
	}
	b.awaitStored(orders, b.sent[orders])
}

func TestQuietAndRestingRecordingsAreUploadedUnasked(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, func(c *Config) { c.Env.Bucket = nil })
	quiet, resting := b.begin("quiet"), b.begin("resting")
	b.send(quiet, 1)
	b.send(resting, 100)
	must(b.client.Stop(b.ctx, resting))
	if _, err := b.client.Backup(b.ctx, nil); !errors.Is(err, client.ErrConflict) {
		t.Fatalf("a backup without a store gave %v", err)
	}
	b.await("a rest", func() bool { return b.leader().member.plane.Opened(resting) == nil })
	b.restart(b.nodes[0], func(c *Config) { c.Env.Bucket, c.BackupEvery = b.store, 20*time.Millisecond })
	b.awaitStored(quiet, b.sent[quiet])
	b.awaitStored(resting, b.sent[resting])
	b.send(quiet, 1)
	b.awaitStored(quiet, b.sent[quiet])
}

func TestTwoClustersShareAStoreWithoutHarm(t *testing.T) {
	t.Parallel()
	one := newBackupRig(t, 1)
	other := backupRigOn(t, one.store, 1, eagerly)
	id := one.begin("orders")
	equal(one.rig, "the other cluster's id of its recording", other.begin("orders"), id)
	one.send(id, 100)
	other.send(id, 150)
	one.backUp()
	other.backUp()
	other.awaitStored(id, other.sent[id])

	must(other.client.Stop(other.ctx, id))
	other.ok(other.client.Purge(other.ctx, id))
	other.await("the collection of all", func() bool { return len(other.keys("objects")) == 0 })
	one.expectStored(id, one.sent[id])
}

func TestWhatIsPurgedStaysForTheGracePeriodOrWhileItIsLocked(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, func(c *Config) { c.BackupEvery = 20 * time.Millisecond })
	orders := b.begin("orders")
	b.send(orders, 100)
	must(b.client.Stop(b.ctx, orders))
	b.backUp()
	purged := b.named()
	b.ok(b.client.Purge(b.ctx, orders))
	b.backUp()
	lists := b.store.Count(buckettest.List)
	b.restart(b.nodes[0], func(*Config) {})
	b.await("a collection", func() bool { return b.store.Count(buckettest.List) >= lists+5 })
	equal(b.rig, "the number of deletions within the grace period", b.store.Count(buckettest.Delete), 0)

	b.store.Lock(purged[0])
	b.restart(b.nodes[0], eagerly)
	b.await("a report of the lock", func() bool {
		status, err := b.client.Status(b.ctx)
		return err == nil && status.Backup.LockedObjects == 1 && slices.Equal(b.keys("objects"), purged[:1])
	})
	b.store.Unlock(purged[0])
	b.await("the last deletion", func() bool { return len(b.keys("objects")) == 0 && len(b.keys("manifests")) == 1 })
}

func TestALostObjectOrManifestIsUploadedAgain(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, eagerly)
	orders := b.begin("orders")
	b.send(orders, 300)
	b.backUp()
	b.ok(b.store.Delete(b.ctx, b.named()[1]))
	b.awaitStored(orders, b.sent[orders])
	for _, key := range b.keys("catalog") {
		b.ok(b.store.Delete(b.ctx, key))
	}
	b.awaitStored(orders, b.sent[orders])
}

func TestAMemberWithAnotherStoreOrNoneIsAProblem(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 3, eagerly)
	orders := b.begin("orders")
	b.backUp()
	elsewhere := buckettest.NewMemory()
	b.restart(b.nodes[0], func(c *Config) { c.Env.Bucket = elsewhere })
	b.restart(b.nodes[1], func(c *Config) { c.Env.Bucket = nil })
	b.awaitProblem("n1 does not find the cluster's objects")
	b.awaitProblem("n2 has no cold store")

	b.send(orders, 100)
	b.await("a backup by the member that has the store", func() bool {
		_, _ = b.client.TransferLeader(b.ctx, "n3") // the backup shows whether that has worked
		got, err := b.stored(orders)
		return err == nil && slices.Equal(got, b.sent[orders])
	})
	equal(b.rig, "the number of objects elsewhere", len(elsewhere.Keys()), 0)
	b.await("a refusal to rely on the store", func() bool {
		m := b.leader().member
		e := m.leadership.Current()
		return e != nil && errors.Is(m.backup.CheckShared(b.ctx, e), fault.Conflict)
	})
}

func TestAnEmptiedStoreIsAProblemUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, eagerly)
	orders := b.begin("orders")
	b.send(orders, 100)
	b.backUp()
	b.store = buckettest.NewMemory()
	b.restart(b.nodes[0], func(c *Config) { c.Env.Bucket = b.store })
	b.send(orders, 100)
	b.awaitProblem("has been emptied")
	equal(b.rig, "the number of objects in the empty store", len(b.store.Keys()), 0)

	b.ok(b.client.ForgetColdStore(b.ctx))
	b.awaitStored(orders, b.sent[orders])
	b.awaitHealthy()
}

func TestAColdStoreIsRefusedClearlyAtFormat1(t *testing.T) {
	t.Parallel()
	b := newBackupRig(t, 1, func(c *Config) { c.Env.Bucket, c.MaxFormat = nil, catalog.Format1 })
	b.restart(b.nodes[0], func(c *Config) { c.Env.Bucket = b.store })
	b.awaitProblem("needs cluster format 2")
	if _, err := b.client.Backup(b.ctx, nil); !errors.Is(err, client.ErrConflict) {
		t.Fatalf("a backup gave %v", err)
	}
}
