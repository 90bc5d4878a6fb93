package importer

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/aerontest"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// target is a single-node cluster to import into.
type target struct {
	*client.Client
	t *testing.T
}

func newTarget(t *testing.T) target { return newTargetWith(t, clustertest.Options{}) }

func newTargetWith(t *testing.T, options clustertest.Options) target {
	t.Parallel()
	options.Members = 1
	return target{clustertest.Start(t, options).Client(), t}
}

func (c target) load(fixtures ...*aerontest.Recording) ([]Imported, error) {
	return Import(c.t.Context(), c.Client, aerontest.Directory(fixtures...), Options{
		Options:  aeron.Options{Warn: c.t.Errorf},
		Progress: func(string, int64) (func(int64), func()) { return func(int64) {}, func() {} },
	})
}

// imports checks that the cluster ends up with these recordings and no others.
func (c target) imports(added int, fixtures ...*aerontest.Recording) {
	c.t.Helper()
	imported, err := c.load(fixtures...)
	must(c.t, err)
	if listed := c.list(); len(listed) != len(fixtures) || len(imported) != len(fixtures) {
		c.t.Fatalf("imported %v, and the cluster has %v", imported, listed)
	}
	for i, f := range fixtures {
		r, err := c.Describe(c.t.Context(), imported[i].ID)
		must(c.t, err)
		if got := c.replay(r.ID); !slices.Equal(got, f.Want) || imported[i].AeronID != f.ID || r.State != client.RecordingStopped || r.Channel != f.Channel || int32(r.Stream) != f.Stream {
			c.t.Fatalf("Aeron recording %d has %d messages and became %+v", f.ID, len(f.Want), r)
		}
		added -= int(imported[i].Added)
	}
	if added != 0 {
		c.t.Fatalf("%d fewer messages were added than expected", added)
	}
}

func (c target) refuses(code error, fixtures ...*aerontest.Recording) {
	c.t.Helper()
	before := c.list()
	if _, err := c.load(fixtures...); !errors.Is(err, code) {
		c.t.Fatalf("got %v, want %v", err, code)
	}
	if !slices.EqualFunc(before, c.list(), func(a, b client.Recording) bool { return a.End == b.End && a.State == b.State }) {
		c.t.Fatal("a refused import changed the cluster")
	}
}

func (c target) list() []client.Recording {
	listed, err := c.List(c.t.Context(), client.Filter{})
	must(c.t, err)
	return listed
}

func (c target) replay(id client.RecordingID) (all []string) {
	reader, err := c.Replay(c.t.Context(), id, client.ReplayOptions{})
	must(c.t, err)
	defer reader.Close()
	for {
		message, err := reader.Next(c.t.Context())
		if errors.Is(err, io.EOF) {
			return all
		}
		must(c.t, err)
		all = append(all, string(message.Data))
	}
}

// producerOf is the name under which an import stores f's messages.
func (c target) producerOf(f *aerontest.Recording) string {
	sources, err := aeron.Open(aerontest.Directory(f), aeron.Options{})
	must(c.t, err)
	return producerOf(sources[0])
}

// write leaves an active recording on f's channel, as a producer of that name would.
func (c target) write(f *aerontest.Recording, producer string, messages ...string) client.RecordingID {
	ctx := c.t.Context()
	r, err := c.Start(ctx, f.Channel, client.StreamID(f.Stream), client.StartOptions{Producer: producer})
	must(c.t, err)
	if len(messages) > 0 {
		publisher, err := c.Publisher(ctx, r.ID, client.PublisherOptions{Name: producer})
		must(c.t, err)
		for _, message := range messages {
			_, err = publisher.PublishAsync(ctx, []byte(message))
			must(c.t, err)
		}
		must(c.t, publisher.Close(ctx))
	}
	return r.ID
}

func TestImportAgainAddsOnlyWhatIsNew(t *testing.T) {
	c := newTarget(t)
	first, empty, last := aerontest.New(0, 0).Fill(100), aerontest.New(2, 0), aerontest.New(5, 64).Add("")
	c.imports(101, first, empty, last)
	c.imports(0, first, empty, last)
	c.imports(2, first.Add("a"), empty.Add("b"), last)

	c.refuses(client.ErrConflict, aerontest.New(2, 0).Add("other bytes", "c"))
	c.refuses(client.ErrConflict, aerontest.New(2, 64).Add("b"))
}

func TestImportCarriesOnFromEveryStateThatAKillCanLeave(t *testing.T) {
	c := newTarget(t)
	var all []*aerontest.Recording
	for _, stored := range []int{0, 7, 20} {
		before, f := aerontest.New(int64(len(all)), 0).Add("same channel"), aerontest.New(int64(len(all))+1, 0).Fill(20)
		c.write(f, c.producerOf(f), f.Want[:stored]...)
		all = append(all, before, f)
		c.imports(21-stored, all...)
	}
}

