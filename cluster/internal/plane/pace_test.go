package plane

import (
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

func paceOf(share float64) *pace {
	return &pace{bytesPerSecond: share, reserve: rate.NewLimiter(rate.Limit(share), reserveBytes)}
}

func TestOnlyAProducerOverItsShareWaitsAndNeverLong(t *testing.T) {
	const share = 1 << 20
	for _, row := range []struct {
		sentence string
		size     int
		every    time.Duration
		want     time.Duration // the last wait
	}{
		{"a light producer never waits", 1 << 10, 2 * time.Millisecond, 0},
		{"a busy one gets its share", share / 8, 0, time.Second / 8},
		{"the time between its batches counts", share / 8, time.Second / 16, time.Second / 16},
		{"a huge message waits no longer than the bound, and leaves no debt", 64 * share, 0, longestHold},
	} {
		current, now := paceOf(share), time.Unix(1, 0)
		var allowance Allowance
		var hold, longest time.Duration
		for range 100 {
			hold = max(allowance.charge(current, row.size, now), 0)
			longest = max(longest, hold)
			now = now.Add(hold + row.every)
		}
		if hold != row.want || longest > 2*row.want || current.producers.Load() != 1 {
			t.Errorf("%s: the last wait is %v, and the longest %v", row.sentence, hold, longest)
		}
	}
}

func TestAnOccasionalUploadDoesNotWaitButAFloodOfThemDoes(t *testing.T) {
	const share = 128 << 10
	current, now := paceOf(share), time.Unix(1, 0)
	upload := func() time.Duration { return new(Allowance).charge(current, 200<<10, now) }
	var busy Allowance
	for second := range 30 {
		for until := now.Add(time.Second); now.Before(until); {
			now = now.Add(busy.charge(current, share/4, now))
		}
		if second%3 == 2 && upload() > 0 {
			t.Errorf("beside a busy producer, the upload at %d s has to wait", second)
		}
	}
	free := 0
	for range 100 {
		if upload() <= 0 {
			free++
		}
	}
	if free > 2 {
		t.Errorf("%d uploads at one moment go without a wait", free)
	}
}

func TestAPaceDividesAGroupUntilItLapses(t *testing.T) {
	r := newRig(t, self)
	group := []batch.Batch{make([]byte, portionBytes), make([]byte, portionBytes)}
	spanEnded := make(chan struct{})
	close(spanEnded)
	turn := func() int { return r.awaitTurn(t.Context(), spanEnded, &Allowance{}, group) }

	if allocations := testing.AllocsPerRun(10, func() { turn() }); turn() != 2 || allocations > 1 {
		t.Errorf("without a pace, %d batches go at once with %v allocations", turn(), allocations)
	}
	r.SetPace(1)
	r.pace.Load().reserve.AllowN(time.Now(), reserveBytes)
	if count, use := turn(), r.PaceUse(); count != 1 || use != (PaceUse{Producers: 1, Busiest: portionBytes, Held: true}) {
		t.Errorf("under a pace, %d batches go at once, and its use is %+v", count, use)
	}
	r.pace.Load().until = time.Now().Add(-time.Second)
	if count := turn(); count != 2 || r.pace.Load() != nil {
		t.Errorf("after a pace has lapsed, %d batches go at once", count)
	}
}

func TestALookoutTellsAnArrivalFromAMemberThatIsTooSlow(t *testing.T) {
	r := newRig(t, self)
	producer := r.connect(wire.PublishOpen{Producer: anonymous})
	connect := func() {
		_, err := r.addLink(&link{plane: r.Plane, member: third}, r.Reconciled().Epoch.Number)
		must(t, err)
	}
	var lookout Lookout
	expect := func(when string, want Sighting) {
		t.Helper()
		if got := lookout.Look(r.Plane)[third]; got != want {
			t.Errorf("%s: %+v", when, got)
		}
	}

	connect()
	expect("at first sight, with nothing missing", Sighting{})
	must(t, producer.send(0))
	r.hearHeld(1, 1)
	expect("a moment behind", Sighting{})
	expect("still without that message", Sighting{Trailing: true})
	connect()
	expect("on a new stream", Sighting{Trailing: true, Arriving: true})
	r.hearHeld(2, 1)
	expect("once it has caught up", Sighting{})
	must(t, producer.send(1))
	r.hearHeld(1, 2)
	connect()
	expect("on a new stream, without what has come since the last look", Sighting{Arriving: true})
}
