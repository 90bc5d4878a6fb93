package rules

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestNextDaily(t *testing.T) {
	for _, row := range []struct{ what, at, zone, after, want string }{
		{"later today", "17:00", "America/New_York", "2026-01-05T12:00:00Z", "2026-01-05T22:00:00Z"},
		{"just done", "17:00", "America/New_York", "2026-01-05T22:00:00Z", "2026-01-06T22:00:00Z"},
		{"a short day", "17:00", "America/New_York", "2026-03-07T22:00:00Z", "2026-03-08T21:00:00Z"},
		{"a long day", "17:00", "America/New_York", "2026-10-31T21:00:00Z", "2026-11-01T22:00:00Z"},
		{"skipped", "02:30", "America/New_York", "2026-03-07T07:30:00Z", "2026-03-08T07:00:00Z"},
		{"after the skip", "02:30", "America/New_York", "2026-03-08T07:00:00Z", "2026-03-09T06:30:00Z"},
		{"repeated", "01:30", "America/New_York", "2026-10-31T05:30:00Z", "2026-11-01T05:30:00Z"},
		{"not the repeat", "01:30", "America/New_York", "2026-11-01T05:30:00Z", "2026-11-02T06:30:00Z"},
		{"repeated east of UTC", "02:30", "Europe/Berlin", "2026-10-24T12:00:00Z", "2026-10-25T00:30:00Z"},
		{"no midnight", "0:00", "America/Sao_Paulo", "2018-11-03T03:00:00Z", "2018-11-04T03:00:00Z"},
		{"no such date", "17:00", "Pacific/Apia", "2011-12-30T03:00:00Z", "2011-12-30T10:00:00Z"},
		{"seconds", "23:59:30", "UTC", "2040-12-31T23:59:31Z", "2041-01-01T23:59:30Z"},
	} {
		at, err := ParseTimeOfDay(row.at)
		zone, _ := time.LoadLocation(row.zone)
		after, _ := time.Parse(time.RFC3339, row.after)
		if got := NextDaily(at, zone, after).Format(time.RFC3339); err != nil || got != row.want {
			t.Errorf("%s: got %s (%v), want %s", row.what, got, err, row.want)
		}
	}
}

func TestEveryDateHasOneDailyRoll(t *testing.T) {
	for _, name := range []string{"America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago"} {
		zone, _ := time.LoadLocation(name)
		for at := TimeOfDay(0); at < TimeOfDay(24*time.Hour); at += TimeOfDay(45 * time.Minute) {
			moment := time.Date(2039, 12, 31, 23, 59, 59, 0, zone)
			for day := 1; day <= 366; day++ {
				if moment = NextDaily(at, zone, moment); moment.In(zone).YearDay() != day {
					t.Fatalf("roll %d at %s in %s is at %s", day, at, name, moment.In(zone))
				}
			}
		}
	}
}

func TestIsDailyDue(t *testing.T) {
	now := time.Unix(1e9, 0)
	for ahead, want := range map[time.Duration]bool{
		-time.Hour: true, 0: true, time.Nanosecond: false, 25 * time.Hour: false, 400 * 24 * time.Hour: true,
	} {
		if got := IsDailyDue(now.Add(ahead), now); got != want {
			t.Errorf("%v ahead: got %t", ahead, got)
		}
	}
}

func FuzzParseTimeOfDay(f *testing.F) {
	for _, seed := range []string{"17:00", "7:05", "23:59:59", "24:00", "5pm", "17:00:00.5", "", "-1:00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := ParseTimeOfDay(text)
		if err != nil {
			return
		}
		again, err := ParseTimeOfDay(at.String())
		if err != nil || again != at || at < 0 || at >= TimeOfDay(24*time.Hour) {
			t.Fatalf("%q is %d, which reads back as %d: %v", text, at, again, err)
		}
	})
}
