package ledger

import (
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// slot is one entry of the mark file: a key, which is 0 while the slot is free, and a position.
type slot struct{ key, end atomic.Uint64 }

// slotTable is a mark file, mapped into memory. Once it is shared, its methods need markFile.mu.
type slotTable struct {
	file     vfs.SharedFile
	mappings [][]byte
	free     []*slot
}

func createTable(fsys vfs.FS, path string, owner owner) (*slotTable, error) {
	header, err := json.Marshal(owner)
	if err != nil {
		return nil, err
	}
	file, err := fsys.CreateShared(path)
	if err != nil {
		return nil, err
	}
	t := &slotTable{file: file}
	if err := t.grow(); err != nil {
		return nil, errors.Join(err, t.close())
	}
	copy(t.mappings[0][:headerSize], slices.Concat([]byte(markMagic), []byte{version}, header))
	return t, nil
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

// grow maps more of the file, and frees its slots in such an order that the first is taken first.
func (t *slotTable) grow() error {
	firstSlot := 0
	if len(t.mappings) == 0 {
		firstSlot = headerSize
	}
	mapping, err := t.file.Grow(growBy)
	if err != nil {
		return err
	}
	t.mappings = append(t.mappings, mapping)
	for at := growBy - slotSize; at >= firstSlot; at -= slotSize {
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

func (t *slotTable) close() error { return t.file.Close() }
