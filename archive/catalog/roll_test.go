package catalog

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// rolling is a roll of a chain's newest day.
func rolling(c *Catalog, chain RecordingID, roll Roll) Mutation {
	newest := c.NewestOfChain(chain)
	roll.Span = newest.LastSpan().ID
	return Mutation{Recording: newest.ID, Roll: &roll}
}

// threeDays is a chain of 1 (0..100), 2 (100..200) and 3, which is active. Its messages are stamped with their positions.
func threeDays(t *testing.T, onFirstDay ...Mutation) *Catalog {
	epoch := Mutation{OpenEpoch: &OpenEpoch{Leader: "n1.x", Voters: []MemberID{"n1.x"}}}
	c := advance(t, &Catalog{}, epoch, Mutation{RaiseFormat: Format2}, creation("orders", nil))
	c = advance(t, c, onFirstDay...)
	c = advance(t, c, rolling(c, 1, Roll{At: 100, Newest: 99, Bytes: 1000}))
	return advance(t, c, rolling(c, 1, Roll{At: 200, Newest: 199, Bytes: 500}))
}

func refusalIn(c *Catalog, m Mutation) error {
	m.Epoch = c.Epoch.Number
	_, _, err := c.Apply(c.Index+1, m)
	return err
}

func TestRollCarriesTheChannelOver(t *testing.T) {
	c := threeDays(t,
		Mutation{Recording: 1, Retain: &Retention{MaxBytes: 9}},
		Mutation{Recording: 1, Hold: &Hold{Name: "audit", Position: 150}, Authority: AsAdmin},
		Mutation{Recording: 1, Lease: &Lease{Name: "copy", Position: 120, Lapses: 5}},
		Mutation{Recording: 1, Claim: "kept"}, Mutation{Recording: 1, Claim: "gone"},
		Mutation{Recording: 1, ReleaseName: "gone"},
		Mutation{Recording: 1, Daily: &Daily{At: "17:00", Zone: "UTC", Due: 7}})
	first, newest := c.Recordings.Get(1), c.Recordings.Get(3)
	carried := newest.Retention.MaxBytes == 9 && newest.Holds["audit"] == 150 && len(newest.AdminHolds) == 1 &&
		len(newest.Claims) == 1 && newest.HasReleased("gone") && newest.Daily.Due == 7 && newest.Tag == first.Tag
	if !carried || newest.Start != 200 || newest.BytesBefore != 1500 || newest.HasLostItsFront() {
		t.Errorf("the newest day is %+v", newest)
	}
	if first.Holds != nil || first.Claims != nil || first.Has(HasRetention) || first.Has(HasSchedule) {
		t.Errorf("the first day still pays for the channel: %+v", first)
	}
	if needed := c.NeededFrom(first); needed != 120 {
		t.Errorf("the first day is needed from %d", needed)
	}
	if before := c.Recordings.Get(2).CursorAt(200); newest.CursorAt(200) != before || before.Span == 0 {
		t.Errorf("the cursor at the roll is %v before it, and %v after", before, newest.CursorAt(200))
	}
	read, err := ReadSnapshot(bytes.NewReader(c.Encode()), nil)
	if err != nil || read.NewestOfChain(1).ID != 3 {
		t.Errorf("a snapshot loses the chain: %v", err)
	}

	c = advance(t, c, Mutation{Recording: 2, Rename: "fx"}, Mutation{Recording: 1, Hold: &Hold{Name: "early", Position: 5}})
	if days := slices.Collect(c.Recordings.OfChannel("fx")); len(days) != 3 || days[2].Holds["early"] != 5 {
		t.Errorf("a rename and a hold through ended days have left %+v", days)
	}
}

