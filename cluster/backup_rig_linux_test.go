package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
)

// backupRig is a rig whose members back up to a store in memory.
type backupRig struct {
	*rig
	store *buckettest.Memory
	sent  map[catalog.RecordingID][]string
}

// newBackupRig backs up and collects only on request, unless the settings are adjusted.
func newBackupRig(t *testing.T, members int, adjust ...func(*Config)) *backupRig {
	return backupRigOn(t, buckettest.NewMemory(), members, adjust...)
}

func backupRigOn(t *testing.T, memory *buckettest.Memory, members int, adjust ...func(*Config)) *backupRig {
	common := func(c *Config) {
		c.Env.Bucket, c.SegmentSize, c.BackupEvery = memory, catalog.MinSegmentSize, time.Hour
	}
	r := newRig(t, members, append([]func(*Config){common}, adjust...)...)
	return &backupRig{rig: r, store: memory, sent: map[catalog.RecordingID][]string{}}
}

// eagerly backs up and collects all the time, with next to no grace.
func eagerly(c *Config) { c.BackupEvery, c.BackupGrace = 20*time.Millisecond, 10*time.Millisecond }

func (b *backupRig) begin(channel string) catalog.RecordingID {
	return must(b.client.Start(b.ctx, channel, 0, client.StartOptions{})).ID
}

// send publishes messages of a kilobyte, twenty to a batch at most, so that a hundred fill more than a segment.
func (b *backupRig) send(id catalog.RecordingID, count int) {
	b.Helper()
	p := must(b.client.Publisher(b.ctx, id, client.PublisherOptions{Name: "gateway"}))
	for i := range count {
		message := fmt.Sprintf("%-1000d", len(b.sent[id])+int(p.Generation())*1e6)
		b.sent[id] = append(b.sent[id], message)
		must(p.PublishAsync(b.ctx, []byte(message)))
		if i%20 == 19 {
			b.ok(p.Flush(b.ctx))
		}
	}
	b.ok(p.Close(b.ctx))
}

func (b *backupRig) backUp() client.Backup {
	b.Helper()
	point, err := b.client.Backup(b.ctx, nil)
	b.ok(err)
	return point
}

func (b *backupRig) catalog() *catalog.Catalog { return b.leader().member.store.Applied() }

func (b *backupRig) cluster() catalog.ClusterID { return b.leader().member.self.Cluster() }

func (b *backupRig) keys(folder string) []string {
	prefix := string(b.cluster()) + "/" + folder + "/"
	return slices.DeleteFunc(b.store.Keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

// named returns the keys that the leader's catalog names, in order.
func (b *backupRig) named() (keys []string) {
	for row := range b.catalog().Objects.All() {
		keys = append(keys, row.Object.Key())
	}
	slices.Sort(keys)
	return keys
}

// stored reads a recording from the store alone, as the newest manifest has it.
func (b *backupRig) stored(id catalog.RecordingID) (messages []string, err error) {
	backup, err := offline.Open(b.ctx, b.store, offline.Choice{Cluster: b.cluster()})
	if err != nil {
		return nil, err
	}
	reader, err := backup.ReplayName(b.ctx, client.Name{Text: fmt.Sprint(id), ByID: true}, client.ReplayOptions{})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for {
		message, err := reader.Next(b.ctx)
		switch {
		case errors.Is(err, io.EOF):
			return messages, nil
		case err != nil:
			return nil, err
		}
		messages = append(messages, string(message.Data))
	}
}

func (b *backupRig) expectStored(id catalog.RecordingID, want []string) {
	b.Helper()
	if got, err := b.stored(id); err != nil || !slices.Equal(got, want) {
		b.Fatalf("the store has %d messages of recording %d, and not the %d that it should (%v)",
			len(got), id, len(want), err)
	}
}

func (b *backupRig) awaitStored(id catalog.RecordingID, want []string) {
	b.Helper()
	b.await("a backup", func() bool {
		got, err := b.stored(id)
		return err == nil && slices.Equal(got, want)
	})
}

func (b *backupRig) awaitProblem(words string) (status client.Status) {
	b.Helper()
	b.await("the problem "+words, func() bool {
		status, _ = b.client.Status(b.ctx)
		return strings.Contains(strings.Join(status.Problems, "\n"), words)
	})
	return status
}

// restart stops a member, changes its settings and starts it again.
func (b *backupRig) restart(n *node, change func(*Config)) {
	n.kill()
	change(&n.config)
	b.start(n)
	b.await("a start", func() bool { return n.member.started.Load() != nil })
}

// holdFirstUpload makes the next upload of an object wait until release is called. reached gets its key.
func (b *backupRig) holdFirstUpload() (reached <-chan string, release func()) {
	keys, released := make(chan string, 1), make(chan struct{})
	var taken atomic.Bool
	b.store.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Put && strings.Contains(key, "/objects/") && taken.CompareAndSwap(false, true) {
			keys <- key
			<-released
		}
		return nil
	})
	release = sync.OnceFunc(func() { close(released) })
	b.Cleanup(release)
	return keys, release
}

// countedBucket counts one member's uploads of objects.
type countedBucket struct {
	bucket.Bucket
	uploads *atomic.Int64
}

func (c countedBucket) Put(ctx context.Context, key string, body io.Reader) error {
	if strings.Contains(key, "/objects/") {
		c.uploads.Add(1)
	}
	return c.Bucket.Put(ctx, key, body)
}
