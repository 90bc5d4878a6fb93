package store

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Witness is told what a log is about to do to its tail, while the evidence is still on disk. An
// error from it leaves the files as they are.
type Witness interface {
	// Lost means that the valid data ends short of what was once synced or acknowledged.
	Lost(end batch.Position) error
	// Torn means that bad bytes follow the valid data, and the log cannot tell if they were acknowledged.
	Torn(end batch.Position, how Tear) error
	// Disowned means that the catalog orders everything from end on to be cut. If valid batches go
	// although no truncation or accepted loss explains it, orphaned is their span, and otherwise zero.
	Disowned(end batch.Position, orphaned batch.SpanID) error
}

// Tear is what the bad bytes at the end of a log look like.
type Tear int

// The kinds of tear, from the most to the least like a write that a power loss has interrupted.
const (
	noTear Tear = iota
	// Unfinished is a batch that is short or has zeros in it, with nothing sound after it.
	Unfinished
	// Holed is the same, but sound batches follow. A power loss can do that, and so can a bad sector.
	Holed
	// Rotten is a batch that was written whole and now fails its checksum.
	Rotten
)

// expectation is how far a log was thought to reach before its recovery.
type expectation struct {
	synced       batch.Position // by the word of its own files
	acknowledged batch.Position // by the caller's
	written      batch.Position // by this process
}

// remainder is what lies in the files beyond the last valid batch.
type remainder struct {
	tear Tear
	// disowned is the span of the next batch, if that is intact and the catalog has dropped it.
	disowned batch.SpanID
}

// accountForCut tells the witness why the log ends where recovery has found it to, and sets aside
// whatever may be the only copy of a message.
func (l *Log) accountForCut(segments []Segment, expected expectation, witness Witness) error {
	recording, end := l.recording, l.tail.End
	if recording.Stopped {
		expected.acknowledged = min(expected.acknowledged, recording.Stop)
	}
	rest, err := l.examineRemainder(segments)
	if err != nil {
		return err
	}
	// A log may end short of what was acknowledged only if the catalog disowns the next batch. That its
	// last batch is clipped proves nothing: the cut may be old, with more acknowledged after it since.
	lacksSynced := end < expected.synced
	lacksAcknowledged := end < expected.acknowledged && rest.disowned == 0
	if lacksSynced || lacksAcknowledged {
		if err := witness.Lost(end); err != nil {
			return err
		}
		return l.setAsideLost(segments)
	}
	if rest.disowned != 0 {
		return l.accountForDisowned(segments, rest.disowned, witness)
	}
	if rest.tear != noTear && !recording.Stopped {
		if err := witness.Torn(end, rest.tear); err != nil {
			return err
		}
		if rest.tear != Unfinished {
			if err := l.setAsideCut(segments, recording.LastSpan().ID); err != nil {
				return err
			}
		}
	}
	clipped := end < max(l.tail.Last().End(), expected.written)
	atStop := recording.Stopped && end == recording.Stop
	if clipped || atStop {
		return witness.Disowned(end, 0)
	}
	return nil
}

// accountForColdCut is accountForCut for a disowned tail that begins in files which have since been left to the cold
// store. The log no longer counts those, but they may hold the only copy of acknowledged messages. It reports whether
// there is such a tail, in which case no file is of any more use.
func (l *Log) accountForColdCut(segments, indexes []Segment, witness Witness) (found bool, err error) {
	if len(segments) == 0 || !l.recording.IsCold(segments[0].First) {
		return false, nil
	}
	last := len(segments) - 1
	for last > 0 && !l.beginsAsOwned(segments[last]) {
		last--
	}
	first := segments[last].First
	if !l.recording.IsCold(first) {
		return false, nil
	}

	asIfLocal := *l.recording
	asIfLocal.LocalFrom = first
	cold := &Log{store: l.store, dir: l.dir, recording: &asIfLocal}
	segments = segments[last:]
	if _, err := cold.resume(segments, notBelow(indexes, first)); err != nil {
		return false, err
	}
	const opening = false // the cold store has what is owned, so none of that need be made durable
	if stop := cold.scanTail(segments, opening); !unreadable(stop) {
		return false, stop
	}
	rest, err := cold.examineRemainder(segments)
	if err != nil || rest.disowned == 0 {
		return false, err
	}
	if err := cold.accountForDisowned(segments, rest.disowned, witness); err != nil {
		return false, err
	}
	return true, cold.setAsideKept(segments)
}

