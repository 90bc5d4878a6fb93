// Package catalogdb keeps a catalog in bbolt, and changes it in one step from one catalog to the next.
//
// Bucket "head" holds one value: the format version, the catalog's head and the number of other
// values. Buckets "recordings", "outcomes", "events", "tombstones", "objects" and "consumers" hold theirs under a
// big-endian id or number. Every value is a little-endian CRC-32C and then JSON, since bbolt checks only its own
// meta pages.
package catalogdb

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/boltcheck"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

var (
	headBucket       = []byte("head")
	recordingsBucket = []byte("recordings")
	outcomesBucket   = []byte("outcomes")
	eventsBucket     = []byte("events")
	tombstonesBucket = []byte("tombstones")
	objectsBucket    = []byte("objects")
	consumersBucket  = []byte("consumers")
)

type head struct {
	Version catalog.Format `json:"version"`
	Head    catalog.Head   `json:"head"`
	Values  int            `json:"values"`
}

// DB is an open catalog file.
type DB struct {
	fs   vfs.FS
	path string
	bolt *bbolt.DB
	// touched counts the values that were read or written since shedPages last did its work.
	touched int
}

// Create makes a file that holds an empty catalog. The caller renames it into place.
func Create(fsys vfs.FS, path string) error {
	db, err := create(fsys, path)
	if err != nil {
		return err
	}
	return errors.Join(db.update(&catalog.Catalog{}, &catalog.Catalog{}), db.Close())
}

func create(fsys vfs.FS, path string) (*DB, error) {
	bolt, err := bbolt.Open(path, 0o640, &bbolt.Options{Timeout: time.Second, OpenFile: fsys.OpenReal})
	return &DB{fs: fsys, path: path, bolt: bolt}, err
}

// Open checks, loads and syncs the whole file. Anything wrong with its content is fault.Damaged.
func Open(fsys vfs.FS, path string, sync bool) (*DB, *catalog.Catalog, error) {
	db, c, err := open(fsys, path, &bbolt.Options{Timeout: time.Second, NoSync: !sync})
	if err != nil {
		return nil, nil, err
	}
	// A killed process may have left its last transaction unsynced. Messages are about to be
	// acknowledged on its strength, and a catalog that went back would disown them.
	if err := db.bolt.Sync(); err != nil {
		return nil, nil, errors.Join(fmt.Errorf("sync the catalog %s: %w", path, err), db.bolt.Close())
	}
	_ = fsys.Remove(path + draftSuffix) // what an interrupted rewrite has left, if anything
	return db, c, nil
}

// Read is Open for a caller that must not write.
func Read(path string) (*catalog.Catalog, error) {
	db, c, err := open(vfs.OS(), path, &bbolt.Options{Timeout: time.Second, ReadOnly: true})
	if err != nil {
		return nil, err
	}
	return c, db.bolt.Close()
}

func open(fsys vfs.FS, path string, options *bbolt.Options) (db *DB, c *catalog.Catalog, err error) {
	damaged := func(cause error) error {
		return fault.New(fault.Damaged, "the catalog %s is damaged (%v)", path, cause)
	}
	// bbolt reports a bad page by panicking, or by touching memory beyond its mapping.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(fmt.Errorf("%v", cause))
		}
		if err != nil && db != nil {
			_ = db.Close()
			db = nil
		}
	}()
	if err := checkPages(fsys, path); boltcheck.Inconclusive(err) {
		return nil, nil, err
	} else if err != nil {
		return nil, nil, damaged(err)
	}
	options.OpenFile = fsys.OpenReal
	bolt, err := bbolt.Open(path, 0o640, options)
	if err != nil {
		return nil, nil, fmt.Errorf("open the catalog %s: %w", path, err)
	}
	db = &DB{fs: fsys, path: path, bolt: bolt}
	c, err = db.load()
	if err != nil && !errors.Is(err, fault.NewerFormat) {
		err = damaged(err)
	}
	return db, c, err
}

// checkPages insists on a sound structure, both meta pages included. With one of those damaged, bbolt
// would silently fall back a transaction, and a catalog that goes back disowns acknowledged data.
func checkPages(fsys vfs.FS, path string) error {
	file, err := fsys.OpenReal(path, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return boltcheck.Check(file, info.Size())
}

func (db *DB) load() (c *catalog.Catalog, err error) {
	err = db.bolt.View(func(tx *bbolt.Tx) error {
		values := newDecoder()
		h, err := decode[head](values, tx.Bucket(headBucket).Get(headBucket))
		if h.Version > catalog.NewestFormat {
			return fault.New(fault.NewerFormat,
				"the catalog %s has format version %d and this release reads %d; run a later release",
				db.path, h.Version, catalog.NewestFormat)
		}
		if err != nil {
			return err
		}
		var rows catalog.Builder
		err = loadAll(db, tx.Bucket(recordingsBucket), values, rows.AddRecording)
		if err == nil {
			err = loadAll(db, tx.Bucket(outcomesBucket), values, rows.AddOutcome)
		}
		if err == nil && h.Head.LastEvent > 0 {
			err = loadAll(db, tx.Bucket(eventsBucket), values, rows.AddEvent)
		}
		if err == nil && h.Head.Format() >= catalog.Format2 {
			err = loadAll(db, tx.Bucket(tombstonesBucket), values, rows.AddTombstone)
		}
		if err == nil && h.Head.LastObject > 0 {
			err = loadAll(db, tx.Bucket(objectsBucket), values, rows.AddObject)
		}
		if consumers := tx.Bucket(consumersBucket); err == nil && consumers != nil {
			err = loadAll(db, consumers, values, rows.AddConsumer)
		}
		if err == nil {
			c, err = rows.Catalog(h.Head)
		}
		if err == nil && countValues(c) != h.Values {
			err = fmt.Errorf("%d of %d values are there", countValues(c), h.Values)
		}
		return err
	})
	return c, err
}

func countValues(c *catalog.Catalog) int {
	return c.Recordings.Len() + c.Outcomes.Len() + c.Events.Len() + c.Tombstones.Len() + c.Objects.Len() +
		c.Consumers.Len()
}

func loadAll[R catalog.Row](db *DB, bucket *bbolt.Bucket, values *decoder, add func(R) error) error {
	return bucket.ForEach(func(key, data []byte) error {
		row, err := decode[R](values, data)
		if err != nil {
			return err
		}
		if !bytes.Equal(key, keyBytes(row.Key())) {
			return errors.New("a key is out of place")
		}
		db.touched++
		db.shedPages()
		return add(row)
	})
}

// shedPages gives back, now and then, the pages that bbolt has read through its mapping. They stay in the
// page cache, but would otherwise count as this process's memory, until that had grown by the whole file.
func (db *DB) shedPages() {
	const mostTouched = 512
	if db.touched < mostTouched {
		return
	}
	db.touched = 0
	_ = db.bolt.View(func(tx *bbolt.Tx) error {
		_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, db.bolt.Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
		return nil // it only saves memory, and the mapping is read-only
	})
}

// Close syncs and closes the file.
func (db *DB) Close() error { return errors.Join(db.bolt.Sync(), db.bolt.Close()) }
