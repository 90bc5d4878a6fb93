package rules

import (
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// A segment that is still being written is uploaded in pieces. So many of them are merged, if the result is
	// mergeGrowth times the largest. Rows stay few, and a byte goes up again only when its object grows that much.
	mergePieces = 16
	mergeGrowth = 4
	// A recording that has stopped will probably get no more pieces, so less of a gain is enough.
	lastMergeGrowth = 2
)

// Uploads is what decides a recording's next object.
type Uploads struct {
	Recording *catalog.Recording
	Objects   *catalog.Objects
	// Segments are the members' files, up to the end of what is committed.
	Segments []model.Segment
	// Goal is the position that the upload must reach, even if that takes a piece of an unfinished segment.
	Goal batch.Position
}

// NextUpload returns the positions of the next object, which replaces any that it covers.
func NextUpload(in Uploads) (next catalog.Range, due bool) {
	r, uploaded := in.Recording, in.Recording.Uploaded()
	for i, segment := range in.Segments {
		if segment.End < uploaded {
			continue
		}
		whole := catalog.Range{First: max(segment.First, r.LocalStart()), End: segment.End}
		pieces := in.piecesOf(whole)
		sealed := i < len(in.Segments)-1 || r.Rolled()
		switch {
		case whole.First >= whole.End:
		case !sealed:
			return in.nextPiece(whole, pieces)
		case uploaded < whole.End, len(pieces) > 1, len(pieces) == 1 && pieces[0].Clipped():
			return whole, true
		}
	}
	return catalog.Range{}, false
}

// piecesOf returns a segment's objects, up to the first gap.
func (in Uploads) piecesOf(segment catalog.Range) (pieces []*catalog.ObjectRow) {
	for row := range in.Objects.From(in.Recording.ID, segment.First) {
		if row.End > min(segment.End, in.Recording.Uploaded()) {
			break
		}
		pieces = append(pieces, row)
	}
	return pieces
}

// nextPiece is NextUpload for the last segment, to which more may be added.
func (in Uploads) nextPiece(segment catalog.Range, pieces []*catalog.ObjectRow) (next catalog.Range, due bool) {
	r := in.Recording
	next = catalog.Range{First: r.Uploaded(), End: segment.End}
	for beyondGap := range in.Objects.From(r.ID, next.First) {
		next.End = min(next.End, beyondGap.First)
		break
	}
	due = next.First < next.End && (next.First < in.Goal || r.Stopped)
	if len(pieces) == 0 {
		return next, due
	}
	switch {
	case wasCut(r, in.Objects):
		next.First, due = pieces[len(pieces)-1].First, true
	case due:
		next.First = mergeFrom(pieces, next.First)
	case r.Stopped && gainsByMerging(pieces, lastMergeGrowth):
		next.First, due = segment.First, true
	}
	return next, due
}

// wasCut reports whether a recording's last object, or the producer state that came with it, goes beyond its history.
func wasCut(r *catalog.Recording, objects *catalog.Objects) bool {
	last := objects.Last(r.ID)
	return last != nil && last.End == r.Uploaded() && (last.Clipped() || r.Cold.ProducersAt > last.End)
}

// mergeFrom returns where the longest run of last pieces begins that is worth merging, or else end.
func mergeFrom(pieces []*catalog.ObjectRow, end batch.Position) batch.Position {
	for ; len(pieces)+1 >= mergePieces; pieces = pieces[1:] {
		if gainsByMerging(pieces, mergeGrowth) {
			return pieces[0].First
		}
	}
	return end
}

func gainsByMerging(pieces []*catalog.ObjectRow, growth int64) bool {
	var total, largest int64
	for _, piece := range pieces {
		total += piece.Object.Bytes
		largest = max(largest, piece.Object.Bytes)
	}
	return len(pieces) > 1 && total >= growth*largest
}

// MayNeedUpload reports whether NextUpload is worth asking, which for a stopped recording means opening its files.
func MayNeedUpload(r *catalog.Recording, objects *catalog.Objects) bool {
	if !r.Stopped || r.Uploaded() < r.Stop {
		return true
	}
	var pieces []*catalog.ObjectRow
	for row := range objects.Backward(r.ID) {
		if row.First < r.LocalStart() {
			break
		}
		pieces = append(pieces, row)
		if row.Object.StartsSegment {
			break
		}
	}
	inPieces := len(pieces) > 1 && r.Rolled() || gainsByMerging(pieces, lastMergeGrowth)
	return inPieces || len(pieces) > 0 && wasCut(r, objects)
}

// ExpiredPoints returns how many of the oldest restore points have expired, given the times of all in order. A point
// is the state of its cluster until the next one, so its grace period begins only then. The newest never expires.
func ExpiredPoints(times []batch.Time, now batch.Time, grace time.Duration) (count int) {
	for count+1 < len(times) && time.Duration(now-times[count+1]) > grace {
		count++
	}
	return count
}
