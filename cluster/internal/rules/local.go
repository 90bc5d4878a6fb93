package rules

import (
	"cmp"
	"iter"
	"math"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Never is a time that does not come.
const Never batch.Time = math.MaxInt64

// Pressure is how short of disk a member is.
type Pressure uint8

const (
	// Roomy members keep what the limits say.
	Roomy Pressure = iota
	// Short members are near their reserve, so sealed segments that are uploaded go.
	Short
	// Full members refuse new data, so unfinished segments that are uploaded go too.
	Full
)

// PressureOf sums up what a member says of its disk.
func PressureOf(short, full bool) Pressure {
	switch {
	case full:
		return Full
	case short:
		return Short
	}
	return Roomy
}

// LocalLimits say how much of what is uploaded stays on the members. A zero field sets no limit.
type LocalLimits struct {
	Bytes int64
	Age   time.Duration
}

// LocalLimitsOf returns a recording's own limits, with the default for each that it lacks.
func LocalLimitsOf(own catalog.Retention, defaults LocalLimits) LocalLimits {
	return LocalLimits{Bytes: cmp.Or(own.LocalBytes, defaults.Bytes), Age: cmp.Or(own.LocalAge, defaults.Age)}
}

// Keeping is one day of a chain as the local limits see it.
type Keeping struct {
	// Start is where its files begin, and Spare yields what the cold store has of each, oldest first.
	Start batch.Position
	Spare iter.Seq[catalog.UploadedSegment]
	// Bytes is the size of the chain's files from Start on.
	Bytes int64
	// Growing is where the segment begins that producers still add to. It is catalog.Unbounded if there is none.
	Growing batch.Position
}

// SpareBytes is the size of the day's files that the cold store has too.
func (k Keeping) SpareBytes() (bytes int64) {
	for segment := range k.Spare {
		bytes += segment.Bytes
	}
	return bytes
}

// KeepFrom returns the position below which the limits leave a day to the cold store, and when they may next let
// more go if nothing is added. Whole segments go, oldest first. A size limit keeps the one that is growing.
func KeepFrom(k Keeping, limits LocalLimits, now batch.Time) (from batch.Position, next batch.Time) {
	from, bytes := k.Start, k.Bytes
	for segment := range k.Spare {
		tooLarge := limits.Bytes > 0 && bytes > limits.Bytes && segment.First < k.Growing
		if expires := localExpiry(segment.Newest, limits.Age); !tooLarge && now < expires {
			return from, expires
		}
		from = segment.End
		bytes -= segment.Bytes
	}
	return from, Never
}

func localExpiry(newest batch.Time, age time.Duration) batch.Time {
	if age == 0 || newest > Never-batch.Time(age) {
		return Never
	}
	return newest + batch.Time(age)
}

// RelieveFrom returns the position below which a lack of disk leaves a day to the cold store, so as to free the wanted
// bytes, and how many that frees. Ending an unfinished segment costs a row of the catalog for good, so it is the last
// resort.
func RelieveFrom(k Keeping, pressure Pressure, wanted int64) (from batch.Position, freed int64) {
	from = k.Start
	for segment := range k.Spare {
		mayGo := pressure == Full || pressure == Short && segment.First < k.Growing
		if !mayGo || freed >= wanted {
			break
		}
		from = segment.End
		freed += segment.Bytes
	}
	return from, freed
}
