package ledger

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// The mark file begins with "TDMK", a version byte and an owner in JSON, padded with zeros to
// headerSize. Slots follow: a recording's id (0 if free) and its end, each a uint64 in the
// machine's byte order. The file never leaves the machine, or outlives its boot.
const (
	markMagic  = "TDMK"
	headerSize = 512
	slotSize   = 16
	growBy     = 64 << 10 // a multiple of every page size
)

// commitKey, added to a recording's id, is the key under which the mark file and the clean record
// say how much of it is known to be committed.
const commitKey catalog.RecordingID = 1 << 63

// owner says under which conditions a mark file tells the truth.
type owner struct {
	Member catalog.MemberID `json:"member"`
	Boot   string           `json:"boot"`
	// Mount names the mount, because a remount can roll a file back along with the data.
	Mount string `json:"mount"`
}

// Mark is one recording's place in the mark file. That is a shared mapping, so setting it takes no
// system call and survives the death of the process.
type Mark struct{ *markSlots }

type markSlots struct {
	mu              sync.Mutex // keeps a write from being lost while the file is made again
	held, committed *slot
}

// Set must come before the acknowledgement that it allows, and before a cut that the catalog orders.
func (m Mark) Set(end batch.Position) { m.SetCommitted(end, 0) }

// SetCommitted is Set that also notes a commit position. That falls again only with the end.
func (m Mark) SetCommitted(end, commit batch.Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.committed.end.Store(min(uint64(end), max(uint64(commit), m.committed.end.Load())))
	m.held.end.Store(uint64(end))
}

// Committed returns how much of what the member holds is known to be committed.
func (m Mark) Committed() batch.Position {
	m.mu.Lock()
	defer m.mu.Unlock()
	return batch.Position(m.committed.end.Load())
}

type markFile struct {
	fs         vfs.FS
	member     catalog.MemberID
	dir, path  string
	defaultDir bool
	oldEnds    map[catalog.RecordingID]int64 // offsets in the last run's file, until create replaces it

	mu    sync.Mutex // comes before a mark's own lock
	table *slotTable
	marks map[catalog.RecordingID]Mark
}

func newMarkFile(fsys vfs.FS, runDir string, member catalog.MemberID) *markFile {
	dir := cmp.Or(runDir, filepath.Join(vfs.VolatileDir(), "tapedeck-"+string(member)))
	return &markFile{fs: fsys, member: member, dir: dir, path: filepath.Join(dir, string(member)+".mark"), defaultDir: runDir == ""}
}

func (f *markFile) owner() owner { return owner{f.member, f.fs.BootID(), f.fs.MountID(f.dir)} }

// readOld returns the last run's marks, or nil if there are none that count.
func (f *markFile) readOld() (Ends, error) {
	data, err := vfs.ReadFile(f.fs, f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the mark file: %w", err)
	}
	if f.fs.CheckPrivate(f.dir) != nil {
		return nil, nil // anyone may have written it
	}
	if len(data) < growBy || !bytes.HasPrefix(data, []byte(markMagic)) {
		return nil, nil
	}
	if found := data[len(markMagic)]; found > version {
		return nil, newerFormat(f.path, found)
	}
	var then owner
	err = json.Unmarshal(bytes.TrimRight(data[len(markMagic)+1:headerSize], "\x00"), &then)
	if err != nil || then != f.owner() || then.Boot == "" || then.Mount == "" {
		return nil, nil
	}
	ends := Ends{}
	f.oldEnds = map[catalog.RecordingID]int64{}
	for at := headerSize; at+slotSize <= len(data); at += slotSize {
		if id := catalog.RecordingID(binary.NativeEndian.Uint64(data[at:])); id != 0 {
			ends[id], f.oldEnds[id] = batch.Position(binary.NativeEndian.Uint64(data[at+8:])), int64(at+8)
		}
	}
	return ends, nil
}

func (f *markFile) lowerOld(key catalog.RecordingID, end batch.Position) error {
	offset, marked := f.oldEnds[key]
	if !marked {
		return nil
	}
	file, err := f.fs.OpenFile(f.path, os.O_WRONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	err = file.WriteAll(offset, binary.NativeEndian.AppendUint64(nil, uint64(end)))
	return errors.Join(err, file.Close())
}

// create fills a new file under another name, so that a crash leaves either the old marks or these.
func (f *markFile) create(ends, committed Ends) (err error) {
	f.marks, f.oldEnds = map[catalog.RecordingID]Mark{}, nil
	if f.table, err = f.newTable(); err != nil {
		return err
	}
	for id, end := range ends {
		mark, err := f.mark(id)
		if err != nil {
			return err
		}
		mark.SetCommitted(end, committed[id])
	}
	return f.fs.Rename(f.path+".tmp", f.path)
}

func (f *markFile) newTable() (table *slotTable, err error) {
	if err = f.fs.MakePrivateDir(f.dir); err == nil {
		err = f.fs.CheckPrivate(f.dir)
	}
	if err == nil {
		table, err = createTable(f.fs, f.path+".tmp", f.owner())
	}
	if err != nil {
		return nil, fmt.Errorf("make the mark file: %w; give a private folder on a tmpfs with --run-dir", err)
	}
	return table, nil
}

func (f *markFile) restore() (restored bool, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.table.file.IsAt(f.path) {
		return false, nil
	}
	table, err := f.newTable()
	if err != nil {
		return false, err
	}
	if err := table.reserve(2 * len(f.marks)); err != nil {
		return false, errors.Join(err, table.close())
	}
	for _, mark := range f.marks {
		mark.mu.Lock()
		mark.held, mark.committed = table.copyOf(mark.held), table.copyOf(mark.committed)
		mark.mu.Unlock()
	}
	old := f.table
	f.table = table
	return true, errors.Join(old.close(), f.fs.Rename(f.path+".tmp", f.path))
}

func (f *markFile) mark(id catalog.RecordingID) (Mark, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if mark, known := f.marks[id]; known {
		return mark, nil
	}
	if err := f.table.reserve(2); err != nil {
		return Mark{}, fmt.Errorf("grow the mark file %s: %w", f.path, err)
	}
	mark := Mark{&markSlots{held: f.table.take(id, 0), committed: f.table.take(id|commitKey, 0)}}
	f.marks[id] = mark
	return mark, nil
}

// commits returns what is known to be committed, under the keys that the clean record has for it.
func (f *markFile) commits() Ends {
	f.mu.Lock()
	defer f.mu.Unlock()
	commits := Ends{}
	for id, mark := range f.marks {
		if committed := mark.Committed(); committed > 0 {
			commits[id|commitKey] = committed
		}
	}
	return commits
}

func (f *markFile) release(id catalog.RecordingID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if mark, known := f.marks[id]; known {
		f.table.release(mark.held)
		f.table.release(mark.committed)
		delete(f.marks, id)
	}
}

func (f *markFile) close() error {
	table := f.table
	if table == nil {
		return nil
	}
	f.table, f.marks = nil, nil
	return table.close()
}

func (f *markFile) remove() error {
	if err := f.fs.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if f.defaultDir {
		_ = f.fs.Remove(f.dir) // only tidiness
	}
	return nil
}
