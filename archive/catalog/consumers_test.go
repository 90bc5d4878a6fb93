package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// consuming is a catalog in which a story about the consumer "k" of the channel "a" unfolds.
type consuming struct {
	*testing.T
	c *Catalog
}

func newConsuming(t *testing.T) *consuming {
	epoch := Mutation{OpenEpoch: &OpenEpoch{Leader: "n1.x", Voters: []MemberID{"n1.x"}}}
	return &consuming{t, advance(t, &Catalog{}, epoch, Mutation{RaiseFormat: Format2}, creation("a", nil))}
}

func (s *consuming) try(m Mutation) (err error) {
	m.Epoch = s.c.Epoch.Number
	s.c, _, err = s.c.Apply(s.c.Index+1, m)
	return err
}

func (s *consuming) do(m Mutation) {
	s.Helper()
	s.c = advance(s, s.c, m)
}

func (s *consuming) k() *Consumer { return s.c.Consumers.On("a", 0, "k") }

func (s *consuming) span(id RecordingID) batch.SpanID { return s.c.Recordings.Get(id).LastSpan().ID }

func (s *consuming) stop(id RecordingID, at batch.Position) {
	s.Helper()
	s.do(Mutation{Recording: id, Stop: &Stop{Span: s.span(id), At: at}})
}

func (s *consuming) roll(id RecordingID, at batch.Position) {
	s.Helper()
	s.do(Mutation{Recording: id, Roll: &Roll{Span: s.span(id), At: at}})
}

func opening(id RecordingID, name string) Mutation {
	return Mutation{Recording: id, Consumer: &ConsumerChange{Name: name, Open: &OpenConsumer{ByName: true}}}
}

func committing(commits ...Commit) Mutation {
	return Mutation{Consumer: &ConsumerChange{Commits: commits}}
}

func (s *consuming) commit(position batch.Position) {
	s.Helper()
	s.do(committing(Commit{s.k().Generation, Cursor{Position: position}}))
}

func (s *consuming) expectAt(chain RecordingID, position batch.Position) {
	s.Helper()
	if k := s.k(); k == nil || k.Chain != chain || k.Cursor.Position != position {
		s.Fatalf("the consumer is %+v, want position %d of chain %d", k, position, chain)
	}
}

func (s *consuming) expectRefusal(err error, code fault.Code, at batch.Position) {
	s.Helper()
	refusal, is := errors.AsType[*fault.Error](err)
	if !is || refusal.Code != code || refusal.Position != nil && *refusal.Position != at {
		s.Fatalf("got %#v, want %s at %d", err, code, at)
	}
}

func TestOneEntryMovesOnlyTheCursorsThatMayMove(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	fenced := s.k().Generation
	s.do(opening(1, "k"))
	s.do(opening(1, "other"))
	other := s.c.Consumers.On("a", 0, "other").Generation
	before := s.c
	s.do(committing(
		Commit{s.k().Generation, Cursor{Position: 7}}, Commit{s.k().Generation, Cursor{Position: 5}},
		Commit{fenced, Cursor{Position: 90}}, Commit{0, Cursor{Position: 91}}, Commit{other, Cursor{Position: 3}},
	))
	s.expectAt(1, 7)
	if got := s.c.Consumers.Opened(other).Cursor; got != (Cursor{3, s.span(1)}) {
		t.Errorf("the other cursor is %v", got)
	}
	touched := slices.Collect(s.c.ChangedSince(before))
	if s.c.LastEvent != before.LastEvent || s.c.Outcomes.Len() != before.Outcomes.Len() || touched != nil {
		t.Errorf("commits left an event or an outcome, or changed the recordings %v", touched)
	}
	if before.Consumers.On("a", 0, "k").Cursor.Position != 0 {
		t.Error("the earlier catalog has changed")
	}
}

