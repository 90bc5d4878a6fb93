package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// timeHelp is for the help of every command that takes a moment.
const timeHelp = `A TIME is RFC 3339 (2026-03-02T09:30:00+01:00), a date with or without a time (2026-03-02,
"2026-03-02 09:30"), or a duration ago (90s, 1h30m, 7d). One that names no zone is in UTC. A date
alone is the midnight that begins it.`

// span is a flag value for a duration that may begin with years, months, weeks or days.
type span time.Duration

// longUnits are in days. A month and a year are the longest there are, so that a limit keeps all it was meant to.
var longUnits = map[string]float64{"y": 366, "mo": 31, "w": 7, "d": 1}

var (
	leadingLongUnit = regexp.MustCompile(`^([0-9.]+)(y|mo|w|d)(.*)$`)
	loneM           = regexp.MustCompile(`^([0-9.]+)m$`)
	// doubtfulM is an "m" that is a capital, or follows a long unit, unless hours or seconds make it minutes.
	doubtfulM   = regexp.MustCompile(`(?:^([0-9.]+)M|(?i:y|mo|w)([0-9.]+)[mM]|[dD]([0-9.]+)M)(?:$|[0-9.]+[wWdD])`)
	trailingAgo = regexp.MustCompile(`(?i)ago\s*$`)
	errDuration = errors.New("write a duration with its unit, such as 90s, 1h30m, 7d, 6mo or 7y")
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
	written = strings.TrimSpace(written)
	if parts := doubtfulM.FindStringSubmatch(written); parts != nil {
		return errMinutesOrMonths(cmp.Or(parts[1:]...))
	}
	rest := strings.Replace(strings.ToLower(written), "min", "m", 1)
	days := 0.0
	for {
		parts := leadingLongUnit.FindStringSubmatch(rest)
		if parts == nil {
			break
		}
		count, err := strconv.ParseFloat(parts[1], 64)
		if err != nil {
			return errDuration
		}
		days = days + count*longUnits[parts[2]]
		rest = cmp.Or(parts[3], "0")
	}
	short, err := time.ParseDuration(rest)
	if err != nil || short < 0 || days*float64(day)+float64(short) >= math.MaxInt64 {
		return errDuration
	}
	*s = span(time.Duration(math.Round(days*24*3600))*time.Second + short)
	return nil
}

type ambiguousUnit struct{ error }

func errMinutesOrMonths(count string) error {
	return ambiguousUnit{fmt.Errorf("that may be minutes or months; write %smin or %[1]smo", count)}
}

// ageLimit is a span that deletes data, so it also refuses an "m" after a likely number of months.
type ageLimit struct{ *span }

func (a ageLimit) Set(written string) error {
	const mostMonths = 24
	if parts := loneM.FindStringSubmatch(strings.TrimSpace(written)); parts != nil {
		count, _ := strconv.ParseFloat(parts[1], 64)
		wholeYears := math.Mod(count, 12) == 0 && count != 60
		if count > 0 && (count <= mostMonths || wholeYears) {
			return errMinutesOrMonths(parts[1])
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
	if _, ambiguous := errors.AsType[ambiguousUnit](err); ambiguous {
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
