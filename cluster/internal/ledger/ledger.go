// Package ledger is a member's memory of what it has acknowledged, which is what makes sync level 0
// safe: a member that may have lost such messages knows it, and says so.
//
// It has three parts. The mark file, in the run directory, holds the ends acknowledged since the
// machine started. The clean record, "clean" in the data directory, holds them after an orderly
// stop. And "suspect" lists the recordings for which the member must not be believed.
package ledger

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	cleanFile   = "clean"
	suspectFile = "suspect"
)

// Ends is a position for each recording.
type Ends map[catalog.RecordingID]batch.Position

// Ledger is safe for concurrent use.
type Ledger struct {
	dataDir string
	marks   *markFile

	acknowledged Ends // before this start; nil if nothing says
	forgetful    bool // the list of suspects was missing or damaged

	saving sync.Mutex // comes before mu
	listed bool       // there is a list on disk; guarded by saving
	mu     sync.Mutex
	// saved is the list on disk. A recording leaves suspects first, and saved at the next Save.
	suspects, saved map[catalog.RecordingID]bool
}

// Open reads what earlier runs left, and changes nothing. An empty runDir means the default.
func Open(dataDir, runDir string, member catalog.MemberID) (*Ledger, error) {
	l := &Ledger{dataDir: dataDir, marks: newMarkFile(runDir, member), suspects: map[catalog.RecordingID]bool{}}
	suspects, intact, err := readRecord[[]catalog.RecordingID](filepath.Join(dataDir, suspectFile))
	if err != nil {
		return nil, err
	}
	for _, id := range suspects {
		l.suspects[id] = true
	}
	l.forgetful, l.listed, l.saved = !intact, intact, maps.Clone(l.suspects)

	clean, stoppedCleanly, err := readRecord[Ends](filepath.Join(dataDir, cleanFile))
	if err != nil {
		return nil, err
	}
	if l.acknowledged, err = l.marks.readOld(); stoppedCleanly && l.acknowledged == nil {
		l.acknowledged = Ends{}
	}
	for id, end := range clean {
		l.acknowledged[id] = max(l.acknowledged[id], end)
	}
	return l, err
}

// Acknowledged returns how far the member had acknowledged a recording before this start, as far as
// anything says, and whether it must be suspect whatever its files hold.
func (l *Ledger) Acknowledged(r *catalog.Recording) (end batch.Position, doubtful bool) {
	return l.acknowledged[r.ID], l.forgetful || l.acknowledged == nil && r.SyncLevel == catalog.SyncNone
}

// LowerOldMark is Mark.Set for a cut that the catalog orders before Activate.
func (l *Ledger) LowerOldMark(id catalog.RecordingID, end batch.Position) error {
	if l.acknowledged[id] <= end {
		return nil
	}
	return l.marks.lowerOld(id, end)
}

// Activate replaces the old evidence with a mark file for this run. Every suspicion that the old
// evidence gave rise to must have been passed to Suspect.
func (l *Ledger) Activate(ends Ends) error {
	if l.forgetful {
		// Without room for a list, the next start is as careful as this one.
		if err := l.Save(); err != nil && !vfs.OutOfSpace(err) {
			return err
		}
	}
	if err := l.marks.create(ends); err != nil {
		return err
	}
	if err := os.Remove(filepath.Join(l.dataDir, cleanFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return vfs.OS().SyncDir(l.dataDir)
}

// Mark returns a recording's place in the mark file, giving it one if need be.
func (l *Ledger) Mark(id catalog.RecordingID) (Mark, error) { return l.marks.mark(id) }

// Forget drops a purged recording. Its Mark must not be used again.
func (l *Ledger) Forget(id catalog.RecordingID) {
	l.marks.release(id)
	l.Trust(id)
}

// Suspect returns once the suspicion is synced.
func (l *Ledger) Suspect(ids ...catalog.RecordingID) error {
	l.mu.Lock()
	for _, id := range ids {
		l.suspects[id] = true
	}
	l.mu.Unlock()
	if err := l.Save(); !vfs.OutOfSpace(err) {
		return err
	}
	return l.dropList()
}

// dropList records a suspicion on a full disk: without a list, a restart is suspect everywhere.
func (l *Ledger) dropList() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.listed = false
	return errors.Join(os.RemoveAll(filepath.Join(l.dataDir, suspectFile)), vfs.OS().SyncDir(l.dataDir))
}

// Trust lifts a suspicion. It would come back with a restart until Save has been called.
func (l *Ledger) Trust(id catalog.RecordingID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.suspects, id)
}

// Suspected reports whether a restart would find the member suspect for a recording.
func (l *Ledger) Suspected(id catalog.RecordingID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saved[id] || l.suspects[id]
}

// Save syncs the list of suspects if it has changed.
func (l *Ledger) Save() error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	next, unchanged := maps.Clone(l.suspects), maps.Equal(l.suspects, l.saved)
	l.mu.Unlock()
	if unchanged && l.listed {
		return nil
	}
	if err := writeRecord(filepath.Join(l.dataDir, suspectFile), slices.Sorted(maps.Keys(next))); err != nil {
		l.listed = false // the file may hold either list
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.saved, l.listed = next, true
	return nil
}

// CloseClean records ends that are all synced, after which the mark file is not needed.
func (l *Ledger) CloseClean(ends Ends) error {
	if err := errors.Join(l.Save(), writeRecord(filepath.Join(l.dataDir, cleanFile), ends)); err != nil {
		return errors.Join(err, l.Close())
	}
	return errors.Join(l.Close(), l.marks.remove())
}

// Close leaves the mark file for the next start.
func (l *Ledger) Close() error { return l.marks.close() }

// Reset declares a stopped member's synced ends to be the whole truth.
func Reset(dataDir string, ends Ends) error {
	return errors.Join(
		writeRecord(filepath.Join(dataDir, cleanFile), ends),
		writeRecord(filepath.Join(dataDir, suspectFile), []catalog.RecordingID{}))
}
