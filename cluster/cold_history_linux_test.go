package cluster

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

// tiered is a rig with a cold store, and a channel whose messages name their positions.
type tiered struct {
	*rig
	bucket *buckettest.Memory
	id     catalog.RecordingID
	sent   [][]byte
}

func newTiered(t *testing.T, members int, adjust ...func(*Config)) *tiered {
	t.Parallel()
	bucket := buckettest.NewMemory()
	r := newRig(t, members, slices.Insert(adjust, 0, func(c *Config) {
		c.Env.Bucket, c.BackupEvery, c.SegmentSize = bucket, 100*time.Millisecond, catalog.MinSegmentSize
	})...)
	return &tiered{rig: r, bucket: bucket, id: must(r.client.Start(r.ctx, "orders", 1, client.StartOptions{})).ID}
}

// add publishes about so many segments, in batches of 20 messages.
func (r *tiered) add(segments int) {
	r.Helper()
	p := must(r.client.Publisher(r.ctx, r.id, client.PublisherOptions{Name: "gateway"}))
	for i := range segments * 60 {
		r.sent = append(r.sent, fmt.Appendf(nil, "%-1000d", len(r.sent)))
		r.ok(errOf(p.PublishAsync(r.ctx, r.sent[len(r.sent)-1])))
		if i%20 == 19 {
			r.ok(p.Flush(r.ctx))
		}
	}
	r.ok(p.Close(r.ctx))
}

func (r *tiered) retain(limits client.Retention) {
	r.Helper()
	r.ok(errOf(r.client.SetRetention(r.ctx, r.id, limits)))
}

func (r *tiered) described(done func(client.Recording) bool) (recording client.Recording) {
	r.Helper()
	r.await("a change of the recording", func() bool {
		var err error
		recording, err = r.client.Describe(r.ctx, r.id)
		return err == nil && done(recording)
	})
	return recording
}

func (r *tiered) awaitAllCold() {
	r.Helper()
	r.retain(client.Retention{LocalAge: time.Millisecond})
	r.described(func(d client.Recording) bool { return d.LocalFrom == d.End })
	r.awaitFiles(0)
}

func (r *tiered) files(n *node) []string {
	return must(filepath.Glob(filepath.Join(n.config.DataDir, "recordings", "*", "*.seg")))
}