func TestImportSkipsWhatWasCommittedAfterItLooked(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Fill(20)
	id := c.write(f, c.producerOf(f), f.Want[:5]...)
	_, err := Import(t.Context(), c.Client, aerontest.Directory(f), Options{
		Progress: func(stage string, _ int64) (func(int64), func()) {
			if stage == "importing" {
				c.write(f, c.producerOf(f), f.Want[5:9]...)
			}
			return func(int64) {}, func() {}
		},
	})
	if must(t, err); !slices.Equal(c.replay(id), f.Want) {
		t.Fatal("the copy differs")
	}
}

func TestImportLeavesOthersRecordingsAlone(t *testing.T) {
	c := newTarget(t)
	fine, f, damaged := aerontest.New(0, 0).Add("a"), aerontest.New(1, 0).Add("a", "b",
		"c"), aerontest.New(2, 0).Add("a")
	fine.Channel = "aeron:udp"
	clear(damaged.At(0))
	c.refuses(client.ErrDamaged, fine, damaged)

	theirs := c.write(f, "")
	c.refuses(client.ErrConflict, fine, f)
	_, err := c.Stop(t.Context(), theirs)
	must(t, err)

	c.write(f, c.producerOf(f), "a")
	c.write(f, "", "b")
	c.refuses(client.ErrConflict, fine, f)

	extended := c.write(fine, c.producerOf(fine), "a")
	c.write(fine, "", "theirs")
	_, err = c.load(fine)
	if r, _ := c.Describe(t.Context(), extended); err != nil || r.State != client.RecordingActive || r.End != 2 {
		t.Fatalf("a whole copy that was extended became %+v: %v", r, err)
	}
}

func TestImportGivesWayToARunThatOvertakesIt(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Fill(20)
	overtaken := false
	imported, err := Import(t.Context(), c.Client, aerontest.Directory(f), Options{
		Options: aeron.Options{Warn: t.Logf},
		Progress: func(stage string, _ int64) (func(int64), func()) {
			if stage == "importing" && !overtaken {
				overtaken = true
				c.imports(20, f)
			}
			return func(int64) {}, func() {}
		},
	})
	if must(t, err); imported[0].ID != 1 || imported[0].Added != 0 {
		t.Fatalf("the slower run gave %+v", imported)
	}
	c.imports(0, f)
}

func TestImportAgainComparesTheWholeCopy(t *testing.T) {
	c := newTarget(t)
	c.imports(3, aerontest.New(0, 0).Add("a", "b", "c"))
	c.refuses(client.ErrConflict, aerontest.New(0, 0).Add("a", "other", "c"))
	c.refuses(client.ErrConflict, aerontest.New(0, 0).Add("a", "b"))

	// Damage in the source is no reason to purge a sound copy.
	damaged := aerontest.Checksummed().Add("a", "b", "c")
	damaged.At(64)[aerontest.HeaderSize] ^= 1
	c.refuses(client.ErrDamaged, damaged)
}

func TestImportStoresNoMessageIfOneIsOverTheLimit(t *testing.T) {
	c := newTargetWith(t, clustertest.Options{MaxMessageSize: 4})
	_, err := c.load(aerontest.New(0, 0).Add("fits"), aerontest.New(1, 0).Add("fits", "too long"))
	if !errors.Is(err, client.ErrTooLarge) {
		t.Fatalf("got %v", err)
	}
	for _, r := range c.list() {
		if r.End != 0 {
			t.Errorf("the refused import left %+v", r)
		}
	}
}

func TestImportFailsIfAMessageChangesAfterItWasChecked(t *testing.T) {
	c := newTarget(t)
	f := aerontest.Checksummed().Add("a", "b")
	progress := func(stage string, _ int64) (func(int64), func()) {
		if stage == "importing" {
			f.At(0)[aerontest.HeaderSize] ^= 1
		}
		return func(int64) {}, func() {}
	}
	_, err := Import(t.Context(), c.Client, aerontest.Directory(f), Options{Progress: progress})
	if err == nil || !strings.Contains(err.Error(), "changed while they were read") {
		t.Fatalf("got %v", err)
	}
	c.refuses(client.ErrConflict, aerontest.Checksummed().Add("a", "b"))
}

