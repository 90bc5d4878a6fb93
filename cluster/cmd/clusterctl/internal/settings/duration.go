package settings

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// longUnits are in days. A month and a year are the longest there are, so that a limit keeps all it was meant to.
var longUnits = map[string]float64{"y": 366, "mo": 31, "w": 7, "d": 1}

var (
	leadingLongUnit = regexp.MustCompile(`^([0-9.]+)(y|mo|w|d)(.*)$`)
	// doubtfulM is an "m" that is a capital, or follows a long unit, unless hours or seconds make it minutes.
	doubtfulM   = regexp.MustCompile(`(?:^([0-9.]+)M|(?i:y|mo|w)([0-9.]+)[mM]|[dD]([0-9.]+)M)(?:$|[0-9.]+[wWdD])`)
	errDuration = errors.New("write a duration with its unit, such as 90s, 1h30m, 7d, 6mo or 7y")
)

// ParseDuration reads one that may begin with years, months, weeks or days.
func ParseDuration(written string) (time.Duration, error) {
	written = strings.TrimSpace(written)
	if parts := doubtfulM.FindStringSubmatch(written); parts != nil {
		return 0, AmbiguousUnit{cmp.Or(parts[1:]...)}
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
			return 0, errDuration
		}
		days = days + count*longUnits[parts[2]]
		rest = cmp.Or(parts[3], "0")
	}
	short, err := time.ParseDuration(rest)
	if err != nil || short < 0 || days*float64(24*time.Hour)+float64(short) >= math.MaxInt64 {
		return 0, errDuration
	}
	return time.Duration(math.Round(days*24*3600))*time.Second + short, nil
}

// AmbiguousUnit refuses an "m" after a number.
type AmbiguousUnit struct{ Count string }

func (a AmbiguousUnit) Error() string {
	return fmt.Sprintf("that may be minutes or months; write %smin or %[1]smo", a.Count)
}

func age(target *time.Duration) pflag.Value {
	return value[time.Duration]{"DURATION", target, ParseDuration, time.Duration.String}
}
