package ledger

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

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

// dropList records a suspicion on a full disk: without a list, a restart is suspect everywhere. It
// takes l.saving.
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
	next := maps.Clone(l.suspects)
	unchanged := maps.Equal(l.suspects, l.saved)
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
	l.saved = next
	l.listed = true
	return nil
}

// encodeSuspects names a recording twice if the member is only unsure of it. A release that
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
