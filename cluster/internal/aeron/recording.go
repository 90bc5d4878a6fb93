package aeron

import (
	"crypto/sha256"
	"fmt"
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

// Visitor takes a message, whose bytes last until it returns, and the Aeron position after it.
type Visitor func(message []byte, end int64) error

// Read passes on each whole message, and looks at no checksum.
func (r *Recording) Read(visit Visitor) error {
	return r.entry.messages(r.dir.files, nil, visit)
}

// Verify is Read that also verifies the checksums, unless they are to be ignored. Damage can be told
// only at the end, so no message is known to be sound until Verify has returned nil.
func (r *Recording) Verify(visit Visitor) error {
	if r.dir.IgnoreChecksums {
		return r.Read(visit)
	}
	checked := newChecksums(r.entry)
	if err := r.entry.messages(r.dir.files, checked, visit); err != nil {
		return err
	}
	return checked.verdict()
}
