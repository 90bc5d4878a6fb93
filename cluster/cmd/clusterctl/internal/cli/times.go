package cli

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

const day = 24 * time.Hour

// timeHelp is for the help of every command that takes a moment.
const timeHelp = `A TIME is RFC 3339 (2026-03-02T09:30:00+01:00), a date with or without a time (2026-03-02,
"2026-03-02 09:30"), or a duration ago (90s, 1h30m, 7d). One that names no zone is in UTC. A date
alone is the midnight that begins it.`

// span is a flag value for a duration that may begin with years, months, weeks or days.
type span time.Duration

var (
	loneM       = regexp.MustCompile(`^([0-9.]+)m$`)
	trailingAgo = regexp.MustCompile(`(?i)ago\s*$`)
)

func (*span) Type() string { return "DURATION" }

func (s *span) String() string {
	d := time.Duration(*s)
	switch {
	case d > 0 && d%(366*day) == 0:
		return commas(d/(366*day)) + "y"
	case d > 0 && d%day == 0:
		return commas(d/day) + "d"
	}
	return d.String()
}

func (s *span) Set(written string) error {
	d, err := settings.ParseDuration(written)
	if err == nil {
		*s = span(d)
	}
	return err
}

// ageLimit is a span that deletes data, so it also refuses an "m" after a likely number of months.
type ageLimit struct{ *span }

func (a ageLimit) Set(written string) error {
	const mostMonths = 24
	if parts := loneM.FindStringSubmatch(strings.TrimSpace(written)); parts != nil {
		count, _ := strconv.ParseFloat(parts[1], 64)
		wholeYears := math.Mod(count, 12) == 0 && count != 60
		if count > 0 && (count <= mostMonths || wholeYears) {
			return settings.AmbiguousUnit{Count: parts[1]}
		}
	}
	return a.span.Set(written)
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
	var ago span
	err := ago.Set(trailingAgo.ReplaceAllString(written, ""))
	if _, ambiguous := errors.AsType[settings.AmbiguousUnit](err); ambiguous {
		return err
	} else if err == nil {
		*m = moment(time.Now().Add(-time.Duration(ago)))
		return nil
	}
	written = strings.ToUpper(strings.TrimSpace(written))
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
