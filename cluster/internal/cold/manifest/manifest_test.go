package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

const ours, theirs = "00000000000000aa", "00000000000000bb"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// backedUp is a catalog that changes by mutations, and its manifests.
type backedUp struct {
	t      testing.TB
	c      *catalog.Catalog
	memory *buckettest.Memory
	writer *Writer
	now    batch.Time
}

func newBackedUp(t testing.TB, recordings int) *backedUp {
	b := &backedUp{t: t, c: &catalog.Catalog{}, memory: buckettest.NewMemory()}
	b.writer = NewWriter(b.memory, ours)
	b.apply(catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: "n1", Voters: []catalog.MemberID{"n1"}}})
	b.apply(catalog.Mutation{RaiseFormat: catalog.Format2})
	b.apply(catalog.Mutation{Cold: &catalog.ColdChange{Adopt: &catalog.ColdStore{Marker: "marker"}}})
	for range recordings {
		b.add()
	}
	return b
}

func (b *backedUp) apply(m catalog.Mutation) catalog.RecordingID {
	b.t.Helper()
	m.Epoch, m.Time = b.c.Epoch.Number, b.now
	next, outcome, err := b.c.Apply(b.c.Index+1, m)
	must(b.t, err)
	b.c = next
	return outcome.Recording
}

// add makes a stopped recording with one object.
func (b *backedUp) add() catalog.RecordingID {
	channel := fmt.Sprint("<channel> ", b.c.Index)
	id := b.apply(catalog.Mutation{Create: &catalog.Create{Channel: channel, SegmentSize: 1 << 20, Tag: 1}})
	span := b.c.Recordings.Get(id).LastSpan().ID
	b.apply(catalog.Mutation{Recording: id, Stop: &catalog.Stop{Span: span, At: 10}})
	o := catalog.Object{Cluster: ours, Recording: id, End: 10, Span: span, Nonce: 1<<63 + 1, Epoch: b.c.Epoch.Number}
	b.apply(catalog.Mutation{Cold: &catalog.ColdChange{Upload: &catalog.Upload{Marker: "marker", Object: o}}})
	return id
}

// write returns the point, and how many objects it took.
func (b *backedUp) write() (p Point, puts int) {
	b.t.Helper()
	before := b.memory.Count(buckettest.Put)
	b.now += batch.Time(time.Minute)
	p, err := b.writer.Write(b.t.Context(), b.c, b.now)
	must(b.t, err)
	return p, b.memory.Count(buckettest.Put) - before
}

func (b *backedUp) expectReadsBack(p Point) {
	b.t.Helper()
	want := *b.c
	want.Events, want.Outcomes = catalog.Table[*catalog.Event]{}, catalog.Outcomes{}
	got, err := Read(b.t.Context(), b.memory, p)
	must(b.t, err)
	if !bytes.Equal(got.Encode(), want.Encode()) {
		b.t.Fatalf("the catalog at entry %d reads back as another", p.Index)
	}
}

func TestABackupKeepsEveryTableOfTheCatalog(t *testing.T) {
	kept := []catalog.TableName{"outcomes", "events"} // which are left out on purpose
	for _, table := range new(catalog.Catalog).LastingTables(new(catalog.Catalog)) {
		kept = append(kept, table.Name)
	}
	for field := range reflect.TypeFor[catalog.Catalog]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name != "" && !slices.Contains(kept, catalog.TableName(name)) {
			t.Errorf("LastingTables lacks %s", name)
		}
	}
}

func TestEachManifestIsTheCatalogOfItsTime(t *testing.T) {
	b := newBackedUp(t, 0)
	random := rand.New(rand.NewPCG(1, 2))
	var written []Point
	for round := range 8 {
		p, _ := b.write()
		b.expectReadsBack(p)
		written = append(written, p)
		for range random.IntN(partRows) * (1 - round%2) {
			b.add()
		}
		from, count := catalog.RecordingID(random.IntN(int(b.c.LastRecording))), random.IntN(partRows/4)
		for _, r := range slices.Collect(b.c.Recordings.After(from * catalog.RecordingID(round%3/2))) {
			if count--; count >= 0 {
				b.apply(catalog.Mutation{Recording: r.ID, Purge: true})
			}
		}
	}
	must(t, b.memory.Put(t.Context(), ours+"/manifests/stray", strings.NewReader("")))
	if listed, err := List(t.Context(), b.memory, ours); err != nil || !slices.Equal(listed, written) {
		t.Errorf("the points are %v, %v", listed, err)
	}
}

