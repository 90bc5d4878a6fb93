package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/manifest"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/transport/loopback"
)

// original is a cluster of one that backs up only when it is asked to.
type original struct {
	*rig
	store *buckettest.Memory
}

func newOriginal(t *testing.T) original {
	t.Parallel()
	store := buckettest.NewMemory()
	return original{newRig(t, 1, func(c *Config) { c.Env.Bucket, c.BackupEvery = store, time.Hour }), store}
}

func (o original) backUp() { o.ok(errOf(o.client.Backup(o.ctx, nil))) }

// stallUploads lets no more objects into the store.
func (o original) stallUploads() {
	o.store.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Put && strings.Contains(key, "/objects/") {
			return errors.New("stalled")
		}
		return nil
	})
}

// writeManifestNow writes one as a leader does whose catalog has moved on during its round of uploads.
func (o original) writeManifestNow() {
	m := o.leader().member
	writer := manifest.NewWriter(o.store, m.self.Cluster())
	o.ok(errOf(writer.Write(o.ctx, m.store.Applied(), batch.Time(time.Now().UnixNano()))))
}

func (o original) emptyConfig() Config {
	config, dir := o.nodes[0].config, o.TempDir()
	config.Name, config.Listen, config.Peers = "restored", loopback.ReserveFor(o).String(), nil
	config.DataDir, config.RunDir = filepath.Join(dir, "data"), filepath.Join(dir, "run")
	return config
}

// restore returns the restored cluster, running.
func (o original) restore(options RestoreOptions) (original, model.Restored) {
	o.Helper()
	n := &node{config: o.emptyConfig()}
	restored, err := Restore(o.ctx, n.config, options)
	o.ok(err)
	o.store.SetFault(nil)
	r := &rig{T: o.T, ctx: o.ctx, nodes: []*node{n}, client: must(client.New([]string{n.config.Listen}, client.Options{}))}
	r.start(n)
	r.Cleanup(n.kill)
	r.Cleanup(r.client.Close)
	r.awaitHealthy()
	return original{r, o.store}, restored
}

// sendAs publishes words, and returns how many that producer had stored before.
func (o original) sendAs(producer, words string) client.Sequence {
	o.Helper()
	id := must(o.client.Start(o.ctx, "orders", 1, client.StartOptions{})).ID
	publisher := must(o.client.Publisher(o.ctx, id, client.PublisherOptions{Name: producer}))
	stored := publisher.Next()
	for word := range strings.FieldsSeq(words) {
		o.ok(errOf(publisher.Publish(o.ctx, []byte(word))))
	}
	o.ok(publisher.Close(o.ctx))
	return stored
}

// orders returns the channel's messages, as words and in full, and a reader that has read them.
func (o original) orders() (words, details string, reader *client.Reader) {
	o.Helper()
	reader = must(o.client.ReplayChannel(o.ctx, "orders", client.ReplayOptions{}))
	defer reader.Close()
	for m, err := range reader.Messages(o.ctx) {
		o.ok(err)
		words += " " + string(m.Data)
		details += fmt.Sprintln(reader.Recording(), m.Position, m.Time.UnixNano(), m.Producer, m.Sequence, string(m.Data))
	}
	return strings.TrimSpace(words), details, reader
}

func (o original) expectOrders(want string) {
	o.Helper()
	words, _, _ := o.orders()
	equal(o.rig, "the orders", words, want)
}

// consume has the consumer read and commit all that there is.
func (o original) consume() (words string) {
	o.Helper()
	consumer := must(o.client.Consume(o.ctx, client.Name{Text: "orders"}, "clearing", client.ConsumeOptions{}))
	defer consumer.Close()
	for m, err := range consumer.Messages(o.ctx) {
		o.ok(err)
		words += string(m.Data)
	}
	o.ok(consumer.Commit(o.ctx))
	return words
}

func (o original) saveSnapshot() client.Snapshot {
	words, _, reader := o.orders()
	return must(o.client.SaveSnapshot(o.ctx, reader.Recording(), "book", reader.Cursor(), strings.NewReader(words)))
}

func (o original) expectSnapshot(want string) {
	o.Helper()
	snapshot := must(o.client.LoadSnapshot(o.ctx, 1, "book"))
	defer snapshot.Close()
	equal(o.rig, "the snapshot", string(must(io.ReadAll(snapshot))), want)
}

