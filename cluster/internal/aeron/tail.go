package aeron

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// tail says where a recording ends. If the files leave that open, doubt says why.
type tail struct {
	sure   int64 // the stop position without the doubtful part
	whole  int64 // the stop position with it
	doubt  string
	broken bool // the doubtful part is known not to be whole, so it cannot be kept
}

// tailFinder finds the end of one recording in its segment files.
type tailFinder struct {
	dir             fs.FS
	recording       *recording
	newest          int64 // the base of its newest segment file, or noSegment
	ignoreChecksums bool
}

const noSegment = -1

func (t tailFinder) find() (tail, error) {
	r := t.recording
	if r.stop == notStopped {
		return t.fromFrames()
	}
	stated := tail{sure: r.stop, whole: r.stop}
	if r.entry == entrySound {
		return stated, nil
	}
	// No checksum vouches for the stop position, but Aeron leaves no frame after a true one.
	goesOn, err := t.hasFrameAt(r.stop)
	if err != nil || !goesOn {
		return stated, err
	}
	found, err := t.fromFrames()
	if errors.Is(err, fault.Damaged) {
		found.broken = true
	} else if err != nil {
		return tail{}, err
	}
	return tail{
		sure:   r.stop,
		whole:  max(found.whole, r.stop),
		broken: found.broken,
		doubt: fmt.Sprintf("frames go on past its stop position, %d, so either %s is damaged "+
			"or a truncation was interrupted", r.stop, catalogFile),
	}, nil
}

// reader reads the recording's frames whatever its stop position says.
func (t tailFinder) reader() *frameReader {
	endless := *t.recording
	endless.stop = math.MaxInt64
	return newFrameReader(t.dir, &endless)
}

func (t tailFinder) hasFrameAt(position int64) (bool, error) {
	frames := t.reader()
	defer frames.close()
	_, err := frames.frameAt(position)
	if errors.Is(err, fault.Damaged) || errors.Is(err, fault.NewerFormat) {
		return false, nil
	}
	return err == nil, err
}

// fromFrames finds the end as for a recording that was never stopped.
func (t tailFinder) fromFrames() (tail, error) {
	r := t.recording
	if t.newest == noSegment {
		return tail{sure: r.start, whole: r.start}, nil
	}
	from := max(r.start, t.newest)
	walked, err := t.walk(from)
	// Aeron makes the next file as soon as one is full, so the last frame may be in the one before.
	if err == nil && walked.end == from && from > r.start {
		walked, err = t.walk(max(r.start, t.newest-r.segmentLength))
	}
	if err != nil {
		return tail{}, err
	}

	found := tail{sure: walked.end, whole: walked.end}
	switch {
	case walked.cutInFrame:
		found.doubt = fmt.Sprintf("%s is cut short inside the frame at position %d",
			r.segmentName(walked.end), walked.end)
		found.broken = true
	case walked.cutAfterFrame:
		found.doubt = fmt.Sprintf("%s is cut short at position %d, so later frames may be missing",
			r.segmentName(walked.end), walked.end)
	default:
		gap, err := t.isGap(walked.end)
		if err != nil {
			return tail{}, err
		}
		if gap {
			found.doubt = fmt.Sprintf("its frames break off at position %d of %s, but more was written after that",
				walked.end, r.segmentName(walked.end))
			found.broken = true
		}
	}

	var lastDoubt string
	switch {
	case walked.lastFails && !t.ignoreChecksums:
		lastDoubt = "fails its checksum"
		found.broken = true
	case walked.lastMayBeTorn:
		lastDoubt = "is all zeros in a page of the file, which is either its content or a write that a power loss tore"
	default:
		return found, nil
	}
	if found.doubt != "" {
		found.doubt += ", and "
	}
	found.doubt += fmt.Sprintf("its last frame, at position %d, %s", walked.last, lastDoubt)
	found.sure = walked.last
	return found, nil
}

// walked is what lies at the end of an unbroken run of frames.
type walked struct {
	last, end     int64 // the position of the last frame, and the one after it
	lastFails     bool  // it has a checksum, which is wrong
	lastMayBeTorn bool  // it has an empty page, and no checksum shows that to be right

	// The file, which Aeron makes at its full size, ends too soon.
	cutInFrame, cutAfterFrame bool
}

// walk follows frames from a position until they end, at the latest with the newest segment.
func (t tailFinder) walk(from int64) (walked, error) {
	r := t.recording
	frames := t.reader()
	defer frames.close()
	checked := newChecksums(r)
	w := walked{last: from, end: from}
	for r.base(w.end) <= t.newest {
		err := frames.readHeader(w.end)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			w.cutAfterFrame = true
			break
		}
		if err != nil {
			return w, frames.explain(w.end, err)
		}
		length := int64(i32(frames.header[:]))
		if length <= 0 {
			break
		}
		fileIsShort := frames.size < r.segmentLength
		if fileIsShort && w.end+roundUp(length, headerSize) > frames.base+frames.size {
			w.cutInFrame = true
			break
		}
		f, err := frames.frameAt(w.end)
		if err != nil {
			return w, err
		}
		checked.add(f)
		w.last = f.position
		w.end = f.end()
		w.lastMayBeTorn = f.isData && hasEmptyPage(f) && !checked.match(f)
	}
	damaged := checked.firstDamaged()
	w.lastFails = damaged != nil && damaged.position == w.last
	return w, nil
}

// isGap reports whether anything was written after the position at which the frames end.
func (t tailFinder) isGap(end int64) (bool, error) {
	r := t.recording
	if r.base(end) > t.newest {
		return false, nil
	}
	// A later file shows that this one was once full.
	if r.base(end) < t.newest {
		return true, nil
	}
	empty, err := r.isUnwritten(t.dir, end, t.newest+r.segmentLength)
	if err != nil || empty {
		return false, err
	}
	// An Aeron that is still recording has merely gone on since the frames were followed.
	goneOn, err := t.hasFrameAt(end)
	return !goneOn, err
}

// hasEmptyPage reports whether a frame reaches into a later page of its file and is all zeros there.
func hasEmptyPage(f frame) bool {
	payload := f.payload()
	for at := int(pageSize - f.position%pageSize - headerSize); at < len(payload); at += pageSize {
		if slices.Max(payload[at:min(at+pageSize, len(payload))]) == 0 {
			return true
		}
	}
	return false
}
