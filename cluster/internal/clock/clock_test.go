package clock

import (
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const month = 31 * 24 * time.Hour

// member is a clock whose own wall clock, and whose peers', a test can set off.
type member struct {
	*Clock
	skew time.Duration
}

func newMember(skew time.Duration) *member {
	m := &member{skew: skew}
	m.Clock = New(func(now time.Time) time.Time { return now.Add(m.skew) })
	return m
}

// hears replaces what the member has heard from the two other voters.
func (m *member) hears(skews ...time.Duration) {
	others := []catalog.MemberID{"n2", "n3"}
	clear(m.samples)
	for i, skew := range skews {
		now := time.Now()
		m.Hear(others[i], api.ClockReading{Wall: batch.Time(now.Add(skew).UnixNano())}, now, now)
	}
	m.Update(others)
}

func wantOffBy(t *testing.T, what string, got batch.Time, want time.Duration) {
	t.Helper()
	if off := time.Until(got.Std()); (off - want).Abs() > time.Minute {
		t.Errorf("%s is off by %v, want %v", what, off, want)
	}
}

func TestOneWrongClockIsOutvoted(t *testing.T) {
	for _, wrong := range []time.Duration{month, -month} {
		own, peer := newMember(wrong), newMember(0)
		own.hears(0, 0)
		peer.hears(wrong, 0)
		for _, m := range []*member{own, peer} {
			wantOffBy(t, "the time", m.Now(), 0)
			m.hears(wrong - m.skew) // the third voter is gone, and the two disagree
			wantOffBy(t, "the time without a majority", m.Now(), 0)
			wantOffBy(t, "the time for ages", m.ForAges(), 0)
		}
		if (own.Skew()-wrong).Abs() > time.Minute || peer.Skew().Abs() > Tolerance {
			t.Errorf("the skews are %v and %v", own.Skew(), peer.Skew())
		}
	}
}

func TestAJumpBetweenUpdatesChangesNothing(t *testing.T) {
	m := newMember(0)
	m.hears(0, 0)
	m.skew = month
	wantOffBy(t, "the time", m.Now(), 0)
}

func TestTwoClocksThatDisagreeGiveNoTimeUnlessOneRemembersAMajority(t *testing.T) {
	m := newMember(month)
	m.hears(0)
	if m.Known() {
		t.Fatal("there is an agreed time")
	}
	now := time.Now()
	right := batch.Time(now.UnixNano())
	m.Hear("n2", api.ClockReading{Wall: right, Agreed: right}, now, now)
	m.Update([]catalog.MemberID{"n2", "n3"})
	wantOffBy(t, "the time", m.Now(), 0)
}

func TestAMajorityMaySetTheTime(t *testing.T) {
	m := newMember(0)
	m.hears(0, 0)
	m.hears(month, month)
	wantOffBy(t, "the time", m.Now(), month)
}

func TestASingleNodeNeverAgesFasterThanItsMonotonicClock(t *testing.T) {
	m := newMember(0)
	for _, step := range []struct{ skew, forAges time.Duration }{{0, 0}, {month, 0}, {-month, -month}, {0, -month}} {
		m.skew = step.skew
		m.Update(nil)
		wantOffBy(t, "the time", m.Now(), step.skew)
		wantOffBy(t, "the time for ages", m.ForAges(), step.forAges)
	}
}
