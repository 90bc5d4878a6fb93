package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
)

const (
	lineageFile = "lineage"
	// rememberedStarts is how many starts in a row may pass without the cluster hearing of any.
	rememberedStarts = 32
)

type lineageRecord struct {
	Member catalog.MemberID `json:"member"`
	// File is the very file that this record was written to.
	File   vfs.FileID `json:"file"`
	Starts Starts     `json:"starts"`
	// Standing is what the member's recordings get once it has caught up with the catalog.
	Standing Standing `json:"standing,omitempty"`
}

// Starts is a member's latest starts, oldest first.
type Starts []catalog.Start

// Lack reports whether the cluster's record of a start proves that the directory has missed one.
func (s Starts) Lack(known catalog.Start) bool {
	neverHeard := known.Number == 0
	tooOldToTell := len(s) > 0 && known.Number < s[0].Number
	return !neverHeard && !tooOldToTell && !slices.Contains(s, known)
}

// Lineage tells whether a data directory is the one that its member last ran in. A copy may be a
// backup, and so may have forgotten votes and acknowledgements. It is safe for concurrent use.
type Lineage struct {
	fs   vfs.FS
	ids  ids.Source
	path string

	// Each Raft connection begins with the record, so reading it must not wait for a write to a slow disk.
	record atomic.Pointer[lineageRecord]
	mu     sync.Mutex // held while the record is changed and written
}

// OpenLineage reads a directory's lineage, and changes nothing.
func OpenLineage(fsys vfs.FS, source ids.Source, dataDir string, member catalog.MemberID) (*Lineage, error) {
	l := &Lineage{fs: fsys, ids: source, path: filepath.Join(dataDir, lineageFile)}
	own := &lineageRecord{Member: member}
	l.record.Store(own)
	file, err := l.fs.Identify(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err != nil {
		return nil, err
	}
	record, intact, err := readRecord[lineageRecord](fsys, l.path)
	if err != nil {
		return l, err
	}
	if intact && record.Member != member {
		return l, nil // a new id has no past to forget
	}
	own.Starts = record.Starts
	own.Standing = record.Standing
	if record.File != file { // the record was copied, or is damaged
		own.Standing = max(record.Standing, Unsure)
	}
	return l, nil
}

// Standing is Unsure for a copy, and Suspect for a directory that is known to have gone back in time.
func (l *Lineage) Standing() Standing { return l.record.Load().Standing }

// Starts returns the starts that are on the disk.
func (l *Lineage) Starts() Starts { return l.record.Load().Starts }

// CountStart adds a start, after which every earlier backup is behind. A running member therefore
// also counts one now and then. On a full disk the count stays as it is.
func (l *Lineage) CountStart() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	starts := l.Starts()
	var last catalog.Start
	if len(starts) > 0 {
		last = starts[len(starts)-1]
	}
	kept := starts[max(0, len(starts)-rememberedStarts+1):]
	next := *l.record.Load()
	next.Starts = append(slices.Clone(kept), l.startAfter(last.Number))
	if err := l.save(next); !vfs.OutOfSpace(err) {
		return err
	}
	return nil
}

// WentBack notes that the cluster knows of a start that this directory does not.
func (l *Lineage) WentBack(knownNumber uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := *l.record.Load()
	next.Standing = Suspect
	next.Starts = Starts{l.startAfter(knownNumber)}
	// Unlike a count, this cannot wait for room: a member that went on without it might vote twice in one term.
	if err := l.save(next); err != nil {
		return fmt.Errorf("note that the data directory has gone back in time: %w; "+
			"mend its disk or make room there, and start the member again", err)
	}
	return nil
}

// Settle ends the doubt, once the list of suspects has taken that standing over. On a full disk the
// next start doubts again.
func (l *Lineage) Settle(takenOver Standing) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := *l.record.Load()
	if next.Standing > takenOver {
		return nil // it has got worse meanwhile
	}
	next.Standing = Trusted
	l.record.Store(&next)
	if err := l.save(next); !vfs.OutOfSpace(err) {
		return err
	}
	return nil
}

func (l *Lineage) startAfter(number uint64) catalog.Start {
	return catalog.Start{Number: number + 1, Token: l.ids.StartToken()}
}

// save always makes a new file, and writes that file's identity into it. So a backup is told from the
// original even if it is restored in place: it names an earlier file. It needs l.mu.
func (l *Lineage) save(next lineageRecord) error {
	temporary := l.path + ".tmp"
	if err := l.fs.RemoveAll(temporary); err != nil {
		return err
	}
	file, err := l.fs.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	next.File, err = l.fs.Identify(temporary)
	if err == nil {
		err = file.WriteAll(0, encodeRecord(next))
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := l.fs.Rename(temporary, l.path); err != nil {
		return err
	}
	err = l.fs.SyncDir(filepath.Dir(l.path))
	l.record.Store(&next) // only now, or the cluster might hear of a start that a power loss then undoes
	return err
}
