package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
)

// backUpAround does something in the middle of a backup, while the first upload of the orders waits.
func (o original) backUpAround(orders client.RecordingID, meanwhile func()) {
	reached, released := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(released) })
	defer release()
	var taken atomic.Bool
	folder := fmt.Sprintf("/objects/%d/", orders)
	o.store.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Put && strings.Contains(key, folder) && taken.CompareAndSwap(false, true) {
			close(reached)
			<-released
		}
		return nil
	})
	done := make(chan error, 1)
	go func() { done <- errOf(o.client.Backup(o.ctx, nil)) }()
	select {
	case <-reached:
	case err := <-done:
		o.Fatalf("the backup has uploaded no orders, and ends with %v", err)
	}
	meanwhile()
	release()
	o.ok(<-done)
}

func TestAPointIsTheClusterAsItsRoundBegan(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a")
	o.ok(errOf(o.client.Roll(o.ctx, 1)))
	o.backUp()
	o.sendAs("gateway", "b")
	saved := o.saveSnapshot()
	o.consume()
	o.ok(errOf(o.client.Hold(o.ctx, 1, "audit", 1)))
	o.backUpAround(2, func() {
		o.await("the snapshot's upload", func() bool {
			return o.leader().member.store.Applied().Objects.Last(saved.StoredIn) != nil
		})
		for _, word := range []string{"c", "d"} {
			o.sendAs("gateway", word)
			o.saveSnapshot()
		}
		o.consume()
		o.ok(errOf(o.client.Release(o.ctx, 1, "audit")))
		o.ok(o.client.Purge(o.ctx, 1))
	})
	o.nodes[0].kill()

	copied, _ := o.restore(RestoreOptions{})
	copied.expectSnapshot("a b")
	copied.expectOrders("a b")
	equal(o.rig, "the hold", must(copied.client.NewestDay(o.ctx, 1)).Holds["audit"], 1)
	copied.sendAs("gateway", "e")
	equal(o.rig, "what the consumer goes on with", copied.consume(), "e")
}

func TestAPointHasNoEffectWithoutItsCause(t *testing.T) {
	b := newBackupRig(t, 1)
	b.backUp()
	// More are ahead of the trades in the queue than are uploaded at once.
	var orders []client.RecordingID
	for _, channel := range []string{"a", "b", "c", "d"} {
		orders = append(orders, b.begin(channel))
		b.send(orders[len(orders)-1], 1)
	}
	trades := b.begin("trades")
	b.send(trades, 1)
	reached, released := make(chan struct{}), make(chan struct{})
	reach, release := sync.OnceFunc(func() { close(reached) }), sync.OnceFunc(func() { close(released) })
	defer release()
	b.store.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Put && strings.Contains(key, "/objects/") {
			reach()
			<-released
		}
		return nil
	})
	done := make(chan error, 1)
	go func() { done <- errOf(b.client.Backup(b.ctx, nil)) }()
	<-reached
	b.send(orders[0], 1)
	b.send(trades, 1)
	release()
	b.ok(<-done)
	b.expectStored(orders[0], b.sent[orders[0]][:1])
	b.expectStored(trades, b.sent[trades][:1])
}

func TestAPointWithoutTheSnapshotThatItNeedsIsRestoredOnlyByChoice(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a")
	o.ok(errOf(o.client.Roll(o.ctx, 1)))
	o.saveSnapshot()
	o.ok(o.client.Purge(o.ctx, 1))
	o.backUp()
	o.stallUploads()
	for _, word := range []string{"b", "c"} {
		o.sendAs("gateway", word)
		o.saveSnapshot()
	}
	o.writeManifestNow()

	if _, err := Restore(o.ctx, o.emptyConfig(), RestoreOptions{}); !errors.Is(err, fault.Conflict) {
		t.Errorf("a restore gives %v", err)
	}
	restored := must(Restore(o.ctx, o.emptyConfig(), RestoreOptions{At: time.Now()}))
	equal(o.rig, "the dropped snapshots", len(restored.DroppedSnapshots), 2)
}

func TestAPointThatLacksAnUploadIsMarkedPartial(t *testing.T) {
	o := newOriginal(t)
	newest := func() manifest.Point {
		points := must(manifest.List(o.ctx, o.store, o.leader().member.self.Cluster()))
		return points[len(points)-1]
	}
	o.sendAs("gateway", "a")
	o.backUp()
	equal(o.rig, "a finished backup is partial", newest().Partial, false)

	o.stallUploads()
	o.sendAs("another", "b")
	waiting, cancel := context.WithCancel(o.ctx)
	var asking sync.WaitGroup
	asking.Go(func() { _, _ = o.client.Backup(waiting, nil) })
	o.await("a partial point", func() bool { return newest().Partial })
	cancel()
	asking.Wait()
	equal(o.rig, "its restore is partial", must(Restore(o.ctx, o.emptyConfig(), RestoreOptions{})).Partial, true)

	o.store.SetFault(nil)
	o.backUp()
	equal(o.rig, "the next backup is partial", newest().Partial, false)
}