// beginsAsOwned reports whether a segment's first batch is intact and belongs to the recording.
func (l *Log) beginsAsOwned(segment Segment) bool {
	h, intact := firstHeader(l.store.fs, l.path(segment.First, segmentSuffix))
	_, owned := l.recording.Owns(h)
	return intact && owned
}

func (l *Log) accountForDisowned(segments []Segment, span batch.SpanID, witness Witness) error {
	end := l.tail.End
	if l.recording.IsMovedInFront(end) {
		return witness.Disowned(end, 0) // these were purged while this member was away
	}
	cut, wasCut := l.recording.FilesCutSince(span)
	explained := wasCut && cut.Position <= end
	// Whoever truncates a recording wants those messages gone.
	if truncated := explained && !cut.Lost; !truncated {
		if err := l.setAsideCut(segments, span); err != nil {
			return err
		}
	}
	if explained {
		return witness.Disowned(end, 0)
	}
	return witness.Disowned(end, span)
}

// stretch is the end of a segment file, from an offset on.
type stretch struct {
	Segment
	offset int64
}

// beyondEnd lists the bytes that lie after the log's last valid batch.
func (l *Log) beyondEnd(segments []Segment) (beyond []stretch) {
	for _, segment := range segments {
		rest := stretch{Segment: segment}
		if segment.First == l.tail.Base {
			rest.offset = l.tail.Size
		}
		if segment.First >= l.tail.Base && rest.offset < segment.Size {
			beyond = append(beyond, rest)
		}
	}
	return beyond
}

func (l *Log) examineRemainder(segments []Segment) (rest remainder, err error) {
	for _, next := range l.beyondEnd(segments) {
		rest, err = l.examineStretch(next, rest)
		if err != nil {
			return rest, err
		}
		if rest.disowned != 0 || rest.tear > Unfinished {
			break
		}
	}
	return rest, nil
}

// examineStretch adds what one file shows to what the files before it have.
func (l *Log) examineStretch(next stretch, before remainder) (remainder, error) {
	file, err := l.store.fs.OpenFile(l.path(next.First, segmentSuffix), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return before, nil
	} else if err != nil {
		return before, err
	}
	defer file.Close()
	scan := scanner{file: file, offset: next.offset, position: max(next.First, l.tail.End)}
	atEnd := before.tear == noTear && scan.position == l.tail.End
	_, _, err = scan.next(l.recording, next.Size)
	switch {
	case !atEnd && errors.Is(err, errDisowned):
		return before, nil
	case errors.Is(err, errDisowned):
		return remainder{disowned: batch.Batch(scan.ahead).Header().Span}, nil
	case atEnd && errors.Is(err, batch.ErrDamaged) && writtenWhole(scan.ahead):
		return remainder{tear: Rotten}, nil
	}
	for err != nil && scan.skipToHeader(l.recording, next.Size) {
		_, _, err = scan.next(l.recording, next.Size)
	}
	if err == nil {
		return remainder{tear: Holed}, nil
	}
	return remainder{tear: Unfinished}, nil
}

// writtenWhole reports whether a bad batch shows no sign of an unfinished write, which leaves it
// short or with zeros in it. Messages may have zeros of their own, so one flipped bit always counts.
func writtenWhole(data []byte) bool {
	const hole = 32 // more zeros than a header has in a row
	if batch.OneBitOff(data) {
		return true
	}
	size := min(len(data), batch.HeaderSize+hole)
	if h, err := batch.ReadHeader(data); err == nil {
		size = h.Size
	} else if size <= batch.HeaderSize || string(data[4:6]) != "TD" {
		return false
	}
	return size <= len(data) && data[size-1] != 0 && !bytes.Contains(data[:size], make([]byte, hole))
}