func TestACursorCrossesRollsAndIsOvertakenOnlyByWhatItHasNotRead(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	s.roll(1, 10)
	s.roll(2, 20)
	s.commit(10)
	s.do(Mutation{Recording: 1, Purge: true})
	s.do(opening(3, "k"))
	s.expectAt(1, 10)
	s.do(Mutation{Recording: 2, Purge: true})
	s.expectRefusal(s.try(opening(3, "k")), fault.Purged, 20)
	s.expectAt(1, 10)
	s.expectRefusal(s.try(Mutation{Recording: 3, Consumer: &ConsumerChange{Name: "k", Set: &Cursor{Position: 19}}}),
		fault.Purged, 20)
	s.do(Mutation{Recording: 3, Consumer: &ConsumerChange{Name: "k", Set: &Cursor{Position: 20}}})
	s.do(opening(3, "k"))
	s.expectAt(1, 20)
}

func TestRetentionWaitsOnlyForAConsumerThatHolds(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	s.commit(5)
	s.roll(1, 10)
	if needed := s.c.NeededFrom(s.c.Recordings.Get(1)); needed != Unbounded {
		t.Fatalf("without a hold, position %d is needed", needed)
	}
	s.do(Mutation{Consumer: &ConsumerChange{ID: s.k().ID, Hold: new(true)}})
	expire := Mutation{Recording: 1, Purge: true, Expired: true}
	s.expectRefusal(s.try(expire), fault.Unavailable, 0)
	s.commit(15)
	s.do(expire)

	s.stop(2, 20)
	s.do(Mutation{Recording: 2, Truncate: &Truncate{At: 12}})
	if needed := s.c.NeededFrom(s.c.Recordings.Get(2)); needed != 12 {
		t.Fatalf("after a cut at 12, position %d is needed", needed)
	}
	s.do(Mutation{Consumer: &ConsumerChange{ID: s.k().ID, Delete: true}})
	if needed := s.c.NeededFrom(s.c.Recordings.Get(2)); needed != Unbounded {
		t.Fatalf("without the consumer, position %d is needed", needed)
	}
}

func TestACutStopsOnlyAConsumerThatHasReadBeyondIt(t *testing.T) {
	for _, c := range []struct {
		lost bool
		want fault.Code
	}{{false, fault.Truncated}, {true, fault.Lost}} {
		s := newConsuming(t)
		s.do(opening(1, "k"))
		s.do(opening(1, "behind"))
		behind, oldSpan := s.c.Consumers.On("a", 0, "behind"), s.span(1)
		s.commit(8)
		s.stop(1, 10)
		s.do(Mutation{Recording: 1, Truncate: &Truncate{At: 5, Lost: c.lost}})
		s.do(Mutation{Recording: 1, Extend: &Extend{From: 5}})
		s.expectRefusal(s.try(opening(1, "k")), c.want, 5)

		// Its process may have read the old messages, so only the new span vouches for a commit.
		for _, span := range []batch.SpanID{0, oldSpan} {
			_, err := s.c.CheckCommit(behind, Cursor{7, span})
			s.expectRefusal(err, c.want, 5)
		}
		for _, cursor := range []Cursor{{5, oldSpan}, {7, s.span(1)}} {
			if _, err := s.c.CheckCommit(behind, cursor); err != nil {
				t.Errorf("%v: %v", cursor, err)
			}
		}
	}
}

func TestAConsumerReadsAChannelsRecordingsInTurn(t *testing.T) {
	s := newConsuming(t)
	s.do(opening(1, "k"))
	for id := range RecordingID(3) {
		s.stop(id+1, 10)
		s.do(creation("a", nil))
	}
	s.do(opening(4, "k"))
	s.expectAt(1, 0)
	byID := opening(4, "k")
	byID.Consumer.Open.ByName = false
	s.expectRefusal(s.try(byID), fault.Conflict, 0)
	s.commit(10)
	s.do(opening(4, "k"))
	s.expectAt(2, 0)
	s.commit(10)
	s.do(Mutation{Recording: 3, Purge: true})
	s.expectRefusal(s.try(opening(4, "k")), fault.Purged, 0)
	s.expectRefusal(s.c.CheckConsumerGoesOn(s.k()), fault.Purged, 0)
}

