package aeron

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// Recording is one recording of an Aeron archive that is ready to be read.
type Recording struct {
	ID      int64
	Channel string
	Stream  int32
	// Start and Stop are Aeron positions.
	Start, Stop int64
	// Identity stays the same wherever the directory is moved, and whatever Aeron does to the recording.
	Identity string

	dir   *directory
	entry *recording
}

func newRecording(dir *directory, r *recording) *Recording {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d", r.startTime, r.initialTerm, r.stream, r.termLength))
	return &Recording{
		ID:       r.id,
		Channel:  r.channel,
		Stream:   r.stream,
		Start:    r.start,
		Stop:     r.stop,
		Identity: fmt.Sprintf("aeron:%d:%x", r.id, sum[:8]),
		dir:      dir,
		entry:    r,
	}
}

// Descriptor is the rest of what Aeron's catalog says of a recording.
type Descriptor struct {
	StrippedChannel, Source        string
	Session, InitialTermID         int32
	SegmentLength, TermLength, MTU int32
	// Ended is zero if Aeron never stopped the recording.
	Began, Ended time.Time
}

// Descriptor returns the recording's.
func (r *Recording) Descriptor() Descriptor {
	e := r.entry
	return Descriptor{
		StrippedChannel: e.stripped, Source: e.source, Session: e.session, InitialTermID: e.initialTerm,
		SegmentLength: int32(e.segmentLength), TermLength: int32(e.termLength), MTU: int32(e.mtu),
		Began: timeOf(e.startTime), Ended: timeOf(e.stopTime),
	}
}

// timeOf is zero for a number that is no plausible time, as Aeron's -1 is not.
func timeOf(milliseconds int64) time.Time {
	const year2200 = 7_258_118_400_000
	if milliseconds <= 0 || milliseconds >= year2200 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds).UTC()
}

// Visitor takes a message, whose bytes last until it returns, and the Aeron position after it.
type Visitor func(message []byte, end int64) error

// Read passes on each whole message, and looks at no checksum.
func (r *Recording) Read(visit Visitor) error {
	return r.entry.messages(r.dir.files, nil, nil, visit)
}

// ReadFrames is Read that also passes on each frame from a position on, as it would travel: padding is only its
// header. Whatever is left of a frame that the position lies in comes as padding. The bytes last until write returns.
func (r *Recording) ReadFrames(from int64, write func(frame []byte) error, visit Visitor) error {
	var wire []byte
	return r.entry.messages(r.dir.files, nil, func(f frame) error {
		if f.end() <= from {
			return nil
		}
		wire = r.entry.appendWire(wire[:0], f, from)
		return write(wire)
	}, visit)
}

// Verify is Read that also verifies the checksums, unless they are to be ignored. Damage can be told
// only at the end, so no message is known to be sound until Verify has returned nil.
func (r *Recording) Verify(visit Visitor) error {
	if r.dir.IgnoreChecksums {
		return r.Read(visit)
	}
	checked := newChecksums(r.entry)
	if err := r.entry.messages(r.dir.files, checked, nil, visit); err != nil {
		return err
	}
	return checked.verdict()
}
