package catalog

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// advance applies mutations in the newest epoch, and fails on a refusal.
func advance(t testing.TB, c *Catalog, mutations ...Mutation) *Catalog {
	t.Helper()
	for _, m := range mutations {
		m.Epoch = c.Epoch.Number
		var err error
		if c, _, err = c.Apply(c.Index+1, m); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func creation(channel string, change func(*Create)) Mutation {
	create := Create{Channel: channel, SegmentSize: MinSegmentSize, Tag: 7}
	if change != nil {
		change(&create)
	}
	return Mutation{Create: &create}
}

// fixture is at index 13, in epoch 8, with these recordings:
//
//	1  "a"  running from 10, in spans 2 (from 0) and 9 (from 50), with a claim
//	2  "b"  stopped at 100, in span 3
//	3  "a"  stream 1: active, but fenced in span 5
//	4  "p"  purged
func fixture(t testing.TB) *Catalog {
	epoch := Mutation{OpenEpoch: &OpenEpoch{Leader: "n1.x", Voters: []MemberID{"n1.x", "n2.y"}}}
	return advance(t, &Catalog{}, epoch, creation("a", nil), creation("b", nil),
		Mutation{Recording: 2, Stop: &Stop{Span: 3, At: 100}},
		creation("a", func(c *Create) { c.Stream = 1 }), creation("p", nil),
		Mutation{Recording: 4, Stop: &Stop{Span: 6}}, epoch,
		Mutation{StartSpans: []StartSpan{{Recording: 1, First: 50, After: 2}}},
		Mutation{Recording: 4, Purge: true},
		Mutation{Recording: 1, Claim: "gateway", Request: "r1"},
		Mutation{Recording: 1, Detach: &Detach{To: Cursor{10, 2}, Producers: []byte{0}}},
		Mutation{BeginChange: &Change{Add: "n3.z"}})
}

func TestRefusalsChangeNothing(t *testing.T) {
	start := func(starts ...StartSpan) Mutation { return Mutation{StartSpans: starts} }
	claims := map[string]Claim{}
	for i := range MaxClaims {
		claims[fmt.Sprint(i)] = Claim{}
	}
	for what, c := range map[string]struct {
		m     Mutation
		want  fault.Code
		after []Mutation
	}{
		"no operation":      {m: Mutation{Recording: 1}, want: fault.Invalid},
		"unknown recording": {m: Mutation{Recording: 9, Purge: true}, want: fault.NotFound},
		"purged recording":  {m: Mutation{Recording: 4, Purge: true}, want: fault.NotFound},
		"empty channel":     {m: creation("", nil), want: fault.Invalid},
		"sync level":        {m: creation("c", func(c *Create) { c.SyncLevel = 3 }), want: fault.Invalid},
		"small segments":    {m: creation("c", func(c *Create) { c.SegmentSize-- }), want: fault.Invalid},
		"large segments": {
			m:    creation("c", func(c *Create) { c.SegmentSize = MaxSegmentSize + 1 }),
			want: fault.Invalid,
		},
		"active at a lower level": {m: creation("a", func(c *Create) { c.SyncLevel = SyncData }), want: fault.Conflict},
		"exclusive":               {m: creation("a", func(c *Create) { c.Exclusive = true }), want: fault.Conflict},
		"too many":                {m: creation("c", func(c *Create) { c.MaxActive = 2 }), want: fault.Limit},
		"span when stopped":       {m: start(StartSpan{Recording: 2, First: 100, After: 3}), want: fault.Unavailable},
		"span after an old one":   {m: start(StartSpan{Recording: 1, First: 60, After: 2}), want: fault.Unavailable},
		"span below the last":     {m: start(StartSpan{Recording: 1, First: 49, After: 9}), want: fault.Unavailable},
		"loss below the start": {
			m:    start(StartSpan{Recording: 1, First: 9, After: 9, AcceptLoss: true}),
			want: fault.Unavailable,
		},
		"one span of two": {
			m:    start(StartSpan{Recording: 3, After: 5}, StartSpan{Recording: 4}),
			want: fault.NotFound,
		},
		"stop when fenced":      {m: Mutation{Recording: 3, Stop: &Stop{Span: 5}}, want: fault.Unavailable},
		"stop of an old span":   {m: Mutation{Recording: 1, Stop: &Stop{Span: 2, At: 60}}, want: fault.Unavailable},
		"stop below the span":   {m: Mutation{Recording: 1, Stop: &Stop{Span: 9, At: 49}}, want: fault.Unavailable},
		"stop twice":            {m: Mutation{Recording: 2, Stop: &Stop{Span: 3, At: 100}}, want: fault.Unavailable},
		"extend when active":    {m: Mutation{Recording: 1, Extend: &Extend{}}, want: fault.Conflict},
		"extend from elsewhere": {m: Mutation{Recording: 2, Extend: &Extend{From: 99}}, want: fault.Unavailable},
		"extend past the limit": {
			m:    Mutation{Recording: 2, Extend: &Extend{From: 100, MaxActive: 2}},
			want: fault.Limit,
		},
		"extend beside another": {
			Mutation{Recording: 2, Extend: &Extend{From: 100}}, fault.Conflict, []Mutation{creation("b", nil)},
		},
		"truncate when active":   {m: Mutation{Recording: 1, Truncate: &Truncate{At: 20}}, want: fault.Conflict},
		"truncate past the stop": {m: Mutation{Recording: 2, Truncate: &Truncate{At: 101}}, want: fault.OutOfRange},
		"truncate below the start": {Mutation{Recording: 1, Truncate: &Truncate{At: 9}}, fault.OutOfRange,
			[]Mutation{{Recording: 1, Stop: &Stop{Span: 9, At: 60}}}},
		"purge when active":  {m: Mutation{Recording: 1, Purge: true}, want: fault.Conflict},
		"detach after a cut": {m: Mutation{Recording: 1, Detach: &Detach{To: Cursor{60, 2}}}, want: fault.Unavailable},
		"claim when stopped": {m: Mutation{Recording: 2, Claim: "x"}, want: fault.Stopped},
		"too many claims":    {m: Mutation{Recording: 3, Claim: "x"}, want: fault.Limit},
	} {
		before := advance(t, fixture(t), c.after...)
		full := *before.Recordings.Get(3)
		full.Claims = claims
		before.Recordings.Put(&full)
		c.m.Epoch, c.m.Request = 8, "refused"
		want := string(before.Encode())
		after, outcome, err := before.Apply(20, c.m)
		if !errors.Is(err, c.want) || outcome != (Outcome{}) || after.Index != 20 {
			t.Errorf("%s: got %v and %+v at index %d, want %s", what, err, outcome, after.Index, c.want)
		}
		if after.Index = before.Index; string(after.Encode()) != want || string(before.Encode()) != want {
			t.Errorf("%s: the catalog changed", what)
		}
	}
}

func TestEffects(t *testing.T) {
	first := func(c *Catalog) *Recording { return c.Recordings.Get(1) }
	for what, c := range map[string]struct {
		m     Mutation
		holds func(*Catalog) bool
	}{
		"create": {creation("p", func(c *Create) { c.Start = 5 }), func(c *Catalog) bool {
			r := c.Active("p", 0)
			return r.ID == 5 && r.Settled() == 5 && c.Running(r) && c.Deleted(4) && !c.Deleted(6)
		}},
		"create again": {
			creation("a", nil), func(c *Catalog) bool { return c.LastRecording == 4 && c.Outcomes.Get(14).Recording == 1 },
		},
		"open epoch": {Mutation{OpenEpoch: &OpenEpoch{Leader: "n2.y"}}, func(c *Catalog) bool {
			return c.Epoch.Number == 14 && c.Epoch.Leader.Name() == "n2" && !c.Running(first(c))
		}},
		"span": {Mutation{StartSpans: []StartSpan{{Recording: 1, First: 70, After: 9}}}, func(c *Catalog) bool {
			spans := first(c).Spans
			return len(spans) == 3 && spans[1].Voters == nil && len(spans[2].Voters) == 2 && spans[2].ID == 14
		}},
		"span over an empty one": {Mutation{StartSpans: []StartSpan{{Recording: 3, After: 5}}}, func(c *Catalog) bool {
			return len(c.Recordings.Get(3).Spans) == 1 && c.Running(c.Recordings.Get(3))
		}},
		"loss": {
			Mutation{StartSpans: []StartSpan{{Recording: 1, First: 30, After: 9, AcceptLoss: true}}},
			func(c *Catalog) bool {
				return len(first(c).Spans) == 2 && slices.Equal(first(c).Cuts, []Cut{
					{Index: 14, Position: 30, Lost: true},
				})
			},
		},
		"stop": {
			Mutation{Recording: 1, Stop: &Stop{Span: 9, At: 60}},
			func(c *Catalog) bool { return first(c).Settled() == 60 && c.Active("a", 0) == nil },
		},
		"extend": {
			Mutation{Recording: 2, Extend: &Extend{From: 100}},
			func(c *Catalog) bool { return c.Active("b", 0).LastSpan().First == 100 },
		},
		"truncate": {Mutation{Recording: 2, Truncate: &Truncate{At: 40}}, func(c *Catalog) bool {
			end, owned := c.Recordings.Get(2).Owns(batch.Header{First: 38, Count: 5, Span: 3, Tag: 7})
			return owned && end == 40 && len(c.Recordings.Get(2).Cuts) == 1
		}},
		"truncate nothing": {
			Mutation{Recording: 2, Truncate: &Truncate{At: 100}},
			func(c *Catalog) bool { return c.Recordings.Get(2).Cuts == nil },
		},
		"purge": {Mutation{Recording: 2, Purge: true}, func(c *Catalog) bool { return c.Deleted(2) }},
		"detach": {Mutation{Recording: 1, Detach: &Detach{To: Cursor{20, 2}, Delete: true}}, func(c *Catalog) bool {
			return first(c).Start == 20 && first(c).DeletedBelow == 20 && first(c).ProducersAt == 20
		}},
		"detach less": {
			Mutation{Recording: 1, Detach: &Detach{To: Cursor{5, 2}}},
			func(c *Catalog) bool { return first(c).Start == 10 },
		},
		"delete detached": {
			Mutation{Recording: 1, DeleteDetached: true}, func(c *Catalog) bool { return first(c).DeletedBelow == 10 },
		},
		"claim again": {
			Mutation{Recording: 1, Claim: "gateway"},
			func(c *Catalog) bool { return first(c).Claims["gateway"] == Claim{11, 14} },
		},
		"end change": {Mutation{EndChange: true}, func(c *Catalog) bool { return c.Change == nil }},
	} {
		before := fixture(t)
		encoded := string(before.Encode())
		c.m.Request = "r2"
		after := advance(t, before, c.m)
		if !c.holds(after) {
			t.Errorf("%s: got %s", what, after.Encode())
		}
		if string(before.Encode()) != encoded {
			t.Errorf("%s: the old catalog changed", what)
		}
		for _, stale := range []Index{1, 9} {
			c.m.Epoch = stale
			if _, _, err := before.Apply(14, c.m); errors.Is(err, fault.Unavailable) != (c.m.OpenEpoch == nil) {
				t.Errorf("%s in epoch %d: got %v", what, stale, err)
			}
		}
		again, outcome, err := after.Apply(15, c.m) // a retry is answered in any epoch
		if again.Index--; err != nil || outcome.Index != 14 || !reflect.DeepEqual(again, after) {
			t.Errorf("%s: the retry gave %+v, %v", what, outcome, err)
		}
	}
}

func TestOnlyRecentRequestsAreRemembered(t *testing.T) {
	c := fixture(t)
	for c.Outcomes.Len() < rememberedRequests {
		c = advance(t, c, Mutation{EndChange: true, Request: RequestID(fmt.Sprint(c.Outcomes.Len()))})
	}
	c = advance(t, c, Mutation{EndChange: true, Request: "last"})
	_, oldest, _ := c.Repeated(Mutation{Request: "r1"})
	if _, next, _ := c.Repeated(Mutation{Request: "1"}); oldest || !next || c.Outcomes.Len() != rememberedRequests {
		t.Errorf("oldest %t, next %t, %d in all", oldest, next, c.Outcomes.Len())
	}
}

func TestCursors(t *testing.T) {
	c := advance(t, fixture(t), Mutation{
		StartSpans: []StartSpan{{Recording: 1, First: 40, After: 9, AcceptLoss: true}},
	},
		Mutation{Recording: 1, Stop: &Stop{Span: 14, At: 90}}, Mutation{Recording: 1, Truncate: &Truncate{At: 70}},
		Mutation{Recording: 1, Extend: &Extend{From: 70}})
	for cursor, want := range map[Cursor]string{
		{}: "", {500, 0}: "", {40, 2}: "", {41, 14}: "", {70, 14}: "", {71, 17}: "",
		{41, 2}: "lost 40", {80, 9}: "lost 40", {71, 14}: "truncated 70", {30, 99}: "lost 10",
	} {
		got := ""
		if refusal, ok := errors.AsType[*fault.Error](c.Recordings.Get(1).CheckCursor(cursor)); ok {
			got = fmt.Sprintf("%s %d", refusal.Code, *refusal.Position)
		}
		if got != want {
			t.Errorf("%+v: got %q, want %q", cursor, got, want)
		}
	}
}

func TestDetachStaysWithinTheRecording(t *testing.T) {
	if _, _, err := fixture(t).Apply(14, Mutation{Epoch: 8, Recording: 2, Detach: &Detach{To: Cursor{Position: 101}}}); !errors.Is(err, fault.Unavailable) {
		t.Errorf("got %v", err)
	}
}

func TestLossThatBeganASpanIsNotHeldAgainstIt(t *testing.T) {
	r := Recording{
		Spans:   []Span{{ID: 5}},
		Stopped: true,
		Stop:    7,
		Cuts:    []Cut{{Index: 5, Lost: true}, {Index: 9, Position: 7}},
	}
	if err := r.CheckCursor(Cursor{8, 5}); !errors.Is(err, fault.Truncated) {
		t.Errorf("got %v", err)
	}
}
