package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// deck is an embedded archive with one recording, on a filesystem that can crash.
type deck struct {
	*Archive
	t    *testing.T
	dir  string
	fs   *crashfs.FS
	hook atomic.Pointer[func(crashfs.Op, string) error]
}

func openDeck(t *testing.T, image crashfs.Image, options Options) (d *deck, err error) {
	d = &deck{t: t, dir: dirWith(t, image)}
	d.fs, err = crashfs.New(d.dir)
	must(t, err)
	d.fs.Before = func(op crashfs.Op, path string) error {
		if hook := d.hook.Load(); hook != nil {
			return (*hook)(op, path)
		}
		return nil
	}
	options.fs = d.fs
	if d.Archive, err = Open(d.dir, options); err == nil {
		t.Cleanup(func() { _ = d.Close() })
	}
	return d, err
}

func newDeck(t *testing.T, level catalog.SyncLevel, options Options) *deck {
	d, err := openDeck(t, crashfs.Image{recordingsDir + "/": ""}, options)
	must(t, err)
	_, err = d.Start("orders", 1, StartOptions{SyncLevel: level, SegmentSize: catalog.MinSegmentSize})
	must(t, err)
	return d
}

// after is what a crash leaves. The catalog bypasses crashfs, and is taken as synced.
func (d *deck) after(loss crashfs.Loss) crashfs.Image {
	image := d.fs.Crash(loss, nil)
	content, err := os.ReadFile(filepath.Join(d.dir, catalogFile))
	must(d.t, err)
	image[catalogFile] = string(content)
	return image
}

func (d *deck) append(messages ...string) {
	d.t.Helper()
	var raw [][]byte
	for _, message := range messages {
		raw = append(raw, []byte(message))
	}
	_, err := d.Append(1, raw...)
	must(d.t, err)
}

func (d *deck) replay(options ReplayOptions) *Replay {
	d.t.Helper()
	replay, err := d.Replay(1, options)
	must(d.t, err)
	d.t.Cleanup(replay.Close)
	return replay
}

func (d *deck) holds(want []string, losses ...batch.Position) {
	d.t.Helper()
	got, err := drain(d.t.Context(), d.replay(ReplayOptions{}))
	must(d.t, err)
	r, err := d.Describe(1)
	must(d.t, err)
	if !slices.Equal(got, want) || !slices.Equal(r.PossibleLosses, losses) {
		d.t.Fatalf("holds %d messages with losses at %v, want %d and %v", len(got), r.PossibleLosses, len(want), losses)
	}
}

func drain(ctx context.Context, replay *Replay) (all []string, err error) {
	for {
		message, err := replay.Next(ctx)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, string(message.Data))
	}
}

func kiloMessages(prefix string, count int) (messages []string) {
	for i := range count {
		messages = append(messages, fmt.Sprintf("%-1000s", fmt.Sprint(prefix, i)))
	}
	return messages
}

func wantFault(t *testing.T, err error, code fault.Code, at ...batch.Position) {
	t.Helper()
	found, ok := errors.AsType[*fault.Error](err)
	if !ok || found.Code != code || len(at) > 0 && (found.Position == nil || *found.Position != at[0]) {
		t.Fatalf("got %v, want %s at %v", err, code, at)
	}
}

