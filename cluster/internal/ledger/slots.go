package ledger

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// slot is one entry of the mark file: a key, which is 0 while the slot is free, and a position.
type slot struct{ key, end atomic.Uint64 }

// slotTable is a mark file, mapped into memory. Its owner orders the calls.
type slotTable struct {
	file     *os.File
	mappings [][]byte
	free     []*slot
}

func createTable(path string, owner owner) (*slotTable, error) {
	header, err := json.Marshal(owner)
	if err != nil {
		return nil, err
	}
	// A file that is left under this name may still be mapped, so it is replaced rather than emptied.
	if err := unix.Unlink(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	t := &slotTable{file: file}
	if err := t.grow(); err != nil {
		return nil, errors.Join(err, t.close())
	}
	copy(t.mappings[0][:headerSize], append(append([]byte(markMagic), version), header...))
	return t, nil
}

// isAt reports whether a path still leads to this file.
func (t *slotTable) isAt(path string) bool {
	named, namedErr := os.Stat(path)
	own, ownErr := t.file.Stat()
	return namedErr == nil && ownErr == nil && os.SameFile(named, own)
}

// reserve makes sure of so many free slots.
func (t *slotTable) reserve(slots int) error {
	for len(t.free) < slots {
		if err := t.grow(); err != nil {
			return err
		}
	}
	return nil
}

func (t *slotTable) grow() error {
	offset := int64(len(t.mappings)) * growBy
	// Writing the pages now turns a full tmpfs into an error rather than a later SIGBUS.
	if _, err := t.file.WriteAt(make([]byte, growBy), offset); err != nil {
		return err
	}
	mapping, err := unix.Mmap(int(t.file.Fd()), offset, growBy, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	t.mappings = append(t.mappings, mapping)
	for at := growBy - slotSize; at >= 0 && offset+int64(at) >= headerSize; at -= slotSize {
		t.free = append(t.free, (*slot)(unsafe.Pointer(&mapping[at])))
	}
	return nil
}

// take fills a slot that was reserved. The key comes last, so a crash never shows it with a stale end.
func (t *slotTable) take(key catalog.RecordingID, end batch.Position) *slot {
	s := t.free[len(t.free)-1]
	t.free = t.free[:len(t.free)-1]
	s.end.Store(uint64(end))
	s.key.Store(uint64(key))
	return s
}

func (t *slotTable) copyOf(other *slot) *slot {
	return t.take(catalog.RecordingID(other.key.Load()), batch.Position(other.end.Load()))
}

func (t *slotTable) release(s *slot) {
	s.key.Store(0)
	t.free = append(t.free, s)
}

func (t *slotTable) close() (err error) {
	for _, mapping := range t.mappings {
		err = errors.Join(err, unix.Munmap(mapping))
	}
	return errors.Join(err, t.file.Close())
}
