package catalog

import (
	"errors"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

func TestACursorBeyondALossThatAMemberFoundIsToldOfThatLoss(t *testing.T) {
	for name, spans := range map[string][]Span{
		"its span was cut short": {{ID: 3}, {ID: 5, First: 40}, {ID: 9, First: 66}},
		"its span was replaced":  {{ID: 3}, {ID: 9, First: 66}},
	} {
		r := &Recording{ID: 1, Spans: spans, Losses: []Loss{{Span: 5, Position: 66, End: 123, Member: "n2.1"}}}
		err := r.CheckCursor(Cursor{Position: 75, Span: 5})
		if !errors.Is(err, fault.Lost) || !strings.Contains(err.Error(), "from position 66 on were given up as lost") {
			t.Errorf("%s: %v", name, err)
		}
		if err := r.CheckCursor(r.CursorAt(75)); err != nil {
			t.Errorf("%s: a cursor of the present history gives %v", name, err)
		}
	}
}

// Each story takes positions 5 to 10 from a first day, which then rolls at 6. So position 8 now lies in the second.
func TestEveryLookupFindsWhatAnEarlierDayLost(t *testing.T) {
	for name, story := range map[string]struct {
		lose func(s *consuming, span batch.SpanID)
		want fault.Code
	}{
		"truncated": {want: fault.Truncated, lose: func(s *consuming, _ batch.SpanID) {
			s.stop(1, 10)
			s.do(Mutation{Recording: 1, Truncate: &Truncate{At: 5}})
			s.do(Mutation{Recording: 1, Extend: &Extend{From: 5}})
		}},
		"found by a member": {want: fault.Lost, lose: func(s *consuming, span batch.SpanID) {
			s.do(Mutation{StartSpans: []StartSpan{{Recording: 1, First: 5, After: span}}})
			s.do(Mutation{Recording: 1, NoteLoss: &Loss{Span: span, Position: 5, End: 10, Member: "n2.x"}})
		}},
		"not yet found": {want: fault.Lost, lose: func(s *consuming, span batch.SpanID) {
			s.do(Mutation{StartSpans: []StartSpan{{Recording: 1, First: 5, After: span}}})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newConsuming(t)
			s.do(opening(1, "k"))
			s.do(Mutation{Consumer: &ConsumerChange{ID: s.k().ID, Hold: new(true)}})
			s.commit(8)
			cursor := s.k().Cursor
			story.lose(s, cursor.Span)
			s.roll(1, 6)

			newest := s.c.NewestOfChain(1)
			s.expectRefusal(s.c.CheckChainCursor(newest, cursor), story.want, 5)
			s.expectRefusal(s.c.CheckChainAcknowledged(newest, cursor), story.want, 5)
			s.expectRefusal(s.c.CheckConsumer(s.k()), story.want, 5)
			first := s.c.Recordings.Get(1)
			isNoted := len(first.Cuts)+len(first.Losses) > 0
			if needed := s.c.NeededFrom(first); isNoted && needed != 5 {
				t.Errorf("retention spares the consumer's messages from %d", needed)
			}
		})
	}
}

func TestACommitWithoutASpanCannotPassACutInAnEarlierDay(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	s.commit(3)
	s.stop(1, 10)
	s.do(Mutation{Recording: 1, Truncate: &Truncate{At: 5}})
	s.do(Mutation{Recording: 1, Extend: &Extend{From: 5}})
	s.do(opening(1, "later"))
	s.roll(1, 6)
	passed := *s.k()
	passed.Cursor = s.c.Recordings.Get(1).CursorAt(6)
	s.roll(2, 7)
	for _, purged := range []bool{false, true} {
		if purged {
			s.do(Mutation{Recording: 1, Purge: true})
		}
		_, err := s.c.CheckCommit(s.k(), Cursor{Position: 8})
		s.expectRefusal(err, fault.Truncated, 5)
		if _, err := s.c.CheckCommit(s.c.Consumers.On("a", 0, "later"), Cursor{Position: 8}); err != nil {
			t.Errorf("one that was opened after the cut gets %v", err)
		}
		if _, err := s.c.CheckCommit(&passed, Cursor{Position: 8}); err != nil {
			t.Errorf("one that has saved a cursor in the new history gets %v", err)
		}
	}
}

func TestACommitWithoutASpanCannotPassALossThatAMemberFound(t *testing.T) {
	for name, rollAt := range map[string]batch.Position{"in its day": 0, "a day later": 6, "at the roll": 5} {
		t.Run(name, func(t *testing.T) {
			s := newConsuming(t)
			s.do(opening(1, "k"))
			s.commit(3)
			lost := s.span(1)
			if rollAt != 5 {
				s.do(Mutation{StartSpans: []StartSpan{{Recording: 1, First: 5, After: lost}}})
			}
			if rollAt != 0 {
				s.roll(1, rollAt)
			}
			s.do(opening(1, "later"))
			s.do(Mutation{Recording: 1, NoteLoss: &Loss{Span: lost, Position: 5, End: 10, Member: "n2.x"}})

			_, err := s.c.CheckCommit(s.k(), Cursor{Position: 8})
			s.expectRefusal(err, fault.Lost, 5)
			if _, err := s.c.CheckCommit(s.k(), Cursor{Position: 5}); err != nil {
				t.Errorf("a commit up to the loss gets %v", err)
			}
			if _, err := s.c.CheckCommit(s.c.Consumers.On("a", 0, "later"), Cursor{Position: 8}); err != nil {
				t.Errorf("one that was opened in the new history gets %v", err)
			}
			passed := *s.k()
			passed.Cursor = s.c.DayBefore(s.c.NewestOfChain(1), 6).CursorAt(6)
			if _, err := s.c.CheckCommit(&passed, Cursor{Position: 8}); err != nil {
				t.Errorf("one that has saved a cursor in the new history gets %v", err)
			}
			s.do(opening(1, "k"))
			s.commit(8)
			s.expectAt(1, 8)
		})
	}
}

func TestACommitWithoutASpanIsToldOfTheDeepestCut(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	s.stop(1, 10)
	s.do(Mutation{Recording: 1, Truncate: &Truncate{At: 7}})
	s.do(Mutation{Recording: 1, Truncate: &Truncate{At: 5}})
	s.do(Mutation{Recording: 1, Extend: &Extend{From: 5}})

	_, err := s.c.CheckCommit(s.k(), Cursor{Position: 8})
	s.expectRefusal(err, fault.Truncated, 5)
}

func TestALossIsNotHeldAgainstAConsumerThatWasOpenedAfterItsNote(t *testing.T) {
	s := newConsuming(t)
	lost := s.span(1)
	s.do(Mutation{StartSpans: []StartSpan{{Recording: 1, First: 5, After: lost}}})
	s.do(Mutation{Recording: 1, NoteLoss: &Loss{Span: lost, Position: 5, End: 10, Member: "n2.x"}})
	s.do(opening(1, "k"))
	s.roll(1, 5) // so the span that gets the lost positions is younger than the opening

	s.commit(8)
	s.expectAt(1, 8)
}
