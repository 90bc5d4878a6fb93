package rules

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// TimeOfDay is what clocks read, counted from midnight.
type TimeOfDay time.Duration

// ParseTimeOfDay reads a time such as 17:00 or 16:59:30.
func ParseTimeOfDay(text string) (TimeOfDay, error) {
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if t, err := time.Parse(layout, text); err == nil && t.Nanosecond() == 0 {
			return TimeOfDay(t.Sub(t.Truncate(24 * time.Hour))), nil
		}
	}
	return 0, fault.New(fault.Invalid, "%.32q is not a time of day; write one from 00:00 to 23:59, such as 17:00", text)
}

// String gives seconds only if there are any.
func (t TimeOfDay) String() string {
	reading := time.Time{}.Add(time.Duration(t))
	if reading.Second() == 0 {
		return reading.Format("15:04")
	}
	return reading.Format(time.TimeOnly)
}

// NextDaily returns the first daily moment after a time. Each date has one: when the zone's clocks first reach
// the time of day. So if they skip it, that is the moment of the jump, and if they repeat it, the first of the two.
func NextDaily(at TimeOfDay, zone *time.Location, after time.Time) time.Time {
	year, month, day := after.In(zone).Date()
	for ; ; day++ {
		reading := time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Add(time.Duration(at))
		if moment := firstReached(reading, zone); moment.After(after) {
			return moment
		}
	}
}

// firstReached returns when a zone's clocks first show a reading, which is given as if in UTC, or jump past it.
// time.Date leaves open which moment it picks near a change of the clocks.
func firstReached(reading time.Time, zone *time.Location) time.Time {
	const aDay = 24 * time.Hour
	offsetAt := func(t time.Time) time.Duration {
		_, seconds := t.In(zone).Zone()
		return time.Duration(seconds) * time.Second
	}
	earlier, later := offsetAt(reading.Add(-aDay)), offsetAt(reading.Add(aDay))
	for _, offset := range []time.Duration{earlier, later} {
		if moment := reading.Add(-offset); offsetAt(moment) == offset {
			return moment
		}
	}
	jump, _ := reading.Add(-earlier).In(zone).ZoneBounds()
	return jump.UTC()
}

// IsDailyDue reports whether a daily roll that was set for a time is to be made now. One that lies further ahead than
// any day is long was worked out by a clock that has since been put back. Waiting for it would miss every day between.
func IsDailyDue(due, now time.Time) bool {
	const longerThanAnyDay = 50 * time.Hour
	return !due.After(now) || due.Sub(now) > longerThanAnyDay
}
