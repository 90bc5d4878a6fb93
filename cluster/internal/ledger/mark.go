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
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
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

// owner says under which conditions a mark file tells the truth.
type owner struct {
	Member catalog.MemberID `json:"member"`
	Boot   string           `json:"boot"`
	// Mount names the mount, because a remount can roll a file back along with the data.
	Mount string `json:"mount"`
}

type slot struct{ id, end atomic.Uint64 }

// Mark is one recording's acknowledged end. It is a shared mapping, so setting it takes no system
// call and survives the death of the process.
type Mark struct{ slot *slot }

// Set must come before the acknowledgement that it allows, and before a cut that the catalog orders.
func (m Mark) Set(end batch.Position) { m.slot.end.Store(uint64(end)) }

type markFile struct {
	member     catalog.MemberID
	dir, path  string
	defaultDir bool
	oldEnds    map[catalog.RecordingID]int64 // offsets in the last run's file, until create replaces it

	mu       sync.Mutex
	file     *os.File
	mappings [][]byte
	slots    map[catalog.RecordingID]*slot
	free     []*slot
}

func newMarkFile(runDir string, member catalog.MemberID) *markFile {
	dir := cmp.Or(runDir, filepath.Join(volatileDir(), "tapedeck-"+string(member)))
	return &markFile{member: member, dir: dir, path: filepath.Join(dir, string(member)+".mark"), defaultDir: runDir == ""}
}

func (f *markFile) owner() owner { return owner{f.member, bootID(), mountID(f.dir)} }

// readOld returns the last run's marks, or nil if there are none that count.
func (f *markFile) readOld() (Ends, error) {
	data, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the mark file: %w", err)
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

func (f *markFile) lowerOld(id catalog.RecordingID, end batch.Position) error {
	offset, marked := f.oldEnds[id]
	if !marked {
		return nil
	}
	file, err := os.OpenFile(f.path, os.O_WRONLY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(end)), offset)
	return errors.Join(err, file.Close())
}

// create fills a new file under another name, so that a crash leaves either the old marks or these.
func (f *markFile) create(ends Ends) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("make the mark file: %w; give a writable tmpfs with --run-dir", err)
		}
	}()
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	if f.file, err = os.OpenFile(f.path+".tmp", os.O_RDWR|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, 0o600); err != nil {
		return err
	}
	f.slots, f.oldEnds = map[catalog.RecordingID]*slot{}, nil
	if err := f.grow(); err != nil {
		return err
	}
	header, err := json.Marshal(f.owner())
	if err != nil {
		return err
	}
	copy(f.mappings[0][:headerSize], append(append([]byte(markMagic), version), header...))
	for id, end := range ends {
		mark, err := f.mark(id)
		if err != nil {
			return err
		}
		mark.Set(end)
	}
	return os.Rename(f.path+".tmp", f.path)
}

func (f *markFile) grow() error {
	offset := int64(len(f.mappings)) * growBy
	// Writing the pages now turns a full tmpfs into an error rather than a later SIGBUS.
	if _, err := f.file.WriteAt(make([]byte, growBy), offset); err != nil {
		return err
	}
	mapping, err := unix.Mmap(int(f.file.Fd()), offset, growBy, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	f.mappings = append(f.mappings, mapping)
	for at := growBy - slotSize; at >= 0 && offset+int64(at) >= headerSize; at -= slotSize {
		f.free = append(f.free, (*slot)(unsafe.Pointer(&mapping[at])))
	}
	return nil
}

func (f *markFile) mark(id catalog.RecordingID) (Mark, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s, known := f.slots[id]; known {
		return Mark{s}, nil
	}
	if len(f.free) == 0 {
		if err := f.grow(); err != nil {
			return Mark{}, fmt.Errorf("grow the mark file %s: %w", f.path, err)
		}
	}
	s := f.free[len(f.free)-1]
	f.free, f.slots[id] = f.free[:len(f.free)-1], s
	s.end.Store(0)
	s.id.Store(uint64(id))
	return Mark{s}, nil
}

func (f *markFile) release(id catalog.RecordingID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s, known := f.slots[id]; known {
		s.id.Store(0)
		f.free = append(f.free, s)
		delete(f.slots, id)
	}
}

func (f *markFile) close() (err error) {
	for _, mapping := range f.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	if f.file != nil {
		err = errors.Join(err, f.file.Close())
	}
	f.mappings, f.file = nil, nil
	return err
}

func (f *markFile) remove() error {
	if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if f.defaultDir {
		_ = os.Remove(f.dir) // only tidiness
	}
	return nil
}