func TestChainNeverGetsAHole(t *testing.T) {
	c := threeDays(t)
	stopped := advance(t, c, Mutation{Recording: 3, Stop: &Stop{Span: c.Recordings.Get(3).LastSpan().ID, At: 300}})
	held := advance(t, c, Mutation{Recording: 3, Hold: &Hold{Name: "h", Position: 99}})
	leased := advance(t, c, Mutation{Recording: 3, Lease: &Lease{Name: "l", Position: 99, Lapses: 5}})
	front := func(id RecordingID, to batch.Position) Mutation {
		return Mutation{Recording: id, Detach: &Detach{To: c.Recordings.Get(id).CursorAt(to), Delete: true}}
	}
	attach := &Attach{To: 150, Checked: c.Recordings.Get(3).Extent()}
	for what, row := range map[string]struct {
		in   *Catalog
		m    Mutation
		want fault.Code
	}{
		"extend an ended day":    {stopped, Mutation{Recording: 2, Extend: &Extend{From: 200}}, fault.Conflict},
		"truncate an ended day":  {c, Mutation{Recording: 2, Truncate: &Truncate{At: 150}}, fault.Conflict},
		"roll an ended day":      {c, Mutation{Recording: 2, Roll: &Roll{At: 200}}, fault.Conflict},
		"roll a stopped day":     {stopped, rolling(stopped, 1, Roll{At: 300}), fault.Stopped},
		"roll an earlier span":   {c, Mutation{Recording: 3, Roll: &Roll{Span: 1, At: 300}}, fault.Unavailable},
		"purge the middle":       {c, Mutation{Recording: 2, Purge: true}, fault.Conflict},
		"purge the end":          {stopped, Mutation{Recording: 3, Purge: true}, fault.Conflict},
		"purge a later front":    {c, front(2, 150), fault.Conflict},
		"attach the day before":  {c, Mutation{Recording: 3, Attach: attach}, fault.Conflict},
		"migrate a day":          {c, Mutation{Recording: 3, Migrate: &Migrate{Source: 2}}, fault.Conflict},
		"purge a held day":       {held, Mutation{Recording: 1, Purge: true}, fault.Conflict},
		"purge a held front":     {held, front(1, 100), fault.Conflict},
		"expire a day on lease":  {leased, Mutation{Recording: 1, Purge: true, Expired: true}, fault.Unavailable},
		"roll in cluster format": {fixture(t), Mutation{Recording: 1, Roll: &Roll{Span: 9, At: 60}}, fault.Conflict},
	} {
		if err := refusalIn(row.in, row.m); !errors.Is(err, row.want) {
			t.Errorf("%s: got %v, want %s", what, err, row.want)
		}
	}
}

func TestProducerOutlivesItsDays(t *testing.T) {
	c := threeDays(t)
	acked := c.Recordings.Get(1).CursorAt(50)
	c = advance(t, c, Mutation{Recording: 3, Hold: &Hold{Name: "h", Position: 200}},
		Mutation{Recording: 1, Purge: true, Expired: true}, Mutation{Recording: 2, Purge: true})
	for id, tag := range map[RecordingID]batch.Tag{1: 0, 2: 7, 3: 0} {
		if newest, err := c.CarriedOn(id, tag); err != nil || newest.ID != 3 {
			t.Errorf("day %d goes on in %+v: %v", id, newest, err)
		}
	}
	if _, err := c.CarriedOn(2, 8); !errors.Is(err, fault.NotFound) {
		t.Errorf("with another tag: %v", err)
	}
	newest := c.Recordings.Get(3)
	if err := c.CheckChainAcknowledged(newest, acked); err != nil || !newest.HasLostItsFront() {
		t.Errorf("an acknowledgement in a purged day gets %v, and the front is lost: %t", err, newest.HasLostItsFront())
	}

	c = threeDays(t,
		Mutation{Recording: 1, Stop: &Stop{Span: acked.Span, At: 60}},
		Mutation{Recording: 1, Truncate: &Truncate{At: 40}}, Mutation{Recording: 1, Extend: &Extend{From: 40}})
	for _, purged := range []RecordingID{1, 2} {
		c = advance(t, c, Mutation{Recording: purged, Purge: true})
		if err := c.CheckChainAcknowledged(c.Recordings.Get(3), acked); !errors.Is(err, fault.Truncated) {
			t.Errorf("with day %d purged, a truncated acknowledgement gets %v", purged, err)
		}
	}
}

