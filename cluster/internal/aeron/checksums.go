package aeron

import "hash/crc32"

var algorithms = [2]*crc32.Table{crc32.IEEETable, crc32.MakeTable(crc32.Castagnoli)}

// checksums judges the data frames of one recording. Nothing says whether a frame's stamp is a
// checksum or a session id, and one recording can have both. But a session id is the catalog's or
// repeats from frame to frame, so a stamp that stands alone and matches no CRC is a failed checksum,
// provided that the recording has checksums at all.
type checksums struct {
	session uint32 // the catalog's
	present bool
	usual   int // the algorithm that matched last

	run struct { // of frames with one unexplained stamp
		stamp         uint32
		first, frames int64
	}
	lone *int64 // the position of the first stamp that stood alone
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

func (c *checksums) add(f frame) {
	switch {
	case c.run.frames > 0 && f.stamp == c.run.stamp:
		c.run.frames++
	case f.stamp == c.session:
		c.endRun()
	case c.match(f):
		c.endRun()
		c.present = c.present || len(f.body) > 0
	default:
		c.endRun()
		c.run.stamp, c.run.first, c.run.frames = f.stamp, f.position, 1
	}
}

func (c *checksums) endRun() {
	if c.run.frames == 1 && c.lone == nil {
		c.lone = new(c.run.first)
	}
	c.run.frames = 0
}

// verdict is for after the last frame.
func (c *checksums) verdict(r *recording) error {
	if c.endRun(); c.lone == nil || !c.present && !r.checksummed {
		return nil
	}
	return r.damagedAt(*c.lone, "the frame fails its checksum as CRC-32 and as CRC-32C (for another algorithm, add --ignore-checksums)")
}
