package ledger

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// mostKept is how many marks outlast the use of their recordings. A Rest lies on the same disk as the files, and
// goes back in time with them. The lineage gives that away only after a while, and until then the mark must.
const mostKept = 1024

// keep lets the mark of a recording that has just got a Rest stay, in place of the oldest such. It takes f.mu.
func (f *markFile) keep(id catalog.RecordingID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if _, marked := f.marks[id]; !marked {
		return
	}
	f.kept = slices.DeleteFunc(f.kept, func(other catalog.RecordingID) bool { return other == id })
	f.kept = append(f.kept, id)
	if len(f.kept) <= mostKept {
		return
	}
	oldest := f.kept[0]
	f.kept = f.kept[1:]
	if f.unused[oldest] {
		f.free(oldest)
	}
}

// releaseUnlessKept is for a recording that has been closed. It takes f.mu.
func (f *markFile) releaseUnlessKept(id catalog.RecordingID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.kept, id) {
		f.unused[id] = true
		return
	}
	f.free(id)
}