func (o original) expectLost(reader *client.Reader) {
	o.Helper()
	resumed, err := o.client.Replay(o.ctx, reader.Recording(), client.ReplayOptions{From: new(reader.Cursor())})
	if err == nil {
		resumed.Close()
	}
	if !errors.Is(err, client.ErrLost) {
		o.Fatalf("a reader at %+v of recording %d gets %v", reader.Cursor(), reader.Recording(), err)
	}
}

func TestARestoredClusterGoesOnFromItsBackup(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("left", "a b")
	o.sendAs("right", "c")
	o.saveSnapshot()
	o.ok(errOf(o.client.Roll(o.ctx, 1)))
	o.consume()
	o.sendAs("left", "d e")
	o.ok(errOf(o.client.Hold(o.ctx, 1, "audit", 1)))
	o.backUp()
	_, want, _ := o.orders()
	o.sendAs("left", "lost too")
	_, _, further := o.orders()

	before := o.store.Keys()
	o.stallUploads()
	copied, restored := o.restore(RestoreOptions{})
	for _, key := range o.store.Keys() {
		if !slices.Contains(before, key) && !strings.HasPrefix(key, string(restored.Cluster)+"/") && !strings.Contains(key, "/objects/") {
			t.Errorf("the restore has written %s", key)
		}
	}
	_, got, _ := copied.orders()
	equal(o.rig, "the history", got, want)
	day := must(copied.client.NewestDay(o.ctx, 1))
	equal(o.rig, "the noted end", day.PossibleLosses[0].Position, 5)
	equal(o.rig, "the hold", day.Holds["audit"], 1)
	copied.expectSnapshot("a b c")
	copied.expectLost(further)

	equal(o.rig, "what left had stored", copied.sendAs("left", "f g h"), 4)
	equal(o.rig, "what right had stored", copied.sendAs("right", "i"), 1)
	copied.expectLost(further)
	equal(o.rig, "what the consumer goes on with", copied.consume(), "defghi")

	copied.backUp()
	if _, err := Restore(o.ctx, o.emptyConfig(), RestoreOptions{}); !errors.Is(err, fault.Invalid) {
		t.Errorf("with two clusters to choose from, a restore gives %v", err)
	}
	again, _ := copied.restore(RestoreOptions{Cluster: restored.Cluster})
	again.expectOrders("a b c d e f g h i")
}

func TestARestoreLeavesOutWhatLiesBeyondItsObjects(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("idle", "a")
	kept := o.saveSnapshot()
	o.ok(errOf(o.client.Roll(o.ctx, 1)))
	o.sendAs("busy", "b")
	o.backUp()
	o.stallUploads()
	o.sendAs("busy", "x")
	o.ok(errOf(o.client.RollChannel(o.ctx, client.Name{Text: "orders"})))
	o.sendAs("late", "y")
	dropped := o.saveSnapshot()
	o.consume()
	o.ok(errOf(o.client.Hold(o.ctx, 1, "audit", 4)))
	_, _, further := o.orders()
	o.writeManifestNow()

	copied, restored := o.restore(RestoreOptions{})
	copied.expectOrders("a b")
	copied.expectSnapshot("a")
	copied.expectLost(further)
	equal(o.rig, "the dropped snapshots", fmt.Sprint(restored.DroppedSnapshots), fmt.Sprint([]any{dropped.StoredIn}))
	holds := must(copied.client.NewestDay(o.ctx, 1)).Holds
	equal(o.rig, "the holds", fmt.Sprint(holds), fmt.Sprintf("map[audit:2 snapshot/book/%d:1]", kept.StoredIn))
	for producer, stored := range map[string]client.Sequence{"idle": 1, "busy": 1, "late": 0} {
		equal(o.rig, "what "+producer+" had stored", copied.sendAs(producer, "z"), stored)
	}
	equal(o.rig, "what the consumer goes on with", copied.consume(), "zzz")
	copied.ok(errOf(copied.client.RollChannel(o.ctx, client.Name{Text: "orders"})))
	copied.expectLost(further)
}

