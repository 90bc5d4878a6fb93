// Package ledger is a member's memory of what it has acknowledged, which is what makes sync level 0
// safe: a member that may have lost such messages knows it, and says so.
//
// It has three parts. The mark file, in the run directory, holds the ends acknowledged since the
// machine started. The clean record, "clean" in the data directory, holds them after an orderly
// stop. And "suspect" lists the recordings for which the member must not be believed.
//
// Beside those it keeps what else a member must remember about itself: its directory's lineage, the
// losses that it has found, and the scrub's place.
package ledger

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const (
	cleanFile   = "clean"
	suspectFile = "suspect"
)

// Ends is a position for each recording.
type Ends map[catalog.RecordingID]batch.Position

// Standing is how far a member's word on the end of a recording counts.
type Standing uint8

// The standings, from best to worst.
const (
	Trusted Standing = iota
	// Unsure means that nothing shows a loss and nothing rules one out. Its word counts only once
	// every voter has given theirs, and none is suspect.
	Unsure
	Suspect
)

// Ledger is safe for concurrent use.
type Ledger struct {
	fs      vfs.FS
	dataDir string
	marks   *markFile

	acknowledged Ends // before this start; nil if nothing says
	committed    Ends // of that, what the member knew to be committed
	clean        Ends // the clean record alone
	forgetful    bool // the list of suspects was missing or damaged

	saving sync.Mutex // comes before mu
	listed bool       // there is a list on disk; guarded by saving
	mu     sync.Mutex
	// saved is the list on disk. A recording leaves suspects first, and saved at the next Save.
	suspects, saved map[catalog.RecordingID]Standing
	losses          []api.FoundLoss
}

// Open reads what earlier runs left, and changes nothing. An empty runDir means the default.
func Open(fsys vfs.FS, dataDir, runDir string, member catalog.MemberID) (*Ledger, error) {
	l := &Ledger{fs: fsys, dataDir: dataDir, marks: newMarkFile(fsys, runDir, member), committed: Ends{}}
	suspects, intact, err := readRecord[[]catalog.RecordingID](fsys, filepath.Join(dataDir, suspectFile))
	if err != nil {
		return nil, err
	}
	l.suspects = decodeSuspects(suspects)
	l.forgetful, l.listed, l.saved = !intact, intact, maps.Clone(l.suspects)
	if l.losses, _, err = readRecord[[]api.FoundLoss](fsys, filepath.Join(dataDir, lossesFile)); err != nil {
		return nil, err
	}
	clean, stoppedCleanly, err := readRecord[Ends](fsys, filepath.Join(dataDir, cleanFile))
	if err != nil {
		return nil, err
	}
	l.clean = clean
	marked, err := l.marks.readOld()
	if stoppedCleanly || marked != nil {
		l.acknowledged = Ends{}
	}
	for _, evidence := range []Ends{marked, clean} {
		for key, end := range evidence {
			if id := key &^ commitKey; key == id {
				l.acknowledged[id] = max(l.acknowledged[id], end)
			} else {
				l.committed[id] = max(l.committed[id], end)
			}
		}
	}
	return l, err
}

// The list of suspects names a recording twice if the member is only unsure of it. A release that
// does not know the difference then reads it as suspect, which is the safe side.
func encodeSuspects(standings map[catalog.RecordingID]Standing) (list []catalog.RecordingID) {
	for _, id := range slices.Sorted(maps.Keys(standings)) {
		list = append(list, id)
		if standings[id] == Unsure {
			list = append(list, id)
		}
	}
	return list
}

func decodeSuspects(list []catalog.RecordingID) map[catalog.RecordingID]Standing {
	standings := map[catalog.RecordingID]Standing{}
	for _, id := range list {
		if standings[id] == Trusted {
			standings[id] = Suspect
		} else {
			standings[id] = Unsure
		}
	}
	return standings
}

// HasEvidence reports whether a mark file or a clean record says what was acknowledged before this start.
func (l *Ledger) HasEvidence() bool { return l.acknowledged != nil }

