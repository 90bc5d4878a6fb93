package aeron

import (
	"hash/crc32"
	"slices"
)

var algorithms = [2]*crc32.Table{crc32.IEEETable, crc32.MakeTable(crc32.Castagnoli)}

// checksums judges the frames of one recording. Nothing says whether a frame's stamp is a checksum or
// a session id, and one recording can have both. So in a recording with checksums, a stamp that matches
// no CRC is a failed checksum unless something shows it to be a session id.
type checksums struct {
	recording *recording
	sessions  map[uint32]bool // stamps that are known to be session ids
	usual     int             // the algorithm that matched last

	anyMatched    bool
	lastMatched   uint32 // the stamp that matched last, if anyMatched
	endsInSession bool   // the last frame with a payload bears the catalog's session id

	run     stampRun
	suspect *suspect // the earliest
}

// suspect is a frame that is damaged if its recording has checksums.
type suspect struct {
	position int64
	why      string
}

// stampRun is a run of data frames with one stamp that matches none of them.
type stampRun struct {
	stamp       uint32
	first       int64    // the position at which it begins
	size        int      // of the first body
	sizesDiffer bool     // some body has another size
	bodies      []uint32 // the CRCs of its different bodies, up to sessionBodies of them; empty if there is no run
}

// sessionBodies is how many different bodies of one size show that their stamp is a session id.
// Equal messages share a checksum too, so fewer could be such messages after damage.
const sessionBodies = 3

func (run *stampRun) add(f frame) {
	if len(run.bodies) == 0 {
		*run = stampRun{stamp: f.stamp, first: f.position, size: len(f.body)}
	}
	if len(f.body) != run.size {
		run.sizesDiffer = true
	}
	if run.showsSession() {
		return
	}
	body := crc32.ChecksumIEEE(f.body)
	if !slices.Contains(run.bodies, body) {
		run.bodies = append(run.bodies, body)
	}
}

func (run *stampRun) showsSession() bool {
	return run.sizesDiffer || len(run.bodies) >= sessionBodies
}

const failsChecksum = "the frame fails its checksum as CRC-32 and as CRC-32C"

func newChecksums(r *recording) *checksums {
	return &checksums{recording: r, sessions: map[uint32]bool{uint32(r.session): true}}
}

func (c *checksums) match(f frame) bool {
	for range algorithms {
		if crc32.Checksum(f.body, algorithms[c.usual]) == f.stamp {
			return true
		}
		c.usual = (c.usual + 1) % len(algorithms)
	}
	return false
}

// add takes every frame in turn, padding included.
func (c *checksums) add(f frame) {
	if !f.isData {
		c.addPadding(f)
		return
	}
	if len(f.body) > 0 {
		c.endsInSession = f.stamp == uint32(c.recording.session)
	}
	if f.stamp != c.run.stamp {
		c.endRun()
	}
	switch {
	case c.sessions[f.stamp]:
		// Aeron wrote no checksum for this frame.
	case c.match(f):
		c.addMatched(f)
	case c.anyMatched && f.stamp == c.lastMatched:
		// The stamp was right for an earlier frame, so it is the checksum of a repeated message.
		c.doubt(f.position, failsChecksum)
	default:
		c.run.add(f)
	}
}

func (c *checksums) addMatched(f frame) {
	// The checksum of nothing is 0 in any algorithm, which shows nothing about other frames.
	if len(f.body) == 0 {
		return
	}
	// A run that is still open has this stamp, which now turns out to be a checksum.
	if len(c.run.bodies) > 0 {
		c.doubt(c.run.first, failsChecksum)
	}
	c.run = stampRun{}
	c.anyMatched = true
	c.lastMatched = f.stamp
}

// addPadding learns a session id, since Aeron never gives padding a checksum.
func (c *checksums) addPadding(f frame) {
	if c.sessions[f.stamp] {
		return
	}
	bodyWasRead := int64(len(f.body)) == f.end()-f.position-headerSize
	if bodyWasRead && c.match(f) {
		c.doubt(f.position, "the frame is marked as padding, but has the checksum of a message")
		return
	}
	c.sessions[f.stamp] = true
}

func (c *checksums) endRun() {
	run := c.run
	c.run = stampRun{}
	switch {
	case len(run.bodies) == 0 || c.sessions[run.stamp]:
	case run.showsSession():
		c.sessions[run.stamp] = true
	default:
		c.doubt(run.first, failsChecksum)
	}
}

func (c *checksums) doubt(position int64, why string) {
	if c.suspect == nil || position < c.suspect.position {
		c.suspect = &suspect{position: position, why: why}
	}
}

// firstDamaged is for after the last frame. It returns nil if no frame is damaged.
func (c *checksums) firstDamaged() *suspect {
	c.endRun()
	hasChecksums := c.anyMatched || c.recording.entry != entryUnchecked
	if !hasChecksums {
		return nil
	}
	return c.suspect
}

// verdict is for after the last frame of the whole recording.
func (c *checksums) verdict() error {
	r := c.recording
	// Aeron rewrites the entry of a recording that it extends. If its checksums are off by then, the old
	// one stays in place and describes nothing.
	checksumIsLeftOver := r.extended && c.endsInSession
	if r.entry == entryMismatch && !checksumIsLeftOver {
		return r.entryFailsChecksum()
	}
	if damaged := c.firstDamaged(); damaged != nil {
		return r.damagedAt(damaged.position,
			"%s (if Aeron used another algorithm, or none for this frame, add --ignore-checksums)", damaged.why)
	}
	return nil
}
