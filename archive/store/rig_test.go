package store

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// A usual batch has four messages and 148 bytes, so a small segment takes three: twelve positions.
const (
	smallSegment = 450
	usualBatch   = 148
)

var levels = []catalog.SyncLevel{catalog.SyncNone, catalog.SyncData, catalog.SyncAll}

// rig is one log on a crashfs, and a model of what it should hold. Its flusher does not run, so
// the order of calls is the same every time.
type rig struct {
	t        testing.TB
	fs       *crashfs.FS
	store    *Store
	log      *Log
	catalog  *catalog.Catalog
	subject  int // the log's place among the catalog's recordings
	random   *rand.Rand
	failures []error

	messages []string      // by position, with those of an append under way
	batches  []batch.Batch // a peer's copies
	width    int           // of a message
	mark     batch.Position
	lost     []batch.Position
	disowned []batch.Position
	orphans  []orphan
	onLost   func()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB, level catalog.SyncLevel, segmentSize int64) *rig {
	r := &rig{t: t, catalog: &catalog.Catalog{}, width: 20, random: rand.New(rand.NewPCG(1, 2))}
	r.apply(catalog.Mutation{
		Create: &catalog.Create{Channel: "orders", SyncLevel: level, SegmentSize: catalog.MinSegmentSize, Tag: 7},
	})
	r.recording().SegmentSize = segmentSize
	r.mount(crashfs.Image{recordingsDir + "/": ""})
	must(t, r.open())
	t.Cleanup(r.discard)
	return r
}

// scratchDir prefers memory: these tests make many thousands of small files.
func scratchDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/dev/shm", "tapedeck-test")
	if err != nil {
		return t.TempDir()
	}
	return dir
}

func (r *rig) mount(image crashfs.Image) {
	dir := scratchDir(r.t)
	must(r.t, image.Write(dir))
	var err error
	r.fs, err = crashfs.New(dir)
	must(r.t, err)
	r.log, r.lost, r.disowned = nil, nil, nil
	r.store = &Store{dir: dir, flusher: &flusher{}}
	r.store.useFS(r.fs)
	r.store.options.OnFailure = func(err error) { r.failures = append(r.failures, err) }
}

func (r *rig) discard() {
	if r.log != nil {
		_ = r.log.Close()
	}
	must(r.t, os.RemoveAll(r.store.dir))
}

func (r *rig) open() (err error) {
	if r.log != nil {
		must(r.t, r.log.Close())
	}
	r.log, err = r.store.OpenLog(r.recording(), r.mark, r)
	return err
}

func (r *rig) image() crashfs.Image { return r.fs.Crash(crashfs.Nothing, nil) }

// restartOn goes on with other files, and forgets the messages that they lack.
func (r *rig) restartOn(image crashfs.Image) {
	r.t.Helper()
	r.discard()
	r.mount(image)
	must(r.t, r.open())
	r.forgetFrom(r.log.End())
}

func (r *rig) crash(loss crashfs.Loss) {
	r.t.Helper()
	r.restartOn(r.fs.Crash(loss, r.random))
}

func (r *rig) Lost(end batch.Position) error {
	if r.onLost != nil {
		r.onLost()
	}
	r.lost, r.mark = append(r.lost, end), min(r.mark, end)
	return nil
}

func (*rig) Torn(batch.Position, Tear) error { return nil }

// orphan is a cut that nothing explains.
type orphan struct {
	span batch.SpanID
	at   batch.Position
}

func (r *rig) Disowned(end batch.Position, orphaned batch.SpanID) error {
	if orphaned != 0 {
		r.orphans = append(r.orphans, orphan{orphaned, end})
	}
	r.disowned, r.mark = append(r.disowned, end), min(r.mark, end)
	return nil
}

func (r *rig) recordings() []*catalog.Recording { return slices.Collect(r.catalog.Recordings.All()) }
func (r *rig) recording() *catalog.Recording    { return r.recordings()[r.subject] }

func (r *rig) apply(m catalog.Mutation) {
	r.t.Helper()
	if m.Create == nil {
		m.Recording = r.recording().ID
	}
	var err error
	r.catalog, _, err = r.catalog.Apply(r.catalog.Index+1, m)
	must(r.t, err)
}

func (r *rig) reconcile() error { return r.log.Reconcile(r.recording(), r) }

func (r *rig) forgetFrom(end batch.Position) {
	r.messages = slices.Clip(r.messages[:min(int(end), len(r.messages))])
	r.batches = slices.DeleteFunc(slices.Clone(r.batches), func(b batch.Batch) bool { return b.Header().First >= end })
}

func (r *rig) newSpan(first batch.Position) {
	r.apply(catalog.Mutation{
		StartSpans: []catalog.StartSpan{{Recording: 1, First: first, After: r.recording().LastSpan().ID}},
	})
	r.forgetFrom(first)
}

// truncate stops the recording first.
func (r *rig) truncate(at batch.Position) {
	r.apply(catalog.Mutation{Stop: &catalog.Stop{Span: r.recording().LastSpan().ID, At: r.log.End()}})
	r.apply(catalog.Mutation{Truncate: &catalog.Truncate{At: at}})
	r.forgetFrom(at)
}

func (r *rig) extend() { r.apply(catalog.Mutation{Extend: &catalog.Extend{From: r.recording().Stop}}) }

func (r *rig) detach(to batch.Position, remove bool) error {
	producers, err := r.log.ProducersAt(to, nil)
	if err != nil {
		return err
	}
	r.apply(catalog.Mutation{
		Detach: &catalog.Detach{To: r.recording().CursorAt(to), Producers: producers, Delete: remove},
	})
	if err := r.reconcile(); err != nil {
		return err
	}
	return r.log.Sweep()
}