// Committed returns how far the member had known its copy of a recording to be committed before this start.
func (l *Ledger) Committed(id catalog.RecordingID) batch.Position { return l.committed[id] }

// ForgetMarkedCommits is for a directory that may be a backup. The mark file may then speak of later
// messages than those that the directory has at the same positions.
func (l *Ledger) ForgetMarkedCommits() {
	for id := range l.committed {
		l.committed[id] = l.clean[id|commitKey]
	}
}

// Acknowledged returns how far the member had acknowledged a recording before this start, as far as
// anything says, and whether it must be suspect whatever its files hold.
func (l *Ledger) Acknowledged(r *catalog.Recording) (end batch.Position, doubtful bool) {
	return l.acknowledged[r.ID], l.forgetful || l.acknowledged == nil && r.SyncLevel == catalog.SyncNone
}

// LowerOldMark is Mark.Set for a cut that the catalog orders before Activate.
func (l *Ledger) LowerOldMark(id catalog.RecordingID, end batch.Position) error {
	if l.committed[id] > end {
		if err := l.marks.lowerOld(id|commitKey, end); err != nil {
			return err
		}
	}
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
	if err := l.marks.create(ends, l.committed); err != nil {
		return err
	}
	if err := l.fs.Remove(filepath.Join(l.dataDir, cleanFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return l.fs.SyncDir(l.dataDir)
}

// Mark returns a recording's place in the mark file, giving it one if need be.
func (l *Ledger) Mark(id catalog.RecordingID) (Mark, error) { return l.marks.mark(id) }

// RestoreMarks makes the mark file again if something has deleted it, and reports whether it had to.
func (l *Ledger) RestoreMarks() (restored bool, err error) { return l.marks.restore() }

// Forget drops a purged recording. Its Mark must not be used again.
func (l *Ledger) Forget(id catalog.RecordingID) {
	l.marks.release(id)
	l.Trust(id)
}

// Suspect returns once the suspicion is synced.
func (l *Ledger) Suspect(ids ...catalog.RecordingID) error { return l.Lower(Suspect, ids...) }

// Lower makes the member's standing no better than the given one, and returns once that is synced.
func (l *Ledger) Lower(to Standing, ids ...catalog.RecordingID) error {
	l.mu.Lock()
	for _, id := range ids {
		l.suspects[id] = max(l.suspects[id], to)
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
	return errors.Join(l.fs.RemoveAll(filepath.Join(l.dataDir, suspectFile)), l.fs.SyncDir(l.dataDir))
}

// Trust lifts a suspicion. It would come back with a restart until Save has been called.
func (l *Ledger) Trust(id catalog.RecordingID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.suspects, id)
}

// Suspected reports whether a restart would find the member less than trusted for a recording.
func (l *Ledger) Suspected(id catalog.RecordingID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.saved[id] != Trusted || l.suspects[id] != Trusted
}

// Standing returns the member's present standing in a recording.
func (l *Ledger) Standing(id catalog.RecordingID) Standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.suspects[id]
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
	if err := writeRecord(l.fs, filepath.Join(l.dataDir, suspectFile), encodeSuspects(next)); err != nil {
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
	clean := l.marks.commits()
	maps.Copy(clean, ends)
	if err := errors.Join(l.Save(), writeRecord(l.fs, filepath.Join(l.dataDir, cleanFile), clean)); err != nil {
		return errors.Join(err, l.Close())
	}
	return errors.Join(l.Close(), l.marks.remove())
}

// Close leaves the mark file for the next start.
func (l *Ledger) Close() error { return l.marks.close() }

// Reset declares a stopped member's synced ends to be the whole truth.
func Reset(fsys vfs.FS, dataDir string, ends Ends) error {
	return errors.Join(
		fsys.RemoveAll(filepath.Join(dataDir, lineageFile)),
		writeRecord(fsys, filepath.Join(dataDir, cleanFile), ends),
		writeRecord(fsys, filepath.Join(dataDir, suspectFile), []catalog.RecordingID{}))
}
