package store

import (
	"cmp"
	"os"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
)

// Damage is a batch inside the log that is missing or fails its checks.
type Damage struct {
	Position batch.Position // of the batch's first message

	segment batch.Position
	offset  int64
}

// Damage lists the damage that has been found and not yet repaired, in order.
func (l *Log) Damage() []Damage {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(slices.Values(l.damage), func(a, b Damage) int {
		return cmp.Compare(a.Position, b.Position)
	})
}

func (l *Log) hasDamage(position batch.Position) bool {
	return slices.ContainsFunc(l.damage, func(d Damage) bool { return d.Position == position })
}

// errMoved means that the files were cut or detached under a read, which proves nothing about them.
var errMoved = fault.New(fault.Unavailable, "the recording changed during the read; try again")

// noteDamage returns the error for whoever has met the damage. It also marks the segment, so that
// the next start looks there again.
func (l *Log) noteDamage(d Damage, layout uint64) error {
	fresh, err := l.enterDamage(d, layout)
	if fresh {
		_ = l.markRepair(d.segment) // without the mark, the scrub finds it again
	}
	return err
}

func (l *Log) enterDamage(d Damage, layout uint64) (fresh bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if layout != l.layout || d.Position < l.recording.LocalStart() {
		return false, errMoved
	}
	if newest := l.store.Applied(); newest != nil {
		// A migration may take the files away a moment before this log is reconciled.
		if r, err := newest.Recording(l.recording.ID); err != nil || r.IsDeleted(d.Position) {
			return false, fault.New(fault.Unavailable, "position %d of recording %d is being removed",
				d.Position, l.recording.ID)
		}
	}
	fresh = !l.hasDamage(d.Position)
	if fresh {
		l.damage = append(l.damage, d)
	}
	return fresh, fault.New(fault.Damaged, "recording %d is damaged at position %d in %s",
		l.recording.ID, d.Position, l.dir).At(d.Position)
}

// findMissingSegments notes the gaps that a listing alone shows.
func (l *Log) findMissingSegments(indexes []Segment) {
	for _, expected := range append([]Segment{{First: l.recording.LocalStart()}}, indexes...) {
		at := SegmentAt(l.segments, expected.First)
		present := at >= 0 && l.segments[at].First == expected.First
		if expected.First < l.tail.End && !present && !l.hasDamage(expected.First) {
			l.damage = append(l.damage, Damage{Position: expected.First, segment: expected.First})
		}
	}
}

// segmentEnd is the position where the next segment begins, or the log ends. The caller holds mu.
func (l *Log) segmentEnd(at int) batch.Position {
	if at+1 < len(l.segments) {
		return l.segments[at+1].First
	}
	return l.tail.End
}

func (l *Log) unreadableAt(segment Segment, d Damage) (bool, error) {
	file, err := l.store.fs.OpenFile(l.path(segment.First, segmentSuffix), os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer file.Close()
	s := scanner{file: file, offset: d.offset, position: d.Position}
	_, _, err = s.next(l.recording, segment.Size)
	if unreadable(err) {
		return true, nil
	}
	return false, err
}

// CheckIndexes rebuilds the index files of sealed segments that are missing or damaged.
func (l *Log) CheckIndexes() error {
	for _, segment := range l.Segments() {
		if _, err := l.stateBefore(segment.First); err != nil {
			return err
		}
	}
	return nil
}

// indexOf returns a segment's index, which is nil if it can neither be loaded nor rebuilt.
func (l *Log) indexOf(first batch.Position) sidecar.Index {
	l.mu.Lock()
	index, at := l.tail.Index, SegmentAt(l.segments, first)
	active, end := l.tail.Base == first, l.segmentEnd(at)
	l.mu.Unlock()
	if active {
		return index
	}
	if state, _ := l.stateBefore(end); state.Base == first {
		return state.Index
	}
	return nil
}
