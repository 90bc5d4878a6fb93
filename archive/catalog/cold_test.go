package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// uploading enters an object whose producer state is its end, so that a test can tell which one is kept.
func uploading(c *Catalog, id RecordingID, first, end batch.Position) Mutation {
	o := Object{
		Recording: id, Span: c.Recordings.Get(id).CursorAt(end).Span,
		First: first, End: end, Oldest: batch.Time(first), Newest: batch.Time(end - 1),
	}
	upload := Upload{Marker: "c/marker", Object: o, Producers: []byte{byte(end)}}
	return Mutation{Cold: &ColdChange{Upload: &upload}}
}

// coldFixture is fixture with a store, in which recording 2 has three objects.
func coldFixture(t testing.TB) *Catalog {
	c := advance(t, fixture(t), Mutation{EndChange: true}, Mutation{RaiseFormat: Format2},
		Mutation{Cold: &ColdChange{Adopt: &ColdStore{Marker: "c/marker"}}})
	return advance(t, c, uploading(c, 2, 0, 30), uploading(c, 2, 30, 60), uploading(c, 2, 60, 90))
}

func describeObjects(c *Catalog, id RecordingID) string {
	var words []string
	for o := range c.Objects.From(id, 0) {
		words = append(words, fmt.Sprintf("%d-%d", o.First, o.End))
		if o.Clipped() {
			words = append(words, "clipped")
		}
	}
	if r := c.Recordings.Get(id); r != nil {
		words = append(words, fmt.Sprint("up to ", r.Uploaded()))
	}
	return strings.Join(words, " ")
}

func TestObjectsFollowEveryChangeOfARecording(t *testing.T) {
	c := coldFixture(t)
	truncate := func(at batch.Position) Mutation { return Mutation{Recording: 2, Truncate: &Truncate{At: at}} }
	detach := func(to batch.Position, purge bool) Mutation {
		return Mutation{Recording: 2, Detach: &Detach{To: Cursor{to, 3}, Delete: purge}}
	}
	attach := func(deletedBelow batch.Position) Mutation {
		return Mutation{Recording: 2, Attach: &Attach{Checked: Extent{DeletedBelow: deletedBelow, Start: 30}}}
	}
	extend := Mutation{Recording: 2, Extend: &Extend{From: 100}}
	loss := Mutation{StartSpans: []StartSpan{{Recording: 2, First: 40, After: c.NewestSpan() + 1, AcceptLoss: true}}}
	for what, test := range map[string]struct {
		mutations []Mutation
		want      string
	}{
		"a further object":        {[]Mutation{uploading(c, 2, 90, 100)}, "0-30 30-60 60-90 90-100 up to 100"},
		"a merge":                 {[]Mutation{uploading(c, 2, 30, 100)}, "0-30 30-100 up to 100"},
		"a truncation between":    {[]Mutation{truncate(60)}, "0-30 30-60 up to 60"},
		"a truncation within":     {[]Mutation{truncate(45)}, "0-30 30-45 clipped up to 45"},
		"a truncation of all":     {[]Mutation{truncate(0)}, "up to 0"},
		"an extension":            {[]Mutation{extend}, "0-30 30-60 60-90 up to 90"},
		"an accepted loss":        {[]Mutation{extend, loss}, "0-30 30-40 clipped up to 40"},
		"a purge":                 {[]Mutation{{Recording: 2, Purge: true}}, ""},
		"a purge of segments":     {[]Mutation{detach(60, true)}, "60-90 up to 90"},
		"a purge past the upload": {[]Mutation{detach(95, true)}, "up to 95"},
		"a detach":                {[]Mutation{detach(30, false)}, "0-30 30-60 60-90 up to 90"},
		"a detach and an attach":  {[]Mutation{detach(30, false), attach(0)}, "0-30 30-60 60-90 up to 90"},
		"an attach of the purged": {[]Mutation{detach(30, true), attach(30)}, "30-60 60-90 up to 0"},
		"the upload of that gap": {
			[]Mutation{detach(30, true), attach(30), uploading(c, 2, 0, 30)}, "0-30 30-60 60-90 up to 90",
		},
		"a missing object":  {[]Mutation{{Cold: &ColdChange{Missing: 2}}}, "0-30 60-90 up to 30"},
		"a forgotten store": {[]Mutation{{Cold: &ColdChange{Forget: true}}}, "up to 0"},
	} {
		next := advance(t, c, test.mutations...)
		if got := describeObjects(next, 2); got != test.want {
			t.Errorf("after %s there is %q, want %q", what, got, test.want)
		}
		read, err := ReadSnapshot(bytes.NewReader(next.Encode()), nil)
		if err != nil || describeObjects(read, 2) != test.want || read.ColdStore != next.ColdStore {
			t.Errorf("after %s, a snapshot differs (%v)", what, err)
		}
	}
	if got := describeObjects(c, 2); got != "0-30 30-60 60-90 up to 90" {
		t.Errorf("the earlier catalog has changed to %q", got)
	}
}