func TestLookupsAgreeWithAWalk(t *testing.T) {
	random := rand.New(rand.NewPCG(17, 1))
	c := advance(t, threeDays(t), creation("other", nil))
	end := batch.Position(200)
	for range 200 {
		if random.IntN(2) == 0 {
			c = advance(t, c, rolling(c, 4, Roll{}))
			continue
		}
		end += batch.Position(random.IntN(3)) // some days are empty
		c = advance(t, c, rolling(c, 1, Roll{At: end, Newest: batch.Time(end - 1)}))
	}
	days := slices.Collect(c.Days(c.Recordings.Get(1)))
	for position := range end + 2 {
		holds := func(day *Recording) bool { return position < day.Stop || !day.Rolled() }
		want := days[slices.IndexFunc(days, holds)].ID
		from := days[random.IntN(len(days))]
		got := []RecordingID{
			c.DayAt(from, position).ID, c.DayBefore(from, position+1).ID, c.DayAtTime(from, batch.Time(position)).ID,
		}
		if !slices.Equal(got, []RecordingID{want, want, want}) {
			t.Fatalf("position %d is in day %d, and the lookups say %v", position, want, got)
		}
	}
}

func TestScheduledRollMovesOnlyItsOwnSchedule(t *testing.T) {
	c := threeDays(t, Mutation{Recording: 1, Daily: &Daily{At: "17:00", Zone: "UTC", Due: 10}})
	c = advance(t, c, Mutation{Recording: 3, Daily: &Daily{At: "17:00", Zone: "UTC", Due: 99}}) // set again
	c = advance(t, c, rolling(c, 1, Roll{At: 200, Due: 10, NextDue: 20}))
	c = advance(t, c, rolling(c, 1, Roll{At: 200, Due: 11, NextDue: 30}))
	if due := c.NewestOfChain(1).Daily.Due; due != 20 {
		t.Errorf("the next roll is due at %d", due)
	}
}

func TestUnrolledDayHasEveryNumberBack(t *testing.T) {
	c := threeDays(t, Mutation{Recording: 1, Claim: "idle"}, Mutation{Recording: 1, Claim: "late"},
		Mutation{Recording: 1, Retain: &Retention{MaxBytes: 9}})
	claims := c.Recordings.Get(3).Claims
	idle, late := claims["idle"].Producer, claims["late"].Producer
	var table producers.Table
	// Day 4 is the one to restore. "idle" writes before it and after it, and "late" only after it.
	for i, writer := range []batch.ProducerID{idle, 0, late, idle, late} {
		first := batch.Position(200 + 10*i)
		next, _ := table.Next(writer)
		table.Add(batch.Header{Producer: writer, Sequence: next, First: first}, first+10)
		c = advance(t, c, rolling(c, 1, Roll{At: first + 10, Producers: table.Append(nil)}))
	}
	day := c.Recordings.Get(4)
	unrolled, state, err := c.Unrolled(day, day.Producers)
	restored, _ := producers.Decode(state)
	nextOfIdle, _ := restored.Next(idle)
	nextOfLate, _ := restored.Next(late)
	if err != nil || nextOfIdle != 10 || nextOfLate != 0 {
		t.Fatalf("the names go on from %d and %d: %v", nextOfIdle, nextOfLate, err)
	}
	if day.Claims != nil || unrolled.Rolled() || len(unrolled.Claims) != 2 || unrolled.Retention.MaxBytes != 9 {
		t.Errorf("%+v has become %+v", day, unrolled)
	}
}

func TestLostEndOfADayBreaksItsChain(t *testing.T) {
	c := threeDays(t)
	acked := c.Recordings.Get(2).CursorAt(180)
	c = advance(t, c, Mutation{Recording: 2, Truncate: &Truncate{At: 150, Lost: true}})
	newest := c.NewestOfChain(1)
	if newest.ID != 3 || c.OldestDay(newest).ID != 3 || !newest.HasLostItsFront() {
		t.Errorf("the channel has become %+v", newest)
	}
	if err := c.CheckChainAcknowledged(newest, acked); !errors.Is(err, fault.Lost) {
		t.Errorf("a lost acknowledgement gets %v", err)
	}
	if day, err := c.CarriedOn(1, 0); err != nil || day.ID != 3 {
		t.Errorf("the chain's id leads to %+v: %v", day, err)
	}
	if last := c.NewestDay(c.Recordings.Get(1)); last.ID != 2 || last.Stop != 150 {
		t.Errorf("the earlier days end in %+v", last)
	}
}