func TestARestoreUndoesAPurgeAndKeepsATruncation(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a b c d")
	o.ok(errOf(o.client.Stop(o.ctx, 1)))
	o.backUp()
	o.ok(errOf(o.client.Truncate(o.ctx, 1, 2)))
	o.backUp()
	beforeThePurge := time.Now()
	o.ok(o.client.Purge(o.ctx, 1))
	o.backUp()

	if _, err := Restore(o.ctx, o.emptyConfig(), RestoreOptions{At: time.Unix(1, 0)}); !errors.Is(err, fault.NotFound) {
		t.Errorf("a time before every backup gives %v", err)
	}
	copied, _ := o.restore(RestoreOptions{At: beforeThePurge})
	copied.ok(errOf(copied.client.Extend(o.ctx, 1)))
	equal(o.rig, "what the gateway had stored", copied.sendAs("gateway", "e"), 2)
	copied.expectOrders("a b e")
}

func TestARestoredAeronRecordingKeepsItsBytePositions(t *testing.T) {
	o := newOriginal(t)
	stopped := o.join(o.subscribe(9001, nil), 1, 0).send(segment).pad().stop()
	o.await("the stop", func() bool { return must(o.client.Describe(o.ctx, stopped.id)).State == client.RecordingStopped })
	active := o.join(o.subscribe(9002, nil), 2, 0).send(segment / 2)
	o.backUp()
	o.nodes[0].kill()

	copied, _ := o.restore(RestoreOptions{})
	copied.replays(copied.service(), stopped.id, stopped, 0, stopped.end)
	copied.replays(copied.service(), active.id, active, 0, active.end)
}

func TestARestoreThatFailsLeavesNothingAndCanBeRunAgain(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a")
	o.backUp()
	o.nodes[0].kill()
	before, config := o.store.Keys(), o.emptyConfig()
	points := must(manifest.List(o.ctx, o.store, must(manifest.Clusters(o.ctx, o.store))[0]))
	source := points[len(points)-1].Key()
	saved := must(o.store.Get(o.ctx, source, 0, -1))
	o.store.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Put && strings.Contains(key, "/borrows/") {
			return o.store.Delete(o.ctx, source) // as a collector would that has not seen this marker
		}
		return nil
	})
	if _, err := Restore(o.ctx, config, RestoreOptions{}); !errors.Is(err, fault.Conflict) {
		t.Fatalf("a restore whose backup expires gives %v", err)
	}
	o.store.SetFault(nil)
	o.ok(o.store.Put(o.ctx, source, saved))
	equal(o.rig, "the store", fmt.Sprint(o.store.Keys()), fmt.Sprint(before))
	if err := Run(o.ctx, config); err == nil || !strings.Contains(err.Error(), "restore") {
		t.Errorf("the unfinished directory starts with %v", err)
	}
	if _, err := ForceNewCluster(o.ctx, config, ForceOptions{}); err == nil || !strings.Contains(err.Error(), "restore") {
		t.Errorf("forcing the unfinished directory gives %v", err)
	}

	o.ok(errOf(Restore(o.ctx, config, RestoreOptions{})))
	identity := must(os.ReadFile(filepath.Join(config.DataDir, "member.json")))
	if _, err := Restore(o.ctx, config, RestoreOptions{}); !errors.Is(err, fault.Conflict) {
		t.Errorf("a restore over a member gives %v", err)
	}
	equal(o.rig, "its identity", string(must(os.ReadFile(filepath.Join(config.DataDir, "member.json")))), string(identity))
}

func TestAnInterruptedRestoreBorrowsNothing(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a")
	o.backUp()
	o.nodes[0].kill()
	before := o.store.Keys()
	ctx, interrupt := context.WithCancel(o.ctx)
	defer interrupt()
	var written atomic.Bool
	o.store.SetFault(func(op buckettest.Op, key string) error {
		if written.Load() && ctx.Err() == nil {
			interrupt()
			return context.Canceled
		}
		if op == buckettest.Put && strings.Contains(key, "/manifests/") {
			written.Store(true)
		}
		return nil
	})
	if _, err := Restore(ctx, o.emptyConfig(), RestoreOptions{}); !errors.Is(err, context.Canceled) {
		t.Fatalf("the restore gives %v", err)
	}
	equal(o.rig, "the store", fmt.Sprint(o.store.Keys()), fmt.Sprint(before))
}