func TestEmbeddedLifeCycle(t *testing.T) {
	d, all := newDeck(t, catalog.SyncNone, Options{}), kiloMessages("a", 300)
	d.append(all...)
	got, err := drain(t.Context(), d.replay(ReplayOptions{
		From:   &catalog.Cursor{Position: 60},
		Length: new(uint64(80)),
	}))
	if err != nil || !slices.Equal(got, all[60:140]) {
		t.Fatalf("the range has %d messages, %v", len(got), err)
	}
	wantFault(t, d.Truncate(1, 5), fault.Conflict)
	wantFault(t, d.Purge(1), fault.Conflict)
	_, err = d.Replay(1, ReplayOptions{From: &catalog.Cursor{Position: 301}})
	wantFault(t, err, fault.OutOfRange, 300)

	overtaken, purged := d.replay(ReplayOptions{}), d.replay(ReplayOptions{})
	must(t, d.Stop(1))
	_, err = d.Append(1, nil)
	wantFault(t, err, fault.Stopped)
	must(t, d.Truncate(1, 200))
	must(t, d.Extend(1))
	d.append("", "b")
	if got, err = drain(t.Context(), overtaken); !slices.Equal(got, all[:200]) {
		t.Fatalf("a replay across the truncation read %d messages", len(got))
	}
	wantFault(t, err, fault.Truncated, 200)

	start, err := d.PurgeSegments(1, 150)
	files, _ := filepath.Glob(filepath.Join(d.store.RecordingDir(1), "*"+segmentSuffix))
	if err != nil || start == 0 || start > 150 || files[0] != filepath.Join(d.dir, name(start, segmentSuffix)) {
		t.Fatalf("purged to %d, leaving %v: %v", start, files, err)
	}
	_, err = drain(t.Context(), purged)
	wantFault(t, err, fault.Purged, start)

	tail := d.replay(ReplayOptions{From: &catalog.Cursor{Position: 202}, Follow: true})
	must(t, d.Close())
	_, err = drain(t.Context(), tail)
	wantFault(t, err, fault.Unavailable)
	d, err = openDeck(t, d.after(crashfs.Everything), Options{})
	must(t, err)
	d.holds(append(all[start:200:200], "", "b"))

	must(t, errors.Join(d.Stop(1), d.Purge(1)))
	listed, err := d.List()
	if stored, _ := d.store.StoredRecordings(); err != nil || len(listed)+len(stored) > 0 {
		t.Fatalf("a purge left %v and %v: %v", listed, stored, err)
	}
}

func TestEmbeddedAppendsBesideTailsAndPurges(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	var writers, tails sync.WaitGroup
	var seen [2][]string
	var placed sync.Map
	for i := range seen {
		tail := d.replay(ReplayOptions{Follow: true})
		tails.Go(func() { seen[i], _ = drain(t.Context(), tail) })
	}
	for writer := range 4 {
		writers.Go(func() {
			for _, message := range kiloMessages(fmt.Sprint(writer, " "), 50) {
				position, err := d.Append(1, []byte(message))
				other, started := d.Start(fmt.Sprint(writer), 1, StartOptions{})
				if err := errors.Join(err, started, d.Stop(other.ID), d.Purge(other.ID)); err != nil {
					t.Error(err)
				}
				placed.Store(int(position), message)
			}
		})
	}
	writers.Wait()
	must(t, d.Stop(1))
	tails.Wait()
	if len(seen[0]) != 200 || !slices.Equal(seen[0], seen[1]) {
		t.Fatalf("the tails saw %d and %d messages", len(seen[0]), len(seen[1]))
	}
	for position, message := range seen[0] {
		if want, _ := placed.Load(position); want != message {
			t.Fatalf("position %d holds another message than was appended there", position)
		}
	}
}

func TestEmbeddedReadersNeverSeeWhatFailedToSync(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	d.append("synced")
	d.hook.Store(new(func(op crashfs.Op, _ string) error {
		return map[crashfs.Op]error{crashfs.Sync: syscall.EIO}[op]
	}))
	_, err := d.Append(1, []byte("only written"))
	wantFault(t, err, fault.OutcomeUnknown)
	d.hook.Store(nil)
	d.holds([]string{"synced"})
	wantFault(t, d.Stop(1), fault.OutcomeUnknown)
}

func TestEmbeddedGoesOnAfterAFullDisk(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	d.append("a")
	d.hook.Store(new(func(op crashfs.Op, _ string) error {
		return map[crashfs.Op]error{crashfs.Write: syscall.ENOSPC}[op]
	}))
	_, err := d.Append(1, []byte("b"))
	wantFault(t, err, fault.DiskFull)
	d.hook.Store(nil)
	d.append("c")
	d.holds([]string{"a", "c"})
}