// hasPositions checks that the copy of f has its descriptor, and each data frame at its position.
func (c target) hasPositions(id client.RecordingID, f *aerontest.Recording, frames int) {
	c.t.Helper()
	r, err := c.Describe(c.t.Context(), id)
	must(c.t, err)
	a := r.Aeron
	if a == nil || int64(a.Start) != f.Start || int64(a.End) != f.Stop || int32(a.Session) != f.Session ||
		a.Channel != "stripped" || a.OriginalChannel != f.Channel || a.Source != "source" ||
		int64(a.SegmentLength) != f.SegmentLength || a.Began.Year() != 2023 {
		c.t.Fatalf("the copy has %+v", a)
	}
	reader, err := c.Replay(c.t.Context(), id, client.ReplayOptions{})
	must(c.t, err)
	defer reader.Close()
	unpacker := layout.NewUnpacker(layout.UnpackerConfig{
		Geometry: a.Geometry(), From: a.Start, Mark: catalog.Mark{Byte: a.Start}, Limit: layout.Endless,
	})
	for run := make([]byte, 1<<20); ; {
		_, batches, err := reader.NextBatch(c.t.Context())
		if errors.Is(err, io.EOF) {
			break
		}
		must(c.t, err)
		unpacker.Load(batches, reader.Cursor().Position)
		at := int64(unpacker.Position())
		n, err := unpacker.Read(run)
		must(c.t, err)
		for got := range frame.All(run[:n]) {
			want := frame.Frame(f.At(at))
			same := got.Flags() == want.Flags() && got.Reserved() == want.Reserved()
			if !got.IsPad() && same && bytes.Equal(got.Payload(), want.Payload()) {
				frames--
			}
			at += int64(got.Span())
		}
	}
	if frames != 0 {
		c.t.Fatalf("%d frames are missing or differ", frames)
	}
}

func TestImportKeepsAeronsPositions(t *testing.T) {
	const data, padding, first, last = 1, 0, 0x80, 0x40
	c, f := newTarget(t), aerontest.New(0, 5<<30+4096)
	f.MTU = 64
	f.Channel = "aeron:udp?endpoint=127.0.0.1:1"
	fragment := strings.Repeat("f", 32)
	f.Frame(data, last, "of a message that began before").Add("a").Frame(padding, first|last, "gap").Add(fragment + "b")
	f.At(f.Start + 64)[24] = 7 // a reserved value
	f.Frame(data, first, fragment)
	c.imports(2, f)
	c.hasPositions(1, f, 3)
	c.imports(0, f)

	// Aeron goes on to finish the message that the copy has as padding, and then adds only padding.
	f.Frame(data, last, "c").Want = append(f.Want, fragment+"c")
	c.imports(1, f)
	c.hasPositions(1, f, 5)
	c.imports(0, f.Frame(padding, first|last, ""))
	c.hasPositions(1, f, 5)
}

func TestImportCarriesOnFromEveryStateThatAKillLeavesOfFrames(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Fill(60)
	c.imports(60, f)
	for _, stored := range []client.Position{60, 31, 0} {
		r, err := c.Truncate(t.Context(), 1, stored)
		must(t, err)
		_, err = c.ExtendAeron(t.Context(), 1, r.Aeron.End, *r.Aeron)
		must(t, err)
		c.imports(60-int(stored), f)
		if r := c.list()[0]; int64(r.Aeron.End) != f.Stop {
			t.Fatalf("from %d messages, the copy came to %+v", stored, r.Aeron)
		}
	}
}

func TestImportNamesAChannelThatIsTooLongByItsAlias(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Add("a")
	f.Channel = "aeron:udp?endpoint=127.0.0.1:1|alias=orders|x=" + strings.Repeat("x", 4000)
	imported, err := c.load(f)
	if must(t, err); imported[0].Channel != "orders" {
		t.Fatalf("got %+v", imported)
	}
	c.hasPositions(1, f, 1)
}

func TestNativeProducersCanExtendWhatWasImported(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Add("a")
	c.imports(1, f)
	_, err := c.Extend(t.Context(), 1)
	must(t, err)
	c.imports(1, f.Add("b"))

	_, err = c.Extend(t.Context(), 1)
	must(t, err)
	c.write(f, "theirs", "c")
	_, err = c.load(f)
	if r := c.list()[0]; err != nil || r.State != client.RecordingActive || int64(r.Aeron.End) != f.Stop+64 {
		t.Fatalf("a whole copy that was extended became %+v: %v", r, err)
	}
	c.refuses(client.ErrConflict, f.Add("c"))
}

func TestImportRefillsACopyWhoseEndNoListingHas(t *testing.T) {
	c, f := newTarget(t), aerontest.New(0, 0).Fill(60)
	c.imports(60, f)
	_, err := c.Truncate(t.Context(), 1, 31)
	must(t, err)
	listed := c.list()
	listed[0].Aeron.End = -1 // as after a loss
	sources, err := aeron.Open(aerontest.Directory(f), aeron.Options{})
	must(t, err)
	im := &importer{client: c.Client, added: map[int64]client.Position{}}
	im.Progress = func(string, int64) (func(int64), func()) { return func(int64) {}, func() {} }
	_, err = im.run(t.Context(), sources, listed)
	must(t, err)
	c.imports(0, f)
}
