package cli

import (
	"errors"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

// timeHelp is for the help of every command that takes a moment.
const timeHelp = `A TIME is RFC 3339 (2026-03-02T09:30:00+01:00), a date with or without a time (2026-03-02,
"2026-03-02 09:30"), or a duration ago (90s, 1h30m, 7d). One that names no zone is in UTC. A date
alone is the midnight that begins it.`

// span is a flag value for a duration that may count days.
type span time.Duration

var leadingDays = regexp.MustCompile(`^([0-9.]+)d(.*)$`)

func (*span) Type() string { return "DURATION" }

func (s *span) String() string {
	if d := time.Duration(*s); d > 0 && d%day == 0 {
		return commas(d/day) + "d"
	}
	return time.Duration(*s).String()
}

func (s *span) Set(written string) error {
	written = strings.ToLower(strings.TrimSpace(written))
	if parts := leadingDays.FindStringSubmatch(written); parts != nil {
		written = strings.Repeat(parts[1]+"h", 24) + parts[2] // the parser sums these, and checks for overflow
	}
	d, err := time.ParseDuration(written)
	if err != nil || d < 0 {
		return errors.New("write a duration with its unit, such as 90s, 1h30m or 7d")
	}
	*s = span(d)
	return nil
}

// moment is a flag value for a TIME.
type moment time.Time

func (*moment) Type() string { return "TIME" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339Nano)
}

func (m *moment) Set(written string) error {
	written = strings.ToUpper(strings.TrimSpace(written))
	var ago span
	if ago.Set(strings.TrimSuffix(written, "AGO")) == nil {
		*m = moment(time.Now().Add(-time.Duration(ago)))
		return nil
	}
	for _, layout := range []string{"T15:04:05Z07:00", "T15:04Z07:00", "T15:04:05", "T15:04", ""} {
		t, err := time.Parse(time.DateOnly+layout, strings.Replace(written, " ", "T", 1))
		if t.IsZero() {
			t = t.Add(1) // the zero time means that none was given
		}
		if err == nil {
			*m = moment(t)
			return nil
		}
	}
	return errors.New(`write a time such as 2026-03-02T09:30:00Z, "2026-03-02 09:30", 2026-03-02 or 15m`)
}
