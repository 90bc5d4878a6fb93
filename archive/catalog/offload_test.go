package catalog

import (
	"errors"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// spareFixture is coldFixture with the segments 0-30, 30-90 and 90-100, of a byte for each message.
func spareFixture(t *testing.T) *Catalog {
	c := coldFixture(t)
	for _, part := range []Range{{0, 30}, {30, 60}, {60, 90}} {
		m := uploading(c, 2, part.First, part.End)
		m.Cold.Upload.Object.Bytes = int64(part.End - part.First)
		m.Cold.Upload.Object.StartsSegment = part.First != 60
		c = advance(t, c, m)
	}
	return c
}

func offloading(c *Catalog, to batch.Position) Mutation {
	offload := Offload{
		Recording: 2, To: c.Recordings.Get(2).CursorAt(to), Producers: []byte{byte(to)}, Checked: c.LastObject,
	}
	return Mutation{Cold: &ColdChange{Offload: &offload}}
}

func TestUploadedSegmentsJoinTheirObjects(t *testing.T) {
	c := spareFixture(t)
	got := slices.Collect(c.UploadedSegments(2, c.Recordings.Get(2).SparePart()))
	if want := []UploadedSegment{{0, 30, 30, 29}, {30, 90, 60, 89}}; !slices.Equal(got, want) {
		t.Errorf("the segments are %v, want %v", got, want)
	}
}

func TestAStandbyEndsASegmentOnlyWhereItsSourceWill(t *testing.T) {
	standby := &Catalog{}
	standby.Site.Role = SiteStandby
	cutSinceSealed := &Recording{SealedAt: 10}
	standby.noteCut(cutSinceSealed, 5, 0, true)
	for name, test := range map[string]struct {
		recording *Recording
		want      bool
	}{
		"active":                {&Recording{}, false},
		"sealed":                {&Recording{SealedAt: 10}, true},
		"sealed, and then cut":  {cutSinceSealed, false},
		"stopped by its source": {&Recording{Stopped: true, Stop: 10}, true},
		"stopped only here":     {&Recording{Stopped: true, Stop: 10, Delayed: Delayed{Interrupted: true}}, false},
	} {
		if got := standby.MayEndSegment(test.recording, 10); got != test.want {
			t.Errorf("%s: may end the segment: %t", name, got)
		}
	}
}

func TestColdPartGrowsAtItsEndAndShrinksAtItsFront(t *testing.T) {
	c := spareFixture(t)
	purge := func(to batch.Position) Mutation {
		return Mutation{Recording: 2, Detach: &Detach{To: Cursor{to, 3}, Delete: true, Producers: []byte{1}}}
	}
	type state struct {
		localFrom, producersAt batch.Position
		bytes                  int64
		newest                 batch.Time
		spare                  bool
	}
	for _, step := range []struct {
		mutation Mutation
		want     state
	}{
		{offloading(c, 30), state{30, 30, 30, 29, true}},
		{offloading(c, 90), state{90, 90, 90, 89, false}},
		{offloading(c, 30), state{90, 90, 90, 89, false}},
		{purge(30), state{90, 90, 60, 89, false}},
		{purge(90), state{producersAt: 90}},
	} {
		c = advance(t, c, step.mutation)
		r := c.Recordings.Get(2)
		got := state{r.LocalFrom, r.ProducersAt, r.ColdBytes, r.ColdNewest, c.OldestSpareDay(r) != nil}
		if got != step.want || r.Producers[0] != byte(r.ProducersAt) {
			t.Fatalf("the recording has %+v and the producers %v, want %+v", got, r.Producers, step.want)
		}
	}
}

func TestFilesGoOnlyIfTheStoreHasThemAndNothingNeedsThem(t *testing.T) {
	spare := spareFixture(t)
	cold := advance(t, spare, offloading(spare, 30))
	r := cold.Recordings.Get(2)
	unchecked := advance(t, spare, uploading(spare, 2, 0, 30))
	missing := advance(t, spare, Mutation{Cold: &ColdChange{Missing: spare.Objects.At(2, 30).Number}})
	otherSpan := offloading(spare, 30)
	otherSpan.Cold.Offload.To.Span++
	beforeAnAttach := offloading(spare, 90)
	beforeAnAttach.Cold.Offload.From = 30
	for what, test := range map[string]struct {
		in       *Catalog
		mutation Mutation
		want     fault.Code
	}{
		"beyond the upload":         {spare, offloading(spare, 100), fault.Conflict},
		"past a missing object":     {missing, offloading(spare, 90), fault.Conflict},
		"within an object":          {spare, offloading(spare, 45), fault.Unavailable},
		"in another history":        {spare, otherSpan, fault.Unavailable},
		"an object that is unread":  {unchecked, offloading(spare, 30), fault.Unavailable},
		"a front that is unread":    {spare, beforeAnAttach, fault.Unavailable},
		"a cut of the cold part":    {cold, Mutation{Recording: 2, Truncate: &Truncate{At: 29}}, fault.Conflict},
		"a detach of the cold part": {cold, Mutation{Recording: 2, Detach: &Detach{To: Cursor{30, 3}}}, fault.Conflict},
		"an attach before it":       {cold, Mutation{Recording: 2, Attach: &Attach{Checked: r.Extent()}}, fault.Conflict},
		"an upload across it":       {cold, uploading(cold, 2, 0, 60), fault.Unavailable},
		"a negative limit":          {cold, Mutation{Recording: 2, Retain: &Retention{LocalAge: -1}}, fault.Invalid},
	} {
		test.mutation.Epoch = test.in.Epoch.Number
		if _, _, err := test.in.Apply(test.in.Index+1, test.mutation); !errors.Is(err, test.want) {
			t.Errorf("%s: %v, want %s", what, err, test.want)
		}
	}
	behind := &Recording{ID: 9, Stopped: true, Start: r.Stop, DeletedBelow: r.Stop, Stop: r.Stop + 1}
	if err := behind.CheckMigration(r); !errors.Is(err, fault.Conflict) {
		t.Errorf("a migration of the cold part: %v", err)
	}
	if _, err := (Mutation{Retain: &Retention{LocalBytes: 1}}).Within(Format1); !errors.Is(err, fault.Conflict) {
		t.Errorf("a local limit at format 1: %v", err)
	}
}

func TestARestoredCatalogNamesNoObjectBeyondItsEnds(t *testing.T) {
	c := spareFixture(t)
	c = advance(t, c, Mutation{Recording: 2, Extend: &Extend{From: 100}})
	c = advance(t, c, Mutation{Recording: 2, Roll: &Roll{Span: c.NewestSpan(), At: 100}})
	nextDay := c.LastRecording
	c = advance(t, c, uploading(c, nextDay, 100, 110), Mutation{Cold: &ColdChange{Missing: c.Objects.At(2, 30).Number}})
	for shared := range c.Recordings.All() { // the fixture's producer states are not real ones
		own := *shared
		own.Cold.Producers = nil
		c.Recordings.Put(&own)
	}
	restored, err := c.AsUploaded()
	if err != nil {
		t.Fatal(err)
	}
	if got := describeObjects(restored, 2); got != "0-30 up to 30" || restored.Objects.Len() != 1 {
		t.Errorf("there are %d objects, and the first day has %q", restored.Objects.Len(), got)
	}
	if c.Objects.Len() != 3 {
		t.Errorf("the manifest's catalog has changed, to %d objects", c.Objects.Len())
	}
}
