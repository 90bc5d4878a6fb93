// Package boltcheck checks the structure of a bbolt file before bbolt maps it.
//
// bbolt cannot be left to do that. It falls back to the previous transaction when the newest meta
// page is damaged and believes a page's element count, and either would silently forget a vote or
// an entry. Its own checker crashes the process, from another goroutine, on a wild page number.
// Keys and values are not covered here: they need checksums of their own.
//
// This package carries no promise: any release may change it.
package boltcheck

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"syscall"

	"github.com/tapedeck/tapedeck/archive/vfs"
)

// The parts of bbolt's format 2 that are read here, in the machine's byte order:
//
//	page     id u64, kind u16, count u16, overflow pages u32, then a meta, elements or free page ids
//	meta     magic u32, version u32, page size u32, flags u32, root u64, sequence u64,
//	         free list u64, pages u64, transaction u64, FNV-1a u64
//	branch   offset u32, key size u32, child u64
//	leaf     flags u32, offset u32, key size u32, value size u32
//	bucket   root u64, sequence u64, then its only page if root is 0
const (
	pageHeader   = 16
	elementSize  = 16
	bucketHeader = 16
	metaSize     = 64

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freeListPage = 0x10
	bucketFlag   = 0x01
)

var order = binary.NativeEndian

type meta struct{ pageSize, root, freeList, pages, transaction uint64 }

type checker struct {
	file     io.ReaderAt
	pageSize uint64
	seen     []bool
}

// Inconclusive reports whether a failure to open or read a file says nothing of its content.
func Inconclusive(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOMEM)
}

// Check returns what is wrong with a file of the given size, if anything. An *os.File is read from
// the disk, so that neither this check nor bbolt sees a transaction whose sync failed.
func Check(file io.ReaderAt, size int64) (err error) {
	if onDisk, ok := file.(*os.File); ok {
		_ = vfs.DropCache(onDisk) // a refusal says nothing of the content
	}
	defer func() {
		if recover() != nil { // a slice bound, taken from the file
			err = errors.New("a page points outside itself")
		}
	}()
	newest, err := readMeta(file, 0, 0)
	if err != nil {
		return err
	}
	other, err := readMeta(file, 1, newest.pageSize)
	if err != nil {
		return err
	}
	if other.transaction > newest.transaction {
		newest = other
	}
	if want := newest.pages * newest.pageSize; uint64(size) < want {
		return fmt.Errorf("it has %d bytes of %d", size, want)
	}
	c := checker{file: file, pageSize: newest.pageSize, seen: make([]bool, newest.pages)}
	c.seen[0], c.seen[1] = true, true
	if _, err := c.tree(newest.root); err != nil {
		return err
	}
	if err := c.freeList(newest.freeList); err != nil {
		return err
	}
	if lost := slices.Index(c.seen, false); lost >= 0 {
		return fmt.Errorf("page %d is neither used nor free", lost)
	}
	return nil
}

func readMeta(file io.ReaderAt, id, pageSize uint64) (meta, error) {
	page := make([]byte, pageHeader+metaSize)
	if _, err := file.ReadAt(page, int64(id*pageSize)); err != nil {
		return meta{}, fmt.Errorf("read meta page %d: %w", id, err)
	}
	m, sum := page[pageHeader:], fnv.New64a()
	_, _ = sum.Write(m[:56])
	if sum.Sum64() != order.Uint64(m[56:]) || order.Uint64(page) != id || kind(page) != metaPage {
		return meta{}, fmt.Errorf("meta page %d fails its checksum", id)
	}
	return meta{
		pageSize: uint64(order.Uint32(m[8:])), root: order.Uint64(m[16:]), freeList: order.Uint64(m[32:]),
		pages: order.Uint64(m[40:]), transaction: order.Uint64(m[48:]),
	}, nil
}

func kind(page []byte) uint16 { return order.Uint16(page[8:]) }

func count(page []byte) int { return int(order.Uint16(page[10:])) }

func (c *checker) claim(id uint64) error {
	if id >= uint64(len(c.seen)) || c.seen[id] {
		return fmt.Errorf("page %d is past the end or is used twice", id)
	}
	c.seen[id] = true
	return nil
}

func (c *checker) read(id uint64) ([]byte, error) {
	var whole []byte
	for i, last := id, id; i <= last; i++ {
		if err := c.claim(i); err != nil {
			return nil, err
		}
		page := make([]byte, c.pageSize)
		if _, err := c.file.ReadAt(page, int64(i*c.pageSize)); err != nil {
			return nil, fmt.Errorf("read page %d: %w", i, err)
		}
		if i == id {
			if order.Uint64(page) != id {
				return nil, fmt.Errorf("page %d has been overwritten", id)
			}
			last += uint64(order.Uint32(page[12:]))
		}
		whole = append(whole, page...)
	}
	return slices.Clip(whole), nil
}

// tree checks a page and all below it, and returns its first key.
func (c *checker) tree(id uint64) ([]byte, error) {
	page, err := c.read(id)
	if err != nil {
		return nil, err
	}
	return c.node(id, page)
}

// node relies on bbolt packing keys and values right after the elements, which pins down the count.
func (c *checker) node(id uint64, page []byte) (first []byte, err error) {
	malformed := fmt.Errorf("page %d is malformed", id)
	branch := kind(page) == branchPage
	knownKind := branch || kind(page) == leafPage
	emptyWithContent := count(page) == 0 && len(page) != pageHeader
	if !knownKind || emptyWithContent {
		return nil, malformed
	}
	var previous []byte
	next := pageHeader + count(page)*elementSize
	for i := range count(page) {
		at := pageHeader + i*elementSize
		field := func(n int) int { return int(order.Uint32(page[at+4*n:])) }
		offset := field(1)
		keySize := field(2)
		valueSize := field(3)
		if branch {
			offset = field(0)
			keySize = field(1)
			valueSize = 0
		}
		key := page[next : next+keySize]
		end := next + keySize + valueSize
		if at+offset != next || bytes.Compare(previous, key) >= 0 {
			return nil, malformed
		}
		switch value := page[next+keySize : end : end]; {
		case branch:
			var below []byte
			below, err = c.tree(order.Uint64(page[at+8:]))
			if err == nil && !bytes.Equal(below, key) {
				err = malformed
			}
		case field(0) == bucketFlag && order.Uint64(value) == 0:
			_, err = c.node(id, value[bucketHeader:])
		case field(0) == bucketFlag:
			_, err = c.tree(order.Uint64(value))
		case field(0) != 0:
			err = malformed
		}
		if err != nil {
			return nil, err
		}
		if i == 0 {
			first = key
		}
		previous, next = key, end
	}
	return first, nil
}

func (c *checker) freeList(id uint64) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	if kind(page) != freeListPage {
		return fmt.Errorf("page %d is not the list of free pages", id)
	}
	ids, free := page[pageHeader:], uint64(count(page))
	if free == math.MaxUint16 {
		ids, free = ids[8:], order.Uint64(ids)
	}
	for i := range free {
		if err := c.claim(order.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	return nil
}