func TestAManifestCostsWhatHasChanged(t *testing.T) {
	b := newBackedUp(t, 3*partRows)
	b.write()
	b.apply(catalog.Mutation{Recording: partRows + 5, Rename: "other"})
	p, puts := b.write()
	b.expectReadsBack(p)
	if puts > 3 {
		t.Errorf("a rename took %d objects", puts)
	}
	for range 20 {
		b.add()
		p, _ = b.write()
	}
	if manifest, _ := readRoot(t.Context(), b.memory, p); len(manifest.Parts) > 9 {
		t.Errorf("there are %d parts", len(manifest.Parts))
	}
	b.now += batch.Time(sharedFor)
	if _, puts = b.write(); puts < 8 {
		t.Errorf("a day later only %d objects are written afresh", puts)
	}
}

func TestNeedsNamesAllThatAPointRestsOn(t *testing.T) {
	b := newBackedUp(t, 3)
	purged, _ := b.c.ObjectAt(2, 0)
	first, _ := b.write()
	b.apply(catalog.Mutation{Recording: 2, Purge: true})
	second, _ := b.write()
	needs := func(points ...Point) (keys []string) {
		must(t, Needs(t.Context(), b.memory, points, func(key string) { keys = append(keys, key) }))
		return keys
	}
	if !slices.Contains(needs(first, second), purged.Key()) || slices.Contains(needs(second), purged.Key()) {
		t.Errorf("the second point needs %q", needs(second))
	}
	needed := needs(second)
	for _, key := range b.memory.Keys() {
		if key != second.Key() && !slices.Contains(needed, key) {
			must(t, b.memory.Delete(t.Context(), key))
		}
	}
	b.expectReadsBack(second)
}

func TestAMissingOrDamagedPieceIsAnError(t *testing.T) {
	b := newBackedUp(t, 2)
	p, _ := b.write()
	for _, key := range b.memory.Keys() {
		sound, err := bucket.ReadAll(t.Context(), b.memory, key, maxSize)
		must(t, err)
		b.memory.Damage(key, int64(len(sound)/2))
		if _, err := Read(t.Context(), b.memory, p); !errors.Is(err, fault.Damaged) {
			t.Errorf("damage in %s gives %v", key, err)
		}
		must(t, b.memory.Delete(t.Context(), key))
		if _, err := Read(t.Context(), b.memory, p); !errors.Is(err, fault.Damaged) || !errors.Is(err, bucket.ErrMissing) {
			t.Errorf("the loss of %s gives %v", key, err)
		}
		must(t, b.memory.Put(t.Context(), key, bytes.NewReader(sound)))
	}
}

func TestAFailedWriteLeavesNoPointWithoutItsParts(t *testing.T) {
	b := newBackedUp(t, 2)
	for failing := 1; failing <= 3; failing++ {
		b.add()
		at := b.memory.Count(buckettest.Put) + failing
		b.memory.SetFault(func(op buckettest.Op, _ string) error {
			if op == buckettest.Put && b.memory.Count(op) == at {
				return buckettest.ErrCut
			}
			return nil
		})
		if _, err := b.writer.Write(t.Context(), b.c, b.now+1); err == nil {
			t.Fatalf("request %d failed unnoticed", failing)
		}
		p, _ := b.write()
		b.expectReadsBack(p)
	}
	points, err := List(t.Context(), b.memory, ours)
	must(t, errors.Join(err, Needs(t.Context(), b.memory, points, func(string) {})))
}

func TestAnOwnerFindsThoseWhoBorrowFromIt(t *testing.T) {
	b := newBackedUp(t, 1)
	b.write()
	_, err := Borrow(t.Context(), b.memory, theirs, ours)
	must(t, errors.Join(err, b.memory.Put(t.Context(), "not a cluster/borrows/"+ours, strings.NewReader(""))))
	for owner, want := range map[catalog.ClusterID][]catalog.ClusterID{ours: {theirs}, theirs: nil} {
		if got, err := Borrowers(t.Context(), b.memory, owner); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s lends to %v, %v", owner, got, err)
		}
	}
}

func FuzzManifest(f *testing.F) {
	b := newBackedUp(f, 2)
	p, _ := b.write()
	text, err := readCompressed(f.Context(), b.memory, p.Key())
	must(f, err)
	f.Add(text)
	f.Fuzz(func(t *testing.T, text []byte) {
		d := newDraft(b.memory, p)
		must(t, d.put(t.Context(), p.Key(), text))
		if c, err := Read(t.Context(), b.memory, p); err == nil && c == nil {
			t.Error("neither a catalog nor an error")
		}
	})
}