func TestEmbeddedPowerLossAtLevelZeroIsNotSilent(t *testing.T) {
	d := newDeck(t, catalog.SyncNone, Options{})
	d.append("a")
	must(t, d.tapes[1].log.Checkpoint())
	synced := d.after(crashfs.Everything)
	d.append("lost")
	replay := d.replay(ReplayOptions{})
	_, err := drain(t.Context(), replay)
	must(t, err)

	refused, err := openDeck(t, synced, Options{})
	wantFault(t, err, fault.Blocked)
	if !maps.Equal(filesIn(t, refused.dir), synced) {
		t.Fatal("the refusal changed files")
	}
	d, err = openDeck(t, synced, Options{AcceptLoss: true})
	must(t, err)
	d.append("other", "bytes")
	_, err = d.Replay(1, ReplayOptions{From: new(replay.Cursor())})
	wantFault(t, err, fault.Lost, 1)
	d.holds([]string{"a", "other", "bytes"}, 1)
}

func TestEmbeddedSyncedRecordingSurvivesACrashAtEveryCall(t *testing.T) {
	type crash struct {
		image crashfs.Image
		held  int64
	}
	d, all := newDeck(t, catalog.SyncData, Options{}), kiloMessages("a", 120)
	var mu sync.Mutex
	var crashes []crash
	var held atomic.Int64
	d.hook.Store(new(func(op crashfs.Op, _ string) error {
		if mu.Lock(); op.Changes() {
			acknowledged := held.Load()
			crashes = append(crashes, crash{d.after(crashfs.Everything), acknowledged})
		}
		mu.Unlock()
		return nil
	}))
	for messages := range slices.Chunk(all, 40) {
		d.append(messages...)
		held.Add(40)
	}
	must(t, d.tapes[1].log.Checkpoint())
	d.hook.Store(nil)
	must(t, d.Close())
	for _, c := range crashes {
		again, err := openDeck(t, c.image, Options{})
		must(t, err)
		r, err := again.Describe(1)
		if err != nil || int64(r.End) < c.held {
			t.Fatalf("%d of %d messages are left: %v", r.End, c.held, err)
		}
		again.holds(all[:r.End])
	}
}

func TestEmbeddedLossAfterACloseIsNotSilent(t *testing.T) {
	for _, stop := range []bool{false, true} {
		d := newDeck(t, catalog.SyncData, Options{})
		d.append("a")
		d.append("b")
		if stop {
			must(t, d.Stop(1))
		}
		must(t, d.Close())
		image := d.after(crashfs.Nothing)
		image[name(0, segmentSuffix)] = image[name(0, segmentSuffix)][:batch.HeaderSize+2]
		delete(image, name(0, sidecarSuffix))
		_, err := openDeck(t, image, Options{})
		wantFault(t, err, fault.Blocked, 1)
		d, err = openDeck(t, image, Options{AcceptLoss: true})
		must(t, err)
		d.holds([]string{"a"}, 1)
	}
}

func TestEmbeddedTellsDamageFromATornTailAfterACrash(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	d.append("a")
	d.append("b")
	image := d.after(crashfs.Nothing)
	delete(image, name(0, sidecarSuffix))
	whole := image[name(0, segmentSuffix)]
	for _, offset := range []int{len(whole) - 1, len(whole) - 40} { // the body, and the header
		image[name(0, segmentSuffix)] = flipped(whole, offset)
		_, err := openDeck(t, image, Options{})
		wantFault(t, err, fault.Blocked, 1)
	}
	image[name(0, segmentSuffix)] = whole[:len(whole)-1]
	d, err := openDeck(t, image, Options{})
	must(t, err)
	d.holds([]string{"a"})
}