// text is a message that names its place.
func text(span batch.SpanID, position batch.Position, width int) string {
	s := fmt.Sprintf("%d/%d/", span, position)
	return s + strings.Repeat("x", max(width-len(s), 0))
}

// write appends one batch for each count, in one call.
func (r *rig) write(producer batch.ProducerID, counts ...int) error {
	var batches []batch.Batch
	sequence := r.log.NextSequence(producer)
	for _, count := range counts {
		var builder batch.Builder
		for range count {
			message := text(r.recording().LastSpan().ID, batch.Position(len(r.messages)), r.width)
			builder.Add([]byte(message))
			r.messages = append(r.messages, message)
		}
		batches = append(batches, builder.Finish(producer, sequence))
		sequence += batch.Sequence(count)
	}
	r.log.Stamp(batches, batch.Time(10*r.log.End()))
	r.batches = append(r.batches, batches...)
	err := r.log.Append(batches)
	r.forgetFrom(r.log.End())
	return err
}

// fill appends and acknowledges usual batches.
func (r *rig) fill(batches int) {
	r.t.Helper()
	for range batches {
		must(r.t, r.write(1, 4))
	}
	must(r.t, r.acknowledge())
}

func (r *rig) acknowledge() error {
	if r.recording().SyncLevel != catalog.SyncNone {
		if err := r.log.Sync(); err != nil {
			return err
		}
	}
	r.mark = r.log.End()
	return nil
}

// messagesOf checks a chunk's batches and returns the messages in its range.
func messagesOf(chunk Chunk) (messages []string, err error) {
	data := chunk.Data
	if chunk.File != nil {
		data = make([]byte, chunk.Length)
		if _, err := chunk.File.ReadAt(data, chunk.Offset); err != nil {
			return nil, err
		}
	}
	for len(data) > 0 {
		var b batch.Batch
		if b, data, err = batch.Next(data); err != nil {
			return nil, err
		}
		h, body := b.Header(), b.Body()
		if h.Span != cmp.Or(chunk.Stamped, chunk.Span) || h.End() <= chunk.From || h.First >= chunk.End {
			return nil, fmt.Errorf("batch %+v has no place in the chunk from %d to %d of span %d",
				h, chunk.From, chunk.End, chunk.Span)
		}
		for position := h.First; position < min(h.End(), chunk.End); position++ {
			var message []byte
			if message, body, _ = body.Next(); position >= chunk.From {
				messages = append(messages, string(message))
			}
		}
	}
	return messages, nil
}

func (r *rig) read(
	from, limit batch.Position, next func(*Reader, batch.Position) (Chunk, error),
) (all []string, err error) {
	reader := r.log.NewReader(catalog.Cursor{Position: from})
	defer reader.Close()
	for {
		chunk, err := next(reader, limit)
		if err != nil || chunk.End == chunk.From {
			return all, err
		}
		messages, err := messagesOf(chunk)
		if err != nil {
			return all, err
		}
		all = append(all, messages...)
	}
}

// check compares the whole log with the model.
func (r *rig) check() {
	r.t.Helper()
	start := r.recording().Start
	got, err := r.read(start, catalog.Unbounded, (*Reader).Next)
	if want := r.messages[start:]; err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("read %d messages of %d from %d: %v", len(got), len(want), start, err)
	}
	if damage := r.log.Damage(); len(damage) > 0 {
		r.t.Fatalf("a sound log reports %+v", damage)
	}
}

// heal reads the log and repairs what that finds, until it finds nothing.
func (r *rig) heal() error {
	for range len(r.batches) + 1 {
		if _, err := r.read(r.recording().Start, catalog.Unbounded, (*Reader).Next); !errors.Is(err, fault.Damaged) {
			return err
		}
		for damage := r.log.Damage(); len(damage) > 0; damage = r.log.Damage() {
			at := slices.IndexFunc(r.batches, func(b batch.Batch) bool {
				return b.Header().First == damage[0].Position
			})
			if at < 0 {
				r.t.Fatalf("no batch begins at the damage %+v", damage[0])
			}
			if _, err := r.log.Repair(r.batches[at]); err != nil {
				return err
			}
		}
	}
	return errors.New("repairs do not end")
}

// name is a file's path within an image.
func name(first batch.Position, suffix string) string {
	return fmt.Sprintf("%s/1/%020d%s", recordingsDir, first, suffix)
}

func flipped(content string, offset int) string {
	data := []byte(content)
	data[offset] ^= 1
	return string(data)
}

// edit changes the files under a running log, durably and past any hook.
func (r *rig) edit(change func(crashfs.Image)) {
	hook := r.fs.Before
	r.fs.Before = nil
	before, after := r.image(), r.image()
	change(after)
	for name, old := range before {
		path := filepath.Join(r.store.dir, name)
		if content, kept := after[name]; !kept {
			must(r.t, errors.Join(r.fs.RemoveAll(path), r.fs.SyncDir(filepath.Dir(path))))
		} else if content != old {
			file, err := r.fs.OpenFile(path, os.O_WRONLY|os.O_TRUNC)
			must(r.t, err)
			must(r.t, errors.Join(file.WriteAll(0, []byte(content)), file.Sync(), file.Close()))
		}
	}
	r.fs.Before = hook
}

// failOnce fails the next call of a kind whose path has the suffix.
func (r *rig) failOnce(kind crashfs.Op, suffix string, err error) {
	r.fs.Before = func(op crashfs.Op, path string) error {
		if op != kind || !strings.HasSuffix(path, suffix) {
			return nil
		}
		r.fs.Before = nil
		return err
	}
}