func TestAMigrationTakesTheObjectsAlong(t *testing.T) {
	c := advance(t, coldFixture(t), creation("later", func(c *Create) { c.Start = 100 }))
	c = advance(t, c, Mutation{Recording: 5, Stop: &Stop{Span: c.NewestSpan(), At: 120}})
	c = advance(t, c, uploading(c, 5, 100, 120))
	for source, target := range map[RecordingID]RecordingID{2: 5, 5: 2} {
		migrate := Migrate{
			Source: source, SourceChecked: c.Recordings.Get(source).Extent(), Checked: c.Recordings.Get(target).Extent(),
		}
		next := advance(t, c, Mutation{Recording: target, Migrate: &migrate})
		gap := next.Objects.HasGap(next.Recordings.Get(target))
		if got := describeObjects(next, target); got != "0-30 30-60 60-90 100-120 up to 90" || !gap {
			t.Errorf("recording %d has %q", target, got)
		}
		next = advance(t, next, uploading(next, target, 90, 100))
		r := next.Recordings.Get(target)
		if _, at := r.UploadedProducers(); r.Uploaded() != 120 || at != 120 || next.Objects.Last(source) != nil {
			t.Errorf("recording %d has %q, with producers as of %d", target, describeObjects(next, target), at)
		}
	}
}

func TestAnUploadIsVoidOnceItsHistoryHasChanged(t *testing.T) {
	c := coldFixture(t)
	tail := uploading(c, 2, 90, 100)
	truncate := Mutation{Recording: 2, Truncate: &Truncate{At: 90}}
	forget := Mutation{Cold: &ColdChange{Forget: true}}
	for what, test := range map[string]struct {
		upload    Mutation
		meanwhile []Mutation
	}{
		"truncated":     {tail, []Mutation{truncate}},
		"written again": {tail, []Mutation{truncate, {Recording: 2, Extend: &Extend{From: 90}}}},
		"purged":        {tail, []Mutation{{Recording: 2, Detach: &Detach{To: Cursor{100, 3}, Delete: true}}}},
		"a hole":        {uploading(c, 2, 95, 100), nil},
		"half of a row": {uploading(c, 2, 70, 100), nil},
		"another store": {
			uploading(c, 2, 0, 30), []Mutation{forget, {Cold: &ColdChange{Adopt: &ColdStore{Marker: "c/other"}}}},
		},
	} {
		next := advance(t, c, test.meanwhile...)
		test.upload.Epoch = next.Epoch.Number
		if _, _, err := next.Apply(next.Index+1, test.upload); !errors.Is(err, fault.Unavailable) {
			t.Errorf("%s: %v", what, err)
		}
	}
}

func TestRetentionWaitsForTheUpload(t *testing.T) {
	c := coldFixture(t)
	expire := Mutation{Epoch: 8, Recording: 2, Detach: &Detach{To: Cursor{100, 3}, Delete: true, Expire: true}}
	if _, _, err := c.Apply(c.Index+1, expire); !errors.Is(err, fault.Unavailable) {
		t.Fatalf("retention of what is not uploaded: %v", err)
	}
	advance(t, c, uploading(c, 2, 90, 100), expire)
}

func TestObjectsAreFoundByPosition(t *testing.T) {
	c := coldFixture(t)
	for at := range batch.Position(100) {
		byPosition := c.Objects.At(2, at)
		found := byPosition != nil && byPosition.First == at/30*30
		if found != (at < 90) || c.Objects.At(3, at) != nil {
			t.Fatalf("at %d there is %v", at, byPosition)
		}
	}
}
