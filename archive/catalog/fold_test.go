package catalog

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// twins has one recording in two catalogs. The one of format 1 keeps every span, and so has the right answers.
type twins struct {
	t            *testing.T
	whole, shed  *Catalog
	cursorsGiven []Cursor
}

func newTwins(t *testing.T) *twins {
	w := &twins{t: t, whole: &Catalog{}, shed: &Catalog{Head: Head{RaisedTo: Format2}}}
	w.apply(creation("a", nil))
	w.write(3)
	return w
}

func (w *twins) truth() *Recording     { return w.whole.Recordings.Get(1) }
func (w *twins) recording() *Recording { return w.shed.Recordings.Get(1) }

func (w *twins) apply(m Mutation) {
	w.t.Helper()
	if m.Create == nil {
		m.Recording = 1
	}
	w.whole, w.shed = advance(w.t, w.whole, m), advance(w.t, w.shed, m)
}

// write adds messages in a span of their own, and leaves the recording stopped.
func (w *twins) write(count batch.Position) {
	if r := w.truth(); r.Stopped {
		w.apply(Mutation{Extend: &Extend{From: r.Stop}})
	}
	span := w.truth().LastSpan()
	w.apply(Mutation{Stop: &Stop{Span: span.ID, At: span.First + count}})
	for i := range count {
		w.cursorsGiven = append(w.cursorsGiven, Cursor{span.First + i + 1, span.ID})
	}
}

func (w *twins) purge(to batch.Position) {
	w.apply(Mutation{Detach: &Detach{To: w.truth().CursorAt(to), Delete: true}})
}

// attachTo is the attach of the true segments.
func (w *twins) attachTo(to batch.Position) Attach {
	r := w.truth()
	attach := Attach{To: to, Checked: w.recording().Extent()}
	for at := to; at < r.Start; {
		span, end := r.SpanAt(at)
		attach.Carried = append(attach.Carried, Carried{span.newest(), at})
		at = end
	}
	return attach
}

func (w *twins) attach(to batch.Position) {
	w.t.Helper()
	w.shed = advance(w.t, w.shed, Mutation{Recording: 1, Attach: new(w.attachTo(to))})
	w.whole = advance(w.t, w.whole, Mutation{Recording: 1, Attach: &Attach{To: to, Checked: w.truth().Extent()}})
}

func (w *twins) checkCursors() {
	w.t.Helper()
	r, truth := w.recording(), w.truth()
	for _, c := range w.cursorsGiven {
		want, got := truth.CheckCursor(c), r.CheckCursor(c)
		folded := r.spanBefore(c.Position).isFolded()
		forgotten := r.FrontForgotten && c.Position <= r.Spans[0].First
		cannotTell := (folded || forgotten) && errors.Is(got, fault.Purged)
		switch {
		case want != nil && (got == nil || r.CheckAcknowledged(c) == nil):
			w.t.Fatalf("%+v passes, and should get: %v", c, want)
		case want == nil && !forgotten && r.CheckAcknowledged(c) != nil:
			w.t.Fatalf("a producer at %+v is refused: %v", c, r.CheckAcknowledged(c))
		case want == nil && got != nil && !cannotTell:
			w.t.Fatalf("a reader at %+v is refused: %v", c, got)
		case want != nil && !forgotten && fault.From(got, "").Code != fault.From(want, "").Code:
			w.t.Fatalf("%+v gets %v, want %v", c, got, want)
		case folded && c.Position > r.Start:
			w.t.Fatalf("the span before %d is folded, and the start is %d", c.Position, r.Start)
		}
		if forgotten {
			continue
		}
		h := batch.Header{First: c.Position - 1, Count: 1, Span: c.Span, Tag: r.Tag}
		_, owned := r.Owns(h)
		if _, should := truth.Owns(h); owned != should {
			w.t.Fatalf("owning the batch %+v is %t", h, owned)
		}
	}
}

func TestFoldedSpansAnswerAsTheWholeListWould(t *testing.T) {
	unfolded := 0
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		between := func(low, high batch.Position) batch.Position {
			return low + batch.Position(random.Uint64N(uint64(high-low+1)))
		}
		w := newTwins(t)
		for step := range 400 {
			r := w.recording()
			switch choice := random.IntN(100); {
			case choice < 4:
				w.apply(Mutation{Truncate: &Truncate{At: between(max(r.Start+9, r.Stop)-9, r.Stop)}})
			case choice < 12 && r.Start < r.Stop:
				w.purge(between(r.Start+1, r.Stop))
			case choice < 14 && r.Start < r.Stop:
				w.apply(Mutation{Detach: &Detach{To: r.CursorAt(between(r.Start+1, r.Stop))}})
			case choice < 18 && r.Spans[0].First < r.Start:
				to := between(r.Spans[0].First, r.Start-1)
				if r.IsFoldedFrom(to) {
					unfolded++
				}
				w.attach(to)
			default:
				w.write(between(1, 4))
			}
			if step%10 == 0 {
				w.checkCursors()
			}
		}
		if r := w.recording(); r.Start > 0 {
			w.attach(0)
		}
		sameSpan := func(a, b Span) bool { return a.ID == b.ID && a.First == b.First && a.Fold == b.Fold }
		if got, want := w.recording().Spans, w.truth().Spans; !slices.EqualFunc(got, want, sameSpan) {
			t.Fatalf("seed %d: with all attached again, the spans are\n%v, want\n%v", seed, got, want)
		}
	}
	if unfolded < 20 {
		t.Errorf("only %d attaches met a folded span", unfolded)
	}
}

