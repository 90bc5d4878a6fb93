package rules

import (
	"math"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// FrameRange returns the byte positions that an Aeron client's replay covers in a recording that is committed up
// to end. Whether a frame begins at from is for the recording's files to say.
func FrameRange(
	r *catalog.Recording, query api.FindFrames, end catalog.BytePosition,
) (from, limit catalog.BytePosition, err error) {
	from = query.Position
	start := r.Aeron.Start
	switch {
	case from == api.FromStart:
		from = start
	case from%catalog.FrameAlignment != 0:
		return 0, 0, fault.New(fault.Invalid, "no frame can begin at position %d; use a multiple of %d",
			from, catalog.FrameAlignment)
	case from < start:
		return 0, 0, fault.New(fault.OutOfRange, "position %d is before the start of recording %d; use one from %d on",
			from, r.ID, start)
	case r.Stopped && from >= end:
		return 0, 0, fault.New(fault.OutOfRange, "position %d is not before the stop of recording %d; use one below %d",
			from, r.ID, end)
	case from > end:
		return 0, 0, fault.New(fault.OutOfRange, "recording %d has not reached position %d; use one up to %d",
			r.ID, from, end)
	}

	furthest := catalog.BytePosition(math.MaxInt64)
	if r.Stopped {
		furthest = end
	}
	switch length := catalog.BytePosition(query.Length); {
	case length == api.UntilStop:
		return from, furthest, nil
	case length == api.UntilPresentEnd:
		return from, end, nil
	case length < 0:
		return 0, 0, fault.New(fault.Invalid, "a replay cannot have the length %d; give a number of bytes, "+
			"or %d to follow the recording, or %d to end where it ends now", length, api.UntilStop, api.UntilPresentEnd)
	default:
		return from, from + min(length, furthest-from), nil
	}
}