func TestAConsumerHoldsTheRecordingsThatItHasYetToReach(t *testing.T) {
	s := newConsuming(t)
	s.stop(1, 10)
	s.do(creation("a", nil))
	s.do(opening(2, "k"))
	s.do(Mutation{Consumer: &ConsumerChange{ID: s.k().ID, Hold: new(true)}})
	s.commit(5)
	s.stop(2, 10)
	s.do(creation("a", nil))
	s.do(creation("b", nil))
	for id, want := range map[RecordingID]batch.Position{1: Unbounded, 2: 5, 3: 0, 4: Unbounded} {
		if needed := s.c.NeededFrom(s.c.Recordings.Get(id)); needed != want {
			t.Errorf("recording %d is needed from %d, want %d", id, needed, want)
		}
	}
}

func TestAPurgeKeepsTheConsumersThatHaveMissedSomething(t *testing.T) {
	for _, c := range []struct {
		read      batch.Position
		goesOn    bool
		wantChain RecordingID // 0 if it is deleted
	}{{9, false, 1}, {9, true, 1}, {10, false, 0}, {10, true, 2}} {
		s := newConsuming(t)
		s.do(opening(1, "k"))
		generation := s.k().Generation
		s.commit(c.read)
		s.stop(1, 10)
		if c.goesOn {
			s.do(creation("a", nil))
		}
		s.do(Mutation{Recording: 1, Purge: true})
		s.do(committing(Commit{generation, Cursor{Position: 10}}))
		if !c.goesOn {
			s.do(creation("a", nil))
		}
		switch c.wantChain {
		case 0:
			if s.k() != nil {
				t.Errorf("%+v: %+v is left", c, s.k())
			}
		case 1:
			s.expectRefusal(s.try(opening(2, "k")), fault.Purged, 0)
		default:
			s.expectAt(c.wantChain, 0)
		}
	}
}

func TestConsumersFollowARename(t *testing.T) {
	s := newConsuming(t)
	s.do(creation("b", nil))
	s.do(opening(1, "k"))
	s.do(opening(2, "k"))
	s.stop(2, 0)
	s.expectRefusal(s.try(Mutation{Recording: 2, Rename: "a"}), fault.Conflict, 0)
	generation := s.k().Generation
	s.do(Mutation{Recording: 1, Rename: "c"})
	if moved := s.c.Consumers.On("c", 0, "k"); s.k() != nil || moved == nil || moved.Generation != generation {
		t.Fatalf("the old name has %+v, and the new one %+v", s.k(), moved)
	}
}

func TestEachCallerHasItsOwnRoomForConsumers(t *testing.T) {
	s := newConsuming(t)
	by := func(caller, name string) Mutation {
		m := opening(1, name)
		m.Caller = caller
		return m
	}
	for _, name := range []string{"", strings.Repeat("n", maxConsumerName+1), "a\nb", "\xff"} {
		s.expectRefusal(s.try(by("fx", name)), fault.Invalid, 0)
	}
	s.do(by("fx", strings.Repeat("n", maxConsumerName)))
	for i := range MaxConsumers - 1 {
		s.do(by("fx", fmt.Sprint(i)))
	}
	restored, err := ReadSnapshot(bytes.NewReader(s.c.Encode()), nil)
	if err != nil || !bytes.Equal(restored.Encode(), s.c.Encode()) {
		t.Fatalf("a snapshot does not give the same catalog: %v", err)
	}
	s.c = restored
	s.expectRefusal(s.try(by("fx", "k")), fault.Limit, 0)
	s.do(by("fx", "0"))
	s.do(by("rates", "k"))
	s.do(Mutation{Consumer: &ConsumerChange{ID: s.c.Consumers.On("a", 0, "0").ID, Delete: true}})
	s.do(by("fx", "another"))
}

func TestFormat1HasNoConsumers(t *testing.T) {
	if _, err := opening(1, "k").Within(Format1); !errors.Is(err, fault.Conflict) {
		t.Fatal(err)
	}
}
