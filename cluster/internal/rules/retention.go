package rules

import (
	"math"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Aging is a recording as retention sees it.
type Aging struct {
	Start batch.Position
	// Segments are those with committed messages, oldest first.
	Segments []model.Segment
	// Bytes and End are those of the leader's whole log, with what has yet to be committed.
	Bytes int64
	End   batch.Position
	// Later is the size of the days that follow the recording, where the limits are those of its chain.
	Later int64
	// NeededFrom is the lowest position that a hold, a lease or a replay to a subscription still needs.
	NeededFrom batch.Position
	// TimeBefore returns the time of the last message before a position.
	TimeBefore func(batch.Position) (batch.Time, error)
}

// RetainFrom returns the position below which retention deletes a recording. Whole segments go, oldest
// first, up to the first that is within the limits or still needed. A size limit always keeps the newest
// segment. After an error, the position is as far as the search got.
func RetainFrom(a Aging, limits catalog.Retention, now batch.Time) (batch.Position, error) {
	start := a.Start
	bytes := a.Bytes + a.Later
	for i, segment := range a.Segments {
		newest := i == len(a.Segments)-1
		stillGrowing := newest && segment.End != a.End
		if stillGrowing || segment.End > a.NeededFrom {
			break
		}
		lastOfAll := newest && a.Later == 0
		goesForSize := !lastOfAll && TooLarge(limits, bytes)
		if !goesForSize {
			if limits.MaxAge == 0 {
				break
			}
			// Every segment's own time is read, since after a migration an earlier one may be the younger.
			last, err := a.TimeBefore(segment.End)
			if err != nil || !TooOld(limits, last, now) {
				return start, err
			}
		}
		start = segment.End
		bytes -= segment.Bytes
	}
	return start, nil
}

// Front is what retention must know of a stopped recording to tell when its first segment goes.
type Front struct {
	// Bytes is the size of the whole recording.
	Bytes int64
	// Newest is the time of the first segment's last message, and Only means that there is no other segment.
	Newest batch.Time
	Only   bool
}

// ExpiresAt returns the time before which RetainFrom deletes nothing of a stopped recording.
func ExpiresAt(front Front, limits catalog.Retention) batch.Time {
	const never batch.Time = math.MaxInt64
	age := batch.Time(limits.MaxAge)
	switch {
	case !front.Only && TooLarge(limits, front.Bytes):
		return 0
	case age == 0 || front.Newest > never-age:
		return never
	}
	return front.Newest + age
}

// TooLarge reports whether so many bytes are over a size limit, if there is one.
func TooLarge(limits catalog.Retention, bytes int64) bool {
	return limits.MaxBytes > 0 && bytes > limits.MaxBytes
}

// TooOld reports whether a message's stamp is beyond an age limit, if there is one.
func TooOld(limits catalog.Retention, stamped, now batch.Time) bool {
	return limits.MaxAge > 0 && time.Duration(now-stamped) > limits.MaxAge
}

// RetentionPaused reports whether the catalog's format leaves no way to delete some of a recording
// and spare its detached segments.
func RetentionPaused(c *catalog.Catalog, r *catalog.Recording) bool {
	hasLimits := r.Retention != catalog.Retention{}
	hasDetached := r.DeletedBelow < r.Start
	return hasLimits && hasDetached && c.Format() == catalog.Format1
}

// DetachUpTo returns the new start of a recording whose segments below a position are detached or
// purged: the first position of the segment that holds it.
func DetachUpTo(r *catalog.Recording, segments []model.Segment, before, commit batch.Position) (batch.Position, error) {
	if before < r.Start || before > commit {
		return 0, OutOfRange(r, before, commit)
	}
	start := r.Start
	for _, segment := range segments {
		if segment.First <= before {
			start = segment.First
		}
	}
	return start, nil
}
