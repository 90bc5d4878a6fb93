package rules

import (
	"math"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// keeping has three uploaded segments of 100 bytes, of which the last is growing unless the day has ended.
func keeping(ended bool, laterBytes int64) Keeping {
	k := Keeping{Start: 10, Bytes: 300 + laterBytes, Growing: 30, Spare: slices.Values([]catalog.UploadedSegment{
		{First: 10, End: 20, Bytes: 100, Newest: 1000},
		{First: 20, End: 30, Bytes: 100, Newest: 2000},
		{First: 30, End: 40, Bytes: 100, Newest: 3000},
	})}
	if ended {
		k.Growing = catalog.Unbounded
	}
	return k
}

func TestKeepFrom(t *testing.T) {
	const now = 3500
	for what, test := range map[string]struct {
		day    Keeping
		limits LocalLimits
		from   batch.Position
		next   batch.Time
	}{
		"no limit":                 {keeping(false, 0), LocalLimits{}, 10, Never},
		"at the size":              {keeping(false, 0), LocalLimits{Bytes: 300}, 10, Never},
		"over the size":            {keeping(false, 0), LocalLimits{Bytes: 299}, 20, Never},
		"a growing segment stays":  {keeping(false, 0), LocalLimits{Bytes: 1}, 30, Never},
		"an ended day goes whole":  {keeping(true, 0), LocalLimits{Bytes: 1}, 40, Never},
		"later days count":         {keeping(true, 500), LocalLimits{Bytes: 600}, 30, Never},
		"by age":                   {keeping(false, 0), LocalLimits{Age: 2000}, 20, 4000},
		"a quiet segment goes too": {keeping(false, 0), LocalLimits{Age: 500}, 40, Never},
		"the stricter one holds":   {keeping(false, 0), LocalLimits{Bytes: 100, Age: 2000}, 30, 5000},
		"an endless age":           {keeping(false, 0), LocalLimits{Age: math.MaxInt64}, 10, Never},
	} {
		if from, next := KeepFrom(test.day, test.limits, now); from != test.from || next != test.next {
			t.Errorf("%s: keeps from %d until %d, want %d until %d", what, from, next, test.from, test.next)
		}
	}
}

func TestRelieveFrom(t *testing.T) {
	for _, test := range []struct {
		pressure      Pressure
		wanted, freed int64
		from          batch.Position
	}{
		{Roomy, 1000, 0, 10},
		{Short, 1, 100, 20},
		{Short, 1000, 200, 30},
		{Full, 1000, 300, 40},
	} {
		from, freed := RelieveFrom(keeping(false, 0), test.pressure, test.wanted)
		if from != test.from || freed != test.freed {
			t.Errorf("%+v: frees %d bytes up to %d", test, freed, from)
		}
	}
}

func TestOwnLocalLimitsComeBeforeTheDefaults(t *testing.T) {
	got := LocalLimitsOf(catalog.Retention{LocalBytes: 1}, LocalLimits{Bytes: 2, Age: 3})
	if got != (LocalLimits{Bytes: 1, Age: 3}) {
		t.Errorf("the limits are %+v", got)
	}
}
