package ledger

import (
	"maps"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Rest describes the files of a stopped recording that were whole, synced and swept when the member last
// had them open. It stands in for the recording's mark, and lets a start leave the files alone.
type Rest struct {
	Shape Shape
	End   batch.Position
	Bytes int64
	// The first segment ends at FirstEnd, with a message of the time FirstNewest. Retention goes by those.
	FirstEnd    batch.Position
	FirstNewest batch.Time
}

// restingList is the recordings that have a Rest.
type restingList struct {
	saving sync.Mutex // guards file, and comes before mu
	file   restingFile

	mu      sync.Mutex // guards the rest, and is never held over a write to the disk
	rests   map[catalog.RecordingID]Rest
	bytes   int64                 // of all the rests
	unsaved []catalog.RecordingID // whose entries have changed since the last save
}

// Resting returns a recording's Rest, if it has one.
func (l *Ledger) Resting(id catalog.RecordingID) (Rest, bool) {
	l.resting.mu.Lock()
	defer l.resting.mu.Unlock()
	rest, found := l.resting.rests[id]
	return rest, found
}

// RestingIDs lists the recordings that have a Rest, in order.
func (l *Ledger) RestingIDs() []catalog.RecordingID {
	l.resting.mu.Lock()
	ids := slices.AppendSeq(make([]catalog.RecordingID, 0, len(l.resting.rests)), maps.Keys(l.resting.rests))
	l.resting.mu.Unlock()
	slices.Sort(ids)
	return ids
}

// RestingBytes is the size of all recordings that have a Rest.
func (l *Ledger) RestingBytes() int64 {
	l.resting.mu.Lock()
	defer l.resting.mu.Unlock()
	return l.resting.bytes
}

// SetRest gives a recording a Rest. Until SaveRests, a restart would have to open the recording.
func (l *Ledger) SetRest(id catalog.RecordingID, rest Rest) {
	if l.resting.set(id, rest) {
		l.marks.keep(id)
	}
}

// set reports whether the Rest is new. It takes list.mu.
func (list *restingList) set(id catalog.RecordingID, rest Rest) bool {
	list.mu.Lock()
	defer list.mu.Unlock()
	old := list.rests[id]
	if old == rest {
		return false
	}
	list.rests[id] = rest
	list.bytes += rest.Bytes - old.Bytes
	list.unsaved = append(list.unsaved, id)
	return true
}

// EndRest takes a recording's Rest away, and returns once that is synced. It must come before any change
// to the files. Otherwise a crash could leave them half changed, under a Rest that fits the catalog again.
func (l *Ledger) EndRest(id catalog.RecordingID) error {
	if !l.resting.remove(id) {
		return nil
	}
	return l.SaveRests()
}

// RestStands reports whether a start may leave a recording alone.
func (l *Ledger) RestStands(r *catalog.Recording) bool {
	rest, _ := l.Resting(r.ID)
	return rest.Shape == ShapeOf(r) && !l.forgetful && !l.Suspected(r.ID)
}

// KeepRests is EndRest, before Activate, for all but some recordings, which are in order. What an ended
// rest says was held and committed counts like a mark, unless there is a mark, which is then the newer.
func (l *Ledger) KeepRests(kept []catalog.RecordingID) error {
	if err := l.resting.file.sync(); err != nil {
		return err
	}
	for _, id := range l.RestingIDs() {
		if _, keep := slices.BinarySearch(kept, id); keep {
			continue
		}
		rest, _ := l.Resting(id)
		l.resting.remove(id)
		if _, marked := l.acknowledged[id]; !marked {
			l.rested[id] = rest.End
			l.committed[id] = rest.End
		}
	}
	return l.SaveRests()
}

// remove reports whether the recording had a Rest. It takes list.mu.
func (list *restingList) remove(id catalog.RecordingID) bool {
	list.mu.Lock()
	defer list.mu.Unlock()
	rest, had := list.rests[id]
	if had {
		delete(list.rests, id)
		list.bytes -= rest.Bytes
		list.unsaved = append(list.unsaved, id)
	}
	return had
}

// SaveRests syncs what has changed. If it cannot, it removes the file, which only makes the next start
// open every recording. It fails if it cannot do that either.
func (l *Ledger) SaveRests() error {
	list := &l.resting
	list.saving.Lock()
	defer list.saving.Unlock()
	entries, whole := list.takeUnsaved()
	var err error
	switch {
	case whole:
		err = list.file.replace(entries)
	case len(entries) > 0:
		err = list.file.append(entries)
	}
	if err != nil {
		return list.file.remove()
	}
	return nil
}

// takeUnsaved encodes the changes, or the whole list if the file is to be written afresh. It needs
// list.saving, and takes list.mu.
func (list *restingList) takeUnsaved() (entries []byte, whole bool) {
	list.mu.Lock()
	defer list.mu.Unlock()
	ids := list.unsaved
	list.unsaved = nil
	whole = len(ids) > 0 && list.file.wantsReplacing(len(list.rests))
	if whole {
		ids = slices.Sorted(maps.Keys(list.rests))
	}
	entries = make([]byte, 0, len(ids)*restSize)
	for _, id := range ids {
		entries = appendRest(entries, id, list.rests[id])
	}
	return entries, whole
}
