package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// runDay starts and stops a recording, with requests that are remembered.
func runDay(t testing.TB, c *Catalog, channel string) *Catalog {
	start := creation(channel, nil)
	start.Request = RequestID(fmt.Sprint("start ", c.Index))
	c = advance(t, c, start)
	stop := &Stop{Span: c.NewestSpan(), At: 5}
	return advance(t, c, Mutation{Request: start.Request + " stop", Recording: c.LastRecording, Stop: stop})
}

// aged has so many channels, each with a stopped recording and a tombstone.
func aged(t *testing.T, channels int) *Catalog {
	c := raised(t)
	for i := range channels {
		channel := fmt.Sprint("channel/", i)
		c = runDay(t, runDay(t, c, channel), channel)
		c = advance(t, c, Mutation{Recording: c.LastRecording - 1, Purge: true})
	}
	return c
}

func memory() (m runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&m)
	return m
}

func TestAChangeCostsWhatItTouches(t *testing.T) {
	cost := func(c *Catalog) uint64 {
		before := memory()
		for range 200 {
			previous := c
			c = runDay(t, c, "daily")
			c = advance(t, c, Mutation{Recording: c.LastRecording, Purge: true})
			if changed := slices.Collect(c.ChangedSince(previous)); len(changed) > 0 {
				t.Fatalf("recordings %v have changed", changed)
			}
		}
		return memory().TotalAlloc - before.TotalAlloc
	}
	if young, old := cost(aged(t, 500)), cost(aged(t, 5000)); old > 2*young {
		t.Errorf("ten times the history takes %d bytes in place of %d", old, young)
	}
}

func TestAStoppedRecordingTakesLittleMemory(t *testing.T) {
	const count, mostEach = 20_000, 250
	stopped := *fixture(t).Recordings.Get(2)
	before := memory()
	var builder Builder
	for id := range RecordingID(count) {
		stopped.ID, stopped.Channel = id+1, fmt.Sprint("orders/", id)
		if err := builder.AddRecording(&stopped); err != nil {
			t.Fatal(err)
		}
	}
	c, err := builder.Catalog(Head{LastRecording: count})
	if each := (memory().HeapAlloc - before.HeapAlloc) / count; err != nil || each > mostEach {
		t.Errorf("each takes %d bytes: %v", each, err)
	}
	runtime.KeepAlive(c)
}

// fillIn gives every field below a value something of its own that is not zero.
func fillIn(v reflect.Value, counter *int64) {
	*counter++
	switch kind := v.Kind(); {
	case v.CanUint():
		v.SetUint(uint64(*counter))
	case v.CanInt():
		v.SetInt(-*counter)
	case kind == reflect.String:
		v.SetString(fmt.Sprint(*counter))
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillIn(v.Elem(), counter)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fillIn(v.Index(0), counter) // and the second stays zero
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fillIn(key, counter)
		fillIn(value, counter)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	default:
		for i := range v.NumField() {
			fillIn(v.Field(i), counter)
		}
	}
}

func TestPackingKeepsEveryField(t *testing.T) {
	var full Recording
	fillIn(reflect.ValueOf(&full).Elem(), new(int64))
	reversed := full
	reversed.Spans = []Span{full.Spans[1], full.Spans[0]}
	empty := Recording{Stopped: true, Spans: []Span{{Voters: []MemberID{}}}, Cuts: []Cut{}, Claims: map[string]Claim{}}
	for _, r := range []*Recording{&full, &reversed, &empty} {
		row := shelve(r)
		if got := row.recording(); row.whole != nil || !reflect.DeepEqual(got, r) {
			t.Errorf("%+v became %+v", r, got)
		}
	}
}

func TestLookupsFollowEveryChange(t *testing.T) {
	before := fixture(t)
	c := advance(t, before,
		Mutation{Recording: 2, Rename: "a"}, Mutation{Recording: 2, Retain: &Retention{MaxBytes: 1}},
		Mutation{Recording: 1, Stop: &Stop{Span: 9, At: 60}}, creation("b", nil))
	restored, err := decodeSnapshot(c.Encode())
	if err != nil {
		t.Fatal(err)
	}
	ids := func(recordings func(func(*Recording) bool)) (ids []RecordingID) {
		for r := range recordings {
			ids = append(ids, r.ID)
		}
		return ids
	}
	for _, c := range []*Catalog{c, restored} {
		got := fmt.Sprint(ids(c.Recordings.OfChannel("a")), ids(c.Recordings.OfChannel("b")), ids(c.Recordings.Active()),
			ids(c.Recordings.With(HasRetention)), ids(c.Recordings.After(2)), ids(c.Recordings.Backward()),
			ids(c.Recordings.Within(Scope{Channel: "a", After: 1, NewestFirst: true})),
			ids(c.Recordings.Within(Scope{Channel: "a", CopiesOnly: true})),
			c.Recordings.Count(IsActive), c.Current("a", 0).ID)
		if want := "[1 2 3] [5] [3 5] [2] [3 5] [5 3 2 1] [3 2] [] 2 2"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if changed := slices.Collect(c.ChangedSince(before)); !slices.Equal(changed, []RecordingID{1, 2, 5}) {
		t.Errorf("%v have changed", changed)
	}
}

func TestTheOldestTombstoneOfAnEmptyChannelIsDropped(t *testing.T) {
	c := aged(t, rememberedTombstones+1) // which has passed over every tombstone, since all are in use
	c = advance(t, c, Mutation{Recording: c.Current("channel/9", 0).ID, Rename: "elsewhere"})
	c = advance(t, c, Mutation{Recording: c.Current("channel/7", 0).ID, Rename: "elsewhere"})
	restored, err := decodeSnapshot(c.Encode())
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []*Catalog{c, restored} {
		c = runDay(t, c, "new")
		c = advance(t, c, Mutation{Recording: c.LastRecording, Purge: true})
		left := []int{len(c.Buried("channel/0")), len(c.Buried("channel/7")), len(c.Buried("channel/9"))}
		if !slices.Equal(left, []int{1, 0, 1}) {
			t.Errorf("the tombstones left are %v", left)
		}
	}
}

func TestOnlyANewerSnapshotIsReadWhole(t *testing.T) {
	older := aged(t, 500)
	newer := advance(t, older, Mutation{EndChange: true})
	source := bytes.NewReader(older.Encode())
	if got, err := ReadSnapshot(source, newer); err != nil || got != newer || source.Len() == 0 {
		t.Errorf("an older snapshot gave %v, with %d bytes unread", err, source.Len())
	}
	snapshot := newer.Encode()
	if got, err := ReadSnapshot(bytes.NewReader(snapshot), older); err != nil || !bytes.Equal(got.Encode(), snapshot) {
		t.Errorf("a newer snapshot gave %v, or another catalog", err)
	}
}

func TestASnapshotThatIsCutShortIsRefused(t *testing.T) {
	snapshot := fixture(t).Encode()
	errDisk := errors.New("the disk has failed")
	for size := range snapshot {
		if _, err := decodeSnapshot(snapshot[:size]); !errors.Is(err, fault.Damaged) {
			t.Fatalf("%d bytes gave %v", size, err)
		}
		failing := io.MultiReader(bytes.NewReader(snapshot[:size+1]), iotest.ErrReader(errDisk))
		if _, err := ReadSnapshot(failing, nil); !errors.Is(err, errDisk) {
			t.Fatalf("a failure after %d bytes gave %v", size+1, err)
		}
	}
}
