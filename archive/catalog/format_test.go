package catalog

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestFormatOneTakesNothingNewer(t *testing.T) {
	c := fixture(t)
	detailed := Mutation{
		Request:   "r",
		Digest:    "d",
		Caller:    "ops",
		Authority: AsAdmin,
		Recording: 1,
		Hold:      &Hold{Name: "legal", Position: 20},
	}
	plain, err := detailed.Within(Format1)
	if want := `{"request":"r","epoch":0,"time":0,"recording":1,"hold":{"name":"legal","position":20}}`; err != nil || string(plain.Encode()) != "\x01"+want {
		t.Errorf("got %q, %v", plain.Encode(), err)
	}
	for _, newer := range []Mutation{
		{Revoke: &Revocation{Key: "k"}}, {Recording: 1, Lease: &Lease{Name: "l"}}, {Enrol: &Enrolment{}},
		{Prefer: &Prefer{Name: "n1"}}, {ReturnLeader: "n1"},
	} {
		newer.Epoch = c.Epoch.Number
		_, refused := newer.Within(Format1)
		if _, _, notApplied := c.Apply(c.Index+1, newer); !errors.Is(refused, fault.Conflict) || notApplied == nil || newer.Encode()[0] != 2 {
			t.Errorf("%q gave %v and %v", newer.Encode(), refused, notApplied)
		}
	}
}

func raised(t *testing.T) *Catalog {
	return advance(t, fixture(t), Mutation{EndChange: true}, Mutation{RaiseFormat: Format2, SpanJump: 1000})
}

func TestFormatTwoSurvivesASnapshot(t *testing.T) {
	c := advance(t, raised(t),
		Mutation{
			Enrol: &Enrolment{Member: "n1.a", Start: Start{1, "t"}, Key: "k1"},
		}, Mutation{Revoke: &Revocation{Key: "k2", Name: "app"}},
		Mutation{
			Recording: 1,
			Lease:     &Lease{Name: "l", Lapses: math.MaxInt64},
		}, Mutation{Recording: 1, NoteLoss: &Loss{Span: 2, Position: 30, End: 40}})
	decoded, err := decodeSnapshot(c.Encode())
	if err != nil || !reflect.DeepEqual(decoded, c) || c.Encode()[0] != 2 {
		t.Errorf("got %+v, %v", decoded, err)
	}
}

func TestARemovalRevokesOnlyAKeyThatNobodyElseUses(t *testing.T) {
	enrol := func(id MemberID, key KeyID) Mutation { return Mutation{Enrol: &Enrolment{Member: id, Key: key}} }
	c := advance(t, raised(t), enrol("n1.a", "own"), enrol("n2.a", "kept"), enrol("n2.b", "kept"), Mutation{
		EndChange: true,
		Seated:    []MemberID{"n2.b"},
	})
	if want := []Revocation{{Key: "own", Name: "n1", Removed: true}}; !slices.Equal(c.Revoked, want) || len(c.Members) != 1 {
		t.Errorf("revoked are %v, and the members %v", c.Revoked, c.Members)
	}
}

func TestExpiryLeavesDetachedRangesAlone(t *testing.T) {
	c := advance(t, raised(t), Mutation{Create: &Create{Channel: "ticks", SegmentSize: MinSegmentSize}})
	id := c.LastRecording
	step := func(to batch.Position, how Detach, want ...Range) {
		t.Helper()
		r, _ := c.Recording(id)
		how.To = r.CursorAt(to)
		c = advance(t, c, Mutation{Recording: id, Detach: &how})
		if r, _ = c.Recording(id); !slices.Equal(r.Detached(), want) {
			t.Fatalf("at %d, detached are %v, want %v", to, r.Detached(), want)
		}
	}
	expire, purge := Detach{Delete: true, Expire: true}, Detach{Delete: true}
	step(10, expire)
	step(20, Detach{}, Range{10, 20})
	step(30, expire, Range{10, 20})
	step(40, expire, Range{10, 20})
	step(50, Detach{}, Range{10, 20}, Range{40, 50})
	r, _ := c.Recording(id)
	if r.IsDeleted(10) || !r.IsDeleted(0) || !r.IsDeleted(30) || r.IsDeleted(40) {
		t.Errorf("deleted are all below %d, and %v", r.DeletedBelow, r.Expired)
	}
	step(60, purge)
}

func TestTombstonesMergeOnlyWhereNoRecordingLiesBetween(t *testing.T) {
	c := raised(t)
	first := c.LastRecording + 1
	for range 4 {
		c = advance(t, c, Mutation{Create: &Create{Channel: "days", SegmentSize: MinSegmentSize}})
		c = advance(t, c, Mutation{Recording: c.LastRecording, Stop: &Stop{Span: c.NewestSpan(), At: 5}})
	}
	for _, step := range []struct {
		day    RecordingID
		stones int
	}{{0, 1}, {2, 2}, {3, 2}, {1, 1}} {
		c = advance(t, c, Mutation{Recording: first + step.day, Purge: true})
		if c.Tombstones.Len() != step.stones {
			t.Fatalf("after day %d there are %d tombstones, want %d", step.day, c.Tombstones.Len(), step.stones)
		}
	}
}

func TestPurgesBeforeTheRaiseGetTombstones(t *testing.T) {
	c := advance(t, fixture(t), Mutation{EndChange: true}, Mutation{
		Create: &Create{Channel: "days", SegmentSize: MinSegmentSize},
	})
	id := c.LastRecording
	c = advance(t, c, Mutation{
		Recording: id,
		Stop:      &Stop{Span: c.NewestSpan(), At: 5},
	}, Mutation{Recording: id, Purge: true})
	firstEntry := c.Recordings.Get(1).FirstEntry()
	for _, c := range []*Catalog{c, advance(t, c, Mutation{RaiseFormat: Format2, SpanJump: 1000})} {
		if !slices.ContainsFunc(c.Buried("days"), func(s *Tombstone) bool { return s.Channel == "days" && s.Last == id }) {
			t.Errorf("format %d has no tombstone", c.Format())
		}
		if c.Format() == Format2 && c.Recordings.Get(1).CreatedBy != firstEntry {
			t.Errorf("the first entry is %d, want %d", c.Recordings.Get(1).CreatedBy, firstEntry)
		}
	}
}

func TestAFollowingReplayKeepsItsRangeOnlyUntilItIsTaken(t *testing.T) {
	r := &Recording{ID: 1}
	for want, d := range map[batch.Position]Delivery{
		5:         {From: Cursor{Position: 5}, Follow: true, Bound: Unbounded},
		6:         {From: Cursor{Position: 6}, Taken: 1, Bound: Unbounded},
		9:         {From: Cursor{Position: 5}, Follow: true, Taken: 1, Bound: 9},
		Unbounded: {From: Cursor{Position: 5}, Follow: true, Taken: 1, Bound: Unbounded},
	} {
		d.Recording = r.ID
		if got := (&Catalog{Head: Head{Deliveries: []Delivery{d}}}).NeededFrom(r); got != want {
			t.Errorf("%+v needs all from %d, want %d", d, got, want)
		}
	}
}