func TestEmbeddedBlocksWhereSoundBatchesFollowAHole(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	for _, message := range kiloMessages("m", 3) {
		d.append(message)
	}
	image := d.after(crashfs.Nothing)
	delete(image, name(0, sidecarSuffix))
	whole := image[name(0, segmentSuffix)]
	middle := len(whole) / 2
	image[name(0, segmentSuffix)] = whole[:middle] + string(make([]byte, 64)) + whole[middle+64:]
	_, err := openDeck(t, image, Options{})
	wantFault(t, err, fault.Blocked, 1)
}

func TestEmbeddedCursorFromAnUndoneHistoryIsLost(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{})
	d.append("kept")
	must(t, d.Close())
	backup := d.after(crashfs.Nothing)
	growFromBackup := func(messages ...string) *deck {
		d, err := openDeck(t, backup, Options{})
		must(t, err)
		_, err = d.Start("orders", 1, StartOptions{})
		must(t, err)
		d.append(messages...)
		return d
	}
	undone := growFromBackup("undone").replay(ReplayOptions{})
	_, err := drain(t.Context(), undone)
	must(t, err)
	_, err = growFromBackup("other", "messages").Replay(1, ReplayOptions{From: new(undone.Cursor())})
	wantFault(t, err, fault.Lost)
}

func TestEmbeddedUnsyncedCatalogNeverReusesASpan(t *testing.T) {
	unsynced := Options{CatalogSyncLevel: new(catalog.SyncNone)}
	d, err := openDeck(t, crashfs.Image{recordingsDir + "/": ""}, unsynced)
	must(t, err)
	atOpen := d.after(crashfs.Nothing)[catalogFile]
	record := func(message string) {
		_, err = d.Start("orders", 1, StartOptions{})
		must(t, err)
		d.append(message)
	}
	record("lost")
	replay := d.replay(ReplayOptions{})
	_, err = drain(t.Context(), replay)
	must(t, err)
	image := d.after(crashfs.Nothing)
	image[catalogFile] = atOpen

	_, err = openDeck(t, image, Options{})
	wantFault(t, err, fault.Blocked)
	unsynced.AcceptLoss = true
	d, err = openDeck(t, image, unsynced)
	must(t, err)
	record("other")
	_, err = d.Replay(1, ReplayOptions{From: new(replay.Cursor())})
	wantFault(t, err, fault.Lost)
	if kept, _ := filepath.Glob(filepath.Join(d.dir, recordingsDir, "1.lost-*", "*.seg")); len(kept) != 1 {
		t.Fatalf("the lost recording's files are now %v", kept)
	}
}

func TestEmbeddedRefusals(t *testing.T) {
	d := newDeck(t, catalog.SyncData, Options{CatalogSyncLevel: new(catalog.SyncData)})
	_, err := d.Start("quotes", 1, StartOptions{SyncLevel: catalog.SyncAll})
	wantFault(t, err, fault.Invalid)
	_, err = d.Start("\xff", 1, StartOptions{})
	wantFault(t, err, fault.Invalid)
	_, err = d.Append(1, nil, make([]byte, batch.MaxMessageSize+1))
	wantFault(t, err, fault.TooLarge)
	_, err = d.Append(2, nil)
	wantFault(t, err, fault.NotFound)
	d.holds(nil)
	_, err = Open(d.dir, Options{})
	wantFault(t, err, fault.Conflict)
	must(t, d.Close())
	_, err = Open(d.dir, Options{CatalogSyncLevel: new(catalog.SyncNone)})
	wantFault(t, err, fault.Invalid)

	member := goldenMember(t)
	dir := dirWith(t, member)
	if _, err = Open(dir, Options{}); !strings.Contains(fmt.Sprint(err), `member "n1"`) || !maps.Equal(filesIn(t, dir), member) {
		t.Fatalf("opening a member's directory: %v", err)
	}
}
