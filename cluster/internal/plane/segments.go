package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// CommittedSegments describes those of a log's files that hold messages below a commit position, as far as that.
func CommittedSegments(files []store.Segment, commit batch.Position) (segments []model.Segment) {
	for i, file := range files {
		end := commit
		if i+1 < len(files) {
			end = min(files[i+1].First, commit)
		}
		if file.First < end {
			segments = append(segments, model.Segment{First: file.First, End: end, Bytes: file.Size})
		}
	}
	return segments
}