func TestAnEntryDoesNotGrowWithItsDeletedPast(t *testing.T) {
	for what, day := range map[string]func(*twins){
		"extended": func(w *twins) { w.write(3) },
		"truncated": func(w *twins) {
			w.write(3)
			w.apply(Mutation{Truncate: &Truncate{At: w.truth().Stop - 1}})
		},
	} {
		w := newTwins(t)
		sizeAfter := func(days int) int {
			for range days {
				day(w)
			}
			w.write(1)
			w.purge(w.truth().Stop)
			return len(w.recording().Spans) + len(w.recording().Cuts)
		}
		if young, old := sizeAfter(100), sizeAfter(300); old > young {
			t.Errorf("%s: %d spans and cuts have grown to %d", what, young, old)
		}
		if !w.recording().HasLostItsFront() {
			t.Errorf("%s: the recording seems to have its front", what)
		}
		w.checkCursors()
	}
}

func TestTheLastOfManyCutsAtOnePlaceAnswersForAll(t *testing.T) {
	w := newTwins(t)
	for range 20 {
		w.write(3)
		w.apply(Mutation{Truncate: &Truncate{At: 2}})
	}
	w.write(3)
	w.purge(w.truth().Stop)
	if cuts := w.recording().Cuts; len(cuts) != 1 {
		t.Errorf("there are %d cuts", len(cuts))
	}
	w.checkCursors()
}

func TestColdStorageCanComeBackHoweverManyCutsItHas(t *testing.T) {
	w := newTwins(t)
	for range 2 * maxDeletedSpans {
		w.write(3)
		w.apply(Mutation{Truncate: &Truncate{At: w.truth().Stop - 1}})
	}
	w.apply(Mutation{Detach: &Detach{To: w.truth().CursorAt(w.truth().Stop)}})
	w.apply(Mutation{DeleteDetached: true})
	w.attach(0)
	w.checkCursors()
}

func TestNoBatchOfAnUndoneHistoryPassesAmongSegmentsInColdStorage(t *testing.T) {
	const days = 3 * exactSpans
	w := newTwins(t)
	for range days {
		w.write(3)
	}
	w.apply(Mutation{Detach: &Detach{To: w.truth().CursorAt(w.truth().Stop)}})
	w.apply(Mutation{DeleteDetached: true})
	for range days {
		w.write(3)
	}
	w.purge(w.truth().Stop)

	// Before a return to a backup, the fifth span went on over the positions that the sixth has now.
	r, spans := w.recording(), w.truth().Spans
	undone := batch.Header{First: spans[5].First, Count: 1, Span: spans[4].ID, Tag: r.Tag}
	if _, owned := r.Owns(undone); owned {
		t.Errorf("the recording owns %+v", undone)
	}
	if most := 1 + days + 1 + exactSpans; len(r.Spans) > most {
		t.Errorf("with the purged ones folded, there are %d spans and not %d", len(r.Spans), most)
	}
}

func TestAnAttachOfAnotherHistoryIsRefused(t *testing.T) {
	w := newTwins(t)
	for range 3 * exactSpans {
		w.write(3)
	}
	w.purge(w.truth().Stop)
	for what, change := range map[string]func([]Carried){
		"a span that went on longer":   func(c []Carried) { c[5].First++ },
		"a span that was never here":   func(c []Carried) { c[5].ID++ },
		"an older span in the middle":  func(c []Carried) { c[5].ID = c[2].ID },
		"a span from before the first": func(c []Carried) { c[0].ID = 0 },
	} {
		attach := w.attachTo(0)
		change(attach.Carried)
		if _, err := w.recording().Unfolded(attach); !errors.Is(err, fault.Conflict) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	if _, err := w.recording().Unfolded(Attach{To: 0}); !errors.Is(err, fault.Unavailable) {
		t.Errorf("an attach that lists no spans gave %v", err)
	}
}

func TestMigratedSpansFoldAndUnfold(t *testing.T) {
	w := newTwins(t)
	for range 3 * exactSpans {
		w.write(3)
	}
	source := w.recording()
	c := advance(t, w.shed, creation("b", func(c *Create) { c.Start, c.Tag = source.Stop, 8 }))
	migrate := &Migrate{Source: 1, SourceChecked: source.Extent(), Checked: c.Recordings.Get(2).Extent()}
	c = advance(t, c, Mutation{Recording: 2, Migrate: migrate})
	before := c.Recordings.Get(2)
	c = advance(t, c, Mutation{Recording: 2, Detach: &Detach{To: before.CursorAt(source.Stop), Delete: true}})
	for r := range c.Recordings.All() {
		if len(r.Spans) > exactSpans+1 {
			t.Errorf("recording %d has %d spans", r.ID, len(r.Spans))
		}
	}
	attach := Attach{To: 0}
	for _, span := range source.Spans {
		attach.Carried = append(attach.Carried, Carried{span.ID, span.First})
	}
	spans, err := c.Recordings.Get(2).Unfolded(attach)
	same := func(a, b Span) bool { return isSameSpan(a, b) && a.First == b.First }
	if err != nil || !slices.EqualFunc(spans, before.Spans, same) {
		t.Errorf("the spans come back as %v, %v", spans, err)
	}
}

func TestACopyKeepsTheSourceSpanBeforeItsStart(t *testing.T) {
	r := &Recording{DeletedBelow: 20, Replication: &Replication{Spans: []SourceSpan{{1, 0}, {2, 10}, {3, 20}}}}
	r.dropDeletedSourceSpans()
	if got := r.Replication; len(got.Spans) != 2 || got.SourceCursor(20).Span != 2 {
		t.Errorf("it keeps %v", got.Spans)
	}
}
