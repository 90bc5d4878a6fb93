package catalog

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// The segments that Aeron clients see are only ranges of byte positions. So their detach and attach move
// Aeron.Start and no file, and their purge comes with a Detach of the files that lie wholly below.

// Trim raises the start that Aeron clients see.
type Trim struct {
	// From is the start when To was checked. They are equal if only what is detached is to be deleted.
	From   BytePosition `json:"from"`
	To     BytePosition `json:"to"`
	Delete bool         `json:"delete,omitempty"`
}

// termOf returns the position at which the term that holds another begins.
func (a *Aeron) termOf(at BytePosition) BytePosition {
	return at - at%BytePosition(a.Geometry.TermLength)
}

// segmentOf returns the beginning of the segment that holds a position from Start on.
func (a *Aeron) segmentOf(at BytePosition) BytePosition {
	return at - (at-a.termOf(a.Start))%BytePosition(a.SegmentLength)
}

// segmentsIn counts the segments that a range touches, one of whose ends is a segment's.
func (a *Aeron) segmentsIn(from, to BytePosition) int64 {
	length := BytePosition(a.SegmentLength)
	return int64(max(to-from+length-1, 0) / length)
}

// detachedSegments counts those from DeletedBelow up to Start.
func (a *Aeron) detachedSegments() int64 { return a.segmentsIn(a.DeletedBelow, a.Start) }

// segmentsFrom counts the segments that lie wholly between a position and the stop.
func (a *Aeron) segmentsFrom(at, stop BytePosition) int64 {
	first := a.segmentOf(at)
	if at > max(first, a.Start) {
		first += BytePosition(a.SegmentLength)
	}
	if at >= stop {
		return 0
	}
	return a.segmentsIn(first, stop)
}

// CheckNewStart refuses a start for Aeron clients that does not begin a later segment, up to the one with the end.
func (r *Recording) CheckNewStart(start, end BytePosition) error {
	a := r.Aeron
	lowest, highest := a.segmentOf(a.Start)+BytePosition(a.SegmentLength), a.segmentOf(max(end, a.Start))
	switch {
	case highest < lowest:
		return fault.New(fault.Invalid, "recording %d has only one segment, so its start cannot be raised", r.ID)
	case start < lowest || start > highest || a.segmentOf(start) != start:
		return fault.New(fault.Invalid,
			"position %d does not begin a later segment of recording %d; use one from %d to %d, in steps of %d",
			start, r.ID, lowest, highest, a.SegmentLength)
	}
	return nil
}

func (c *Catalog) trim(r *Recording, t Trim, files *Detach) error {
	a := r.Aeron
	stop, known := r.AeronStop()
	if t.From != a.Start || known && t.To > max(stop, a.Start) {
		return changedMeanwhile(r)
	}
	a.Start = t.To
	if !t.Delete {
		c.announce(EventAeronStart, r, r.Start, fmt.Sprintf("raised to %d", a.Start))
		return nil
	}
	c.counted = a.detachedSegments()
	a.DeletedBelow = a.Start
	if c.counted > 0 {
		c.announce(EventAeronStart, r, r.Start, fmt.Sprintf("all below %d deleted", a.Start))
	}
	if files == nil {
		return nil
	}
	return c.detach(r, *files)
}

func (c *Catalog) attachVirtual(r *Recording) {
	a := r.Aeron
	c.counted = a.detachedSegments()
	a.Start = a.DeletedBelow
	if c.counted > 0 {
		c.announce(EventAeronStart, r, r.Start, fmt.Sprintf("lowered to %d", a.Start))
	}
}

// raiseFloor follows a recording's start, below which Aeron clients can replay nothing either.
func (a *Aeron) raiseFloor(floor Mark) {
	if floor.Position <= a.Floor.Position {
		return
	}
	if a.Exposed {
		a.Marks = WithMarks(a.Marks, a.Floor) // for an attach
	}
	a.Floor = floor
	a.DeletedBelow = max(a.DeletedBelow, floor.Byte)
	a.Start = max(a.Start, floor.Byte)
}

// lowerFloor follows an attach. It gives Aeron clients back what a native detach took, and not what they gave up.
func (a *Aeron) lowerFloor(floor Mark) {
	if a.Start == a.Floor.Byte {
		a.Start = floor.Byte
	}
	if a.DeletedBelow == a.Floor.Byte {
		a.DeletedBelow = floor.Byte
	}
	a.Floor = floor
}

// cut forgets whatever lay beyond a recording's new end. stop is nil if nobody has read the last message.
func (a *Aeron) cut(at batch.Position, stop *BytePosition) {
	a.cutMarks(at)
	a.Floor.Position = min(a.Floor.Position, at)
	if a.Tail.Position > at {
		a.Tail = a.Floor
	}
	if stop == nil {
		return
	}
	a.Tail = Mark{Position: at, Byte: max(*stop, a.Floor.Byte)}
	a.Start = min(a.Start, a.Tail.Byte)
	a.DeletedBelow = min(a.DeletedBelow, a.Start)
}

// truncateAeron reports whether the truncation lowers the stop position that Aeron clients see.
func (c *Catalog) truncateAeron(r *Recording, t Truncate) bool {
	a := r.Aeron
	stop, known := r.AeronStop()
	lowers := t.At < r.Stop || known && t.Byte != nil && *t.Byte < stop
	if !lowers {
		return false
	}
	if known && t.Byte != nil && *t.Byte >= a.Start {
		c.counted = a.segmentsFrom(*t.Byte, stop)
	}
	a.cut(t.At, t.Byte)
	return true
}

// allSegments counts the segments of a stopped recording, with the detached ones.
func (r *Recording) allSegments() int64 {
	stop, _ := r.AeronStop()
	return r.Aeron.detachedSegments() + r.Aeron.segmentsFrom(r.Aeron.Start, stop)
}

func errAeronMigration(r *Recording) error {
	return fault.New(fault.Conflict,
		"recording %d has Aeron positions, which a migration would change; replay it into the other instead", r.ID)
}
