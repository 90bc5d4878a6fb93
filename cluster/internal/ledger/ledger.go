// Package ledger is a member's memory of what it has acknowledged, which is what makes sync level 0
// safe: a member that may have lost such messages knows it, and says so.
//
// It has four parts. The mark file, in the run directory, holds the ends acknowledged since the
// machine started. The clean record, "clean" in the data directory, holds them after an orderly
// stop. "suspect" lists the recordings for which the member must not be believed. And "resting" lists the
// stopped recordings that it holds whole, which need none of the other three.
//
// Beside those it keeps what else a member must remember about itself: its directory's lineage, the
// losses that it has found, and the scrub's place.
//
// Its locks come in four orders that never meet: Ledger.saving before Ledger.mu, markFile.mu before a
// mark's own lock, restingList.saving before restingList.mu, and Lineage.mu alone. Every exported method
// takes what it needs, and under a lock calls nothing outside this package but the filesystem and the
// source of ids.
package ledger

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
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

// Ledger is safe for concurrent use once Activate has returned, and until it is closed.
type Ledger struct {
	fs      vfs.FS
	dataDir string
	marks   *markFile
	resting restingList

	// What earlier runs left. It does not change after Activate.
	acknowledged Ends // nil if nothing says
	committed    Ends // of that, what the member knew to be committed
	clean        Ends // the clean record alone
	rested       Ends // from the rests that KeepRests has ended
	forgetful    bool // the list of suspects was missing or damaged

	// saving lets one goroutine at a time write the list of suspects or of losses, and guards listed.
	saving sync.Mutex
	listed bool // there is a list of suspects on the disk, and it says what saved does

	// mu guards the rest, and is never held over a write to the disk.
	mu       sync.Mutex
	suspects map[catalog.RecordingID]Standing // the present standings, less those that are Trusted
	saved    map[catalog.RecordingID]Standing // the same as of the last Save
	losses   []api.FoundLoss
}

// Open reads what earlier runs left, and changes nothing. An empty runDir means the default.
func Open(fsys vfs.FS, dataDir, runDir string, member catalog.MemberID) (*Ledger, error) {
	l := &Ledger{fs: fsys, dataDir: dataDir, marks: newMarkFile(fsys, runDir, member), committed: Ends{}}
	if err := l.readRests(); err != nil {
		return nil, err
	}
	suspects, intact, err := readRecord[[]catalog.RecordingID](fsys, filepath.Join(dataDir, suspectFile))
	if err != nil {
		return nil, err
	}
	l.suspects = decodeSuspects(suspects)
	l.saved = maps.Clone(l.suspects)
	l.listed = intact
	l.forgetful = !intact

	l.losses, _, err = readRecord[[]api.FoundLoss](fsys, filepath.Join(dataDir, lossesFile))
	if err != nil {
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
			id := key &^ commitKey
			if key == id {
				l.acknowledged[id] = max(l.acknowledged[id], end)
			} else {
				l.committed[id] = max(l.committed[id], end)
			}
		}
	}
	return l, err
}

func (l *Ledger) readRests() (err error) {
	l.rested = Ends{}
	l.resting.file = restingFile{fs: l.fs, path: filepath.Join(l.dataDir, restingName)}
	l.resting.rests, err = l.resting.file.read()
	for _, rest := range l.resting.rests {
		l.resting.bytes += rest.Bytes
	}
	return err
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
	// Without a mark or a clean record there may have been a power loss, which only level 0 does not survive.
	mayHaveLost := !l.HasEvidence() && r.SyncLevel == catalog.SyncNone
	return max(l.acknowledged[r.ID], l.rested[r.ID]), l.forgetful || mayHaveLost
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
// evidence gave rise to must have been passed to Lower.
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

// Unmark frees the place of a recording that has a Rest, once that is no longer among the newest. Its Mark
// must not be used again.
func (l *Ledger) Unmark(id catalog.RecordingID) { l.marks.releaseUnlessKept(id) }

// Forget drops a purged recording. Its Mark must not be used again.
func (l *Ledger) Forget(id catalog.RecordingID) {
	l.marks.release(id)
	l.resting.remove(id)
	l.Trust(id)
}

// CloseClean records ends that are all synced, after which the mark file is not needed.
func (l *Ledger) CloseClean(ends Ends) error {
	clean := l.marks.commits()
	maps.Copy(clean, ends)
	saveErr := errors.Join(l.Save(), l.SaveRests())
	writeErr := writeRecord(l.fs, filepath.Join(l.dataDir, cleanFile), clean)
	if err := errors.Join(saveErr, writeErr); err != nil {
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
		fsys.RemoveAll(filepath.Join(dataDir, restingName)),
		writeRecord(fsys, filepath.Join(dataDir, cleanFile), ends),
		writeRecord(fsys, filepath.Join(dataDir, suspectFile), []catalog.RecordingID{}))
}
