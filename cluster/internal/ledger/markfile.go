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

// markFile is the file that holds the marks. readOld, lowerOld and create come before it is shared, and
// close and remove after, so they need no lock.
type markFile struct {
	fs         vfs.FS
	member     catalog.MemberID
	dir, path  string
	defaultDir bool
	oldEnds    map[catalog.RecordingID]int64 // offsets in the last run's file, until create replaces it

	mu    sync.Mutex // guards the rest; it comes before a mark's own lock
	table *slotTable
	marks map[catalog.RecordingID]Mark
	// kept is the recordings that have last got a Rest, oldest first. Of those, unused has the ones that are closed.
	kept   []catalog.RecordingID
	unused map[catalog.RecordingID]bool
}

func newMarkFile(fsys vfs.FS, runDir string, member catalog.MemberID) *markFile {
	dir := cmp.Or(runDir, filepath.Join(vfs.VolatileDir(), "tapedeck-"+string(member)))
	return &markFile{
		fs:         fsys,
		member:     member,
		dir:        dir,
		path:       filepath.Join(dir, string(member)+".mark"),
		defaultDir: runDir == "",
		unused:     map[catalog.RecordingID]bool{},
	}
}

func (f *markFile) owner() owner {
	return owner{Member: f.member, Boot: f.fs.BootID(), Mount: f.fs.MountID(f.dir)}
}

// readOld returns the last run's marks, or nil if there are none that count.
func (f *markFile) readOld() (Ends, error) {
	data, err := vfs.ReadFile(f.fs, f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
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
	if !f.ownsHeader(data[len(markMagic)+1 : headerSize]) {
		return nil, nil
	}
	ends := Ends{}
	f.oldEnds = map[catalog.RecordingID]int64{}
	for at := headerSize; at+slotSize <= len(data); at += slotSize {
		key := catalog.RecordingID(binary.NativeEndian.Uint64(data[at:]))
		if key == 0 {
			continue
		}
		endAt := at + 8
		ends[key] = batch.Position(binary.NativeEndian.Uint64(data[endAt:]))
		f.oldEnds[key] = int64(endAt)
	}
	return ends, nil
}

// ownsHeader reports whether a file was written by this member, in this boot and on this mount.
func (f *markFile) ownsHeader(padded []byte) bool {
	var writer owner
	if err := json.Unmarshal(bytes.TrimRight(padded, "\x00"), &writer); err != nil {
		return false
	}
	machineKnown := writer.Boot != "" && writer.Mount != ""
	return machineKnown && writer == f.owner()
}

// lowerOld writes into the last run's file.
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
	f.marks = map[catalog.RecordingID]Mark{}
	f.oldEnds = nil
	f.table, err = f.newTable()
	if err != nil {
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

// newTable makes an empty file under the temporary name.
func (f *markFile) newTable() (table *slotTable, err error) {
	err = f.fs.MakePrivateDir(f.dir)
	if err == nil {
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

// restore moves every mark to a new file if the present one has lost its name. It takes f.mu, and each
// mark's lock under that.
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
		mark.moveTo(table)
	}
	old := f.table
	f.table = table
	return true, errors.Join(old.close(), f.fs.Rename(f.path+".tmp", f.path))
}

// mark returns a recording's mark, and makes it if need be. It takes f.mu.
func (f *markFile) mark(id catalog.RecordingID) (Mark, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if mark, known := f.marks[id]; known {
		delete(f.unused, id)
		return mark, nil
	}
	if err := f.table.reserve(2); err != nil {
		return Mark{}, fmt.Errorf("grow the mark file %s: %w", f.path, err)
	}
	mark := Mark{slots: &markSlots{held: f.table.take(id, 0), committed: f.table.take(id|commitKey, 0)}}
	f.marks[id] = mark
	return mark, nil
}

// commits returns what is known to be committed, under the keys that the clean record has for it. It takes
// f.mu, and each mark's lock under that.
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

// release frees a recording's slots. It takes f.mu.
func (f *markFile) release(id catalog.RecordingID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.free(id)
}

// free needs f.mu.
func (f *markFile) free(id catalog.RecordingID) {
	delete(f.unused, id)
	if mark, known := f.marks[id]; known {
		f.table.release(mark.slots.held)
		f.table.release(mark.slots.committed)
		delete(f.marks, id)
	}
}

func (f *markFile) close() error {
	table := f.table
	if table == nil {
		return nil
	}
	f.table = nil
	f.marks = nil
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