// segmentBytes is the size of the segment files in a data directory.
func segmentBytes(dir string) (bytes int64) {
	for _, path := range must(filepath.Glob(filepath.Join(dir, "recordings", "*", "*.seg"))) {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// awaitFiles returns once no member that runs has more than so many bytes of segments.
func (r *tiered) awaitFiles(most int64) {
	r.Helper()
	r.await("the files to go", func() bool {
		return !slices.ContainsFunc(r.nodes, func(n *node) bool {
			return n.member != nil && segmentBytes(n.config.DataDir) > most
		})
	})
}

func (r *tiered) awaitUploaded() *catalog.Catalog {
	r.Helper()
	r.ok(errOf(r.client.Backup(r.ctx, nil)))
	return r.leader().member.store.Applied()
}

// read returns the messages of a replay of the channel, as far as it gets.
func (r *tiered) read(options client.ReplayOptions) (messages []client.Message, err error) {
	reader, err := r.client.ReplayChannel(r.ctx, "orders", options)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for message, err := range reader.Messages(r.ctx) {
		if err != nil {
			return messages, err
		}
		if !bytes.Equal(message.Data, r.sent[message.Position]) {
			r.Fatalf("position %d has %.20q", message.Position, message.Data)
		}
		messages = append(messages, message)
	}
	return messages, nil
}

func (r *tiered) expect(options client.ReplayOptions, from client.Position) []client.Message {
	r.Helper()
	messages, err := r.read(options)
	if err != nil || len(messages) != len(r.sent)-int(from) {
		r.Fatalf("read %d messages of %d from %d: %v", len(messages), len(r.sent), from, err)
	}
	return messages
}

func TestReadersCrossFromColdToLocal(t *testing.T) {
	r := newTiered(t, 3)
	r.add(8)
	r.retain(client.Retention{LocalBytes: 150 << 10})
	r.awaitFiles(150 << 10)

	// The next leader frees files too, and the producer's numbers outlive them.
	old := r.leader()
	old.kill()
	r.add(4)
	r.awaitFiles(150 << 10)
	r.start(old)
	r.awaitHealthy()
	r.awaitFiles(150 << 10)

	var all []client.Message
	for _, n := range r.nodes {
		all = r.expect(client.ReplayOptions{Member: n.config.Name}, 0)
	}
	equal(r.rig, "the last number", all[len(all)-1].Sequence, client.Sequence(len(all)-1))
	for _, from := range []client.Position{1, 59, 60, 333, 700} {
		r.expect(client.ReplayOptions{From: &client.Cursor{Position: from}}, from)
		first := slices.IndexFunc(all, func(m client.Message) bool { return !m.Time.Before(all[from].Time) })
		r.expect(client.ReplayOptions{Since: all[from].Time}, client.Position(first))
	}

	recording := must(r.client.Describe(r.ctx, r.id))
	var end client.Position
	var coldBytes int64
	for _, segment := range must(r.client.Segments(r.ctx, r.id)) {
		equal(r.rig, "a segment's first position", segment.First, end)
		equal(r.rig, "whether it is cold", segment.Cold, segment.First < recording.LocalFrom)
		if end = segment.End; segment.Cold {
			coldBytes += segment.Bytes
		}
	}
	equal(r.rig, "the size of the cold part", recording.ColdBytes, coldBytes)
	verified := must(r.client.Verify(r.ctx, r.id, nil))
	equal(r.rig, "the problems", strings.Join(verified.Problems, "; "), "")
	equal(r.rig, "the bytes that were verified", verified.Bytes, recording.ColdBytes+recording.Bytes)
}

func TestRecordingWithoutFilesGoesOn(t *testing.T) {
	r := newTiered(t, 1)
	r.add(3)
	r.awaitAllCold()
	r.nodes[0].kill()
	r.start(r.nodes[0])
	r.awaitHealthy()
	r.add(1)
	r.ok(errOf(r.client.Stop(r.ctx, r.id)))
	r.awaitAllCold()

	r.conflict("a truncation", errOf(r.client.Truncate(r.ctx, r.id, 100)))
	r.conflict("a detach", errOf(r.client.DetachSegments(r.ctx, r.id, 100)))
	r.conflict("an attach", errOf(r.client.AttachSegments(r.ctx, r.id, nil)))
	r.ok(errOf(r.client.Extend(r.ctx, r.id)))
	r.add(1)
	all := r.expect(client.ReplayOptions{}, 0)
	equal(r.rig, "the last number", all[len(all)-1].Sequence, client.Sequence(len(all)-1))
}

func TestLimitsBoundTheColdPartToo(t *testing.T) {
	r := newTiered(t, 1)
	r.add(8)
	r.ok(errOf(r.client.Stop(r.ctx, r.id)))
	r.awaitAllCold()
	segments := must(r.client.Segments(r.ctx, r.id))
	purged := must(r.client.PurgeSegments(r.ctx, r.id, segments[1].First+1))
	equal(r.rig, "the start", purged.Start, segments[1].First)

	kept := segments[len(segments)-2:]
	limits := client.Retention{MaxBytes: kept[0].Bytes + kept[1].Bytes}
	equal(r.rig, "the preview", must(r.client.WouldExpire(r.ctx, r.id, limits)).End, kept[0].First)
	r.retain(limits)
	left := r.described(func(d client.Recording) bool { return d.Start >= kept[0].First })
	equal(r.rig, "what is left", left.ColdBytes, limits.MaxBytes)
	r.expect(client.ReplayOptions{}, kept[0].First)
	if _, err := r.read(client.ReplayOptions{From: &client.Cursor{}}); !errors.Is(err, client.ErrPurged) {
		t.Errorf("a replay from the old start: %v", err)
	}
	r.retain(client.Retention{MaxAge: time.Millisecond})
	r.described(func(d client.Recording) bool { return d.Start == d.End && d.ColdBytes == 0 })
}

func TestLocalLimitsCoverAChainOfDays(t *testing.T) {
	r := newTiered(t, 1, func(c *Config) { c.LocalSize = 200 << 10 })
	for range 5 {
		r.add(2)
		r.id = must(r.client.Roll(r.ctx, r.id)).ID
	}
	r.awaitUploaded()
	r.awaitFiles(200 << 10)
	r.expect(client.ReplayOptions{}, 0)
	if left := segmentBytes(r.nodes[0].config.DataDir); left <= 200<<10-catalog.MinSegmentSize {
		t.Errorf("only %d bytes stay", left)
	}

	// The newest segments that fit are kept, though some of them are cold.
	var segments []client.Segment
	for _, day := range must(r.client.List(r.ctx, client.Filter{})) {
		segments = append(segments, must(r.client.Segments(r.ctx, day.ID))...)
	}
	slices.SortFunc(segments, func(a, b client.Segment) int { return cmp.Compare(b.First, a.First) })
	var limits client.Retention
	var start client.Position
	for _, segment := range segments {
		if limits.MaxBytes < 300<<10 {
			limits.MaxBytes += segment.Bytes
			start = segment.First
		}
	}
	r.retain(limits)
	r.await("the oldest days to go", func() bool {
		messages, err := r.read(client.ReplayOptions{})
		return err == nil && messages[0].Position >= start
	})
	r.expect(client.ReplayOptions{}, start)
}

func TestFilesStayUntilTheirObjectsAreIntact(t *testing.T) {
	r := newTiered(t, 1)
	r.add(3)
	r.ok(errOf(r.client.Stop(r.ctx, r.id)))
	c := r.awaitUploaded()
	r.bucket.Damage(c.Objects.At(r.id, 0).Object.Key(), 100)
	r.ok(r.bucket.Delete(r.ctx, c.Objects.At(r.id, 100).Object.Key()))
	r.awaitAllCold()
	r.expect(client.ReplayOptions{}, 0)
}

func TestMissingObjectIsAnErrorWithItsPosition(t *testing.T) {
	r := newTiered(t, 1)
	r.add(3)
	r.awaitAllCold()
	row := r.awaitUploaded().Objects.At(r.id, 100)
	r.ok(r.bucket.Delete(r.ctx, row.Object.Key()))
	messages, err := r.read(client.ReplayOptions{})
	damage, _ := errors.AsType[*client.Error](err)
	if !errors.Is(err, client.ErrDamaged) || *damage.Position != row.First || len(messages) != int(row.First) {
		t.Errorf("read %d messages, and then: %v", len(messages), err)
	}
	equal(r.rig, "the problems", len(must(r.client.Verify(r.ctx, r.id, nil)).Problems), 1)
}

func TestSlowStoreIsWaitedFor(t *testing.T) {
	r := newTiered(t, 1)
	r.add(1)
	r.awaitAllCold()
	all := r.expect(client.ReplayOptions{}, 0)
	r.bucket.SetFault(func(op buckettest.Op, key string) error {
		if op == buckettest.Get && strings.Contains(key, "/objects/") {
			time.Sleep(time.Second) // longer than a reader waits for a silent member
		}
		return nil
	})
	from := slices.IndexFunc(all, func(m client.Message) bool { return m.Time.Equal(all[30].Time) })
	r.expect(client.ReplayOptions{Since: all[30].Time}, client.Position(from))
}

func TestDamageOnEveryMemberIsRepairedFromTheStore(t *testing.T) {
	r := newTiered(t, 3)
	r.add(4)
	r.ok(errOf(r.client.Stop(r.ctx, r.id)))
	r.awaitUploaded()
	r.await("every copy", func() bool {
		return !slices.ContainsFunc(r.nodes, func(n *node) bool {
			_, resting := n.member.plane.Resting(r.id)
			return !resting
		})
	})
	var originals [][]byte
	for _, path := range r.files(r.nodes[0]) {
		originals = append(originals, must(os.ReadFile(path)))
	}
	for _, n := range r.nodes {
		n.kill()
	}
	for _, n := range r.nodes {
		files, flipped := r.files(n), bytes.Clone(originals[0])
		flipped[30_000] ^= 1
		r.ok(errors.Join(os.WriteFile(files[0], flipped, 0o600), os.Remove(files[1]), os.Remove(files[len(files)-1])))
		r.start(n)
	}
	r.awaitHealthy()
	for _, n := range r.nodes {
		r.await("the repair", func() bool {
			n.member.plane.CheckEverything(r.ctx)
			same := func(path string, want []byte) bool { return bytes.Equal(must(os.ReadFile(path)), want) }
			return slices.EqualFunc(r.files(n), originals, same)
		})
	}
	r.expect(client.ReplayOptions{}, 0)
}

func TestEndThatEveryMemberHasLostComesBackFromTheStore(t *testing.T) {
	r := newTiered(t, 3)
	r.add(3)
	r.awaitUploaded()
	for _, n := range r.nodes {
		n.kill()
	}
	for _, n := range r.nodes {
		for _, path := range r.files(n) {
			r.ok(os.Remove(path))
		}
		r.start(n)
	}
	for _, n := range r.nodes {
		r.await("the messages", func() bool {
			return n.member.started.Load() != nil && int(n.member.plane.Opened(r.id).Log().End()) == len(r.sent)
		})
	}
	// Nobody can tell that no later message was acknowledged.
	r.await("the recording to go on", func() bool {
		_, _ = r.client.AcceptLoss(r.ctx)
		recording, err := r.client.Describe(r.ctx, r.id)
		return err == nil && recording.State == client.RecordingActive
	})
	r.expect(client.ReplayOptions{}, 0)
}

// smallDisk has room for so many bytes of segments beyond its reserve.
type smallDisk struct {
	vfs.FS
	room *atomic.Int64
}

func (d smallDisk) Space(dir string) (vfs.Space, error) {
	return vfs.Space{Total: 1 << 30, Free: d.room.Load() - segmentBytes(dir)}, nil
}

func TestShortDiskGivesUpUploadedSegments(t *testing.T) {
	const reserve = 1 << 20
	rooms := map[string]*atomic.Int64{}
	r := newTiered(t, 3, func(c *Config) {
		rooms[c.Name] = new(atomic.Int64)
		rooms[c.Name].Store(1 << 30)
		c.DiskReserve, c.Env.FS = reserve, smallDisk{vfs.OS(), rooms[c.Name]}
	})
	r.add(8)
	r.awaitUploaded()
	_, followers := r.roles()
	rooms[followers[0].config.Name].Store(2*reserve + 100<<10)
	r.awaitFiles(100 << 10)

	rooms[followers[0].config.Name].Store(1 << 30)
	r.add(8)
	r.awaitUploaded()
	for _, room := range rooms {
		room.Store(reserve + 300<<10) // which is less than they hold
	}
	r.add(2)
	r.expect(client.ReplayOptions{}, 0)
}

func TestAeronClientsReadTheColdPart(t *testing.T) {
	r := newTiered(t, 1)
	exposed, messages := r.exposed()
	frames := newPublication()
	recorded := r.record(frames)
	frames.add(300)
	r.store(r.nodes[0], recorded, frames)
	for id, s := range map[catalog.RecordingID]*publication{exposed: messages, recorded: frames} {
		r.id = id
		r.retain(client.Retention{LocalAge: time.Millisecond})
		cold := r.described(func(d client.Recording) bool { return d.LocalFrom == d.End })
		equal(r.rig, "the end in bytes", cold.Aeron.End, s.end)
		r.expectSeeks(id, s, cold.Aeron.Start)
		r.expectStart(must(r.client.PurgeSegments(r.ctx, id, cold.End/2)), s)
	}
	frames.add(50)
	r.store(r.nodes[0], recorded, frames)
	r.expectSeeks(recorded, frames, must(r.client.Describe(r.ctx, recorded)).Aeron.Start)
}

func TestColdPartCanBeExposed(t *testing.T) {
	r := newTiered(t, 1)
	s := &publication{random: rand.New(rand.NewPCG(3, 4)), geometry: smallTerms}
	r.ok(r.publish(r.id, s.add(300)...))
	r.awaitAllCold()
	r.ok(errOf(r.client.ExposeToAeron(r.ctx, r.id, client.ExposeOptions{TermLength: smallTerms.TermLength})))
	r.expectMessages(r.id, s.messages)
	r.expectSeeks(r.id, s, 0)
}

func TestBytePositionsAreFoundInALargeObject(t *testing.T) {
	r := newTiered(t, 1, func(c *Config) { c.SegmentSize, c.BackupEvery = 16<<20, time.Hour })
	s := newPublication()
	r.id = r.record(s)
	start := s.end
	s.add(9000)
	r.store(r.nodes[0], r.id, s)
	r.awaitUploaded()
	r.awaitAllCold()
	r.expectSeeks(r.id, s, start)
	r.expectFrames(r.nodes[0], r.id, s, s.frames[len(s.frames)-1].at)
}
