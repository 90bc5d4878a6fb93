// Package catalogdb keeps a catalog in bbolt, one transaction for each mutation.
//
// Bucket "head" holds one value: the format version, the catalog's head and the number of other
// values. Buckets "recordings", "outcomes", "events" and "tombstones" hold theirs under a big-endian
// id or number. Every value is a little-endian CRC-32C and then JSON, since bbolt checks only its own meta pages.
package catalogdb

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime/debug"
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
	castagnoli       = crc32.MakeTable(crc32.Castagnoli)
)

type head struct {
	Version catalog.Format `json:"version"`
	Head    catalog.Head   `json:"head"`
	Values  int            `json:"values"`
}

// DB is an open catalog file.
type DB struct{ bolt *bbolt.DB }

// Create makes a file that holds an empty catalog. The caller renames it into place.
func Create(fsys vfs.FS, path string) error {
	bolt, err := bbolt.Open(path, 0o640, &bbolt.Options{Timeout: time.Second, OpenFile: fsys.OpenReal})
	if err != nil {
		return err
	}
	db := &DB{bolt}
	return errors.Join(db.Save(&catalog.Catalog{}, &catalog.Catalog{}), db.Close())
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
	db = &DB{bolt}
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

func (db *DB) load() (*catalog.Catalog, error) {
	var c catalog.Catalog
	return &c, db.bolt.View(func(tx *bbolt.Tx) error {
		h, err := decode[head](tx.Bucket(headBucket).Get(headBucket))
		if h.Version > catalog.NewestFormat {
			return fault.New(fault.NewerFormat,
				"the catalog %s has format version %d and this release reads %d; run a later release",
				db.bolt.Path(), h.Version, catalog.NewestFormat)
		}
		if err != nil {
			return err
		}
		c.Head = h.Head
		recordings, err := loadAll(tx.Bucket(recordingsBucket), recordingKey)
		if err != nil {
			return err
		}
		c.Recordings = catalog.RecordingsOf(recordings...)
		c.Outcomes, err = loadAll(tx.Bucket(outcomesBucket), outcomeKey)
		if err != nil {
			return err
		}
		if c.LastEvent > 0 {
			c.Events, err = loadAll(tx.Bucket(eventsBucket), eventKey)
			if err != nil {
				return err
			}
		}
		if c.Format() >= catalog.Format2 {
			c.Tombstones, err = loadAll(tx.Bucket(tombstonesBucket), tombstoneKey)
			if err != nil {
				return err
			}
		}
		if found := countValues(&c); found != h.Values {
			return fmt.Errorf("%d of %d values are there", found, h.Values)
		}
		return nil
	})
}

func countValues(c *catalog.Catalog) int {
	return c.Recordings.Len() + len(c.Outcomes) + len(c.Events) + len(c.Tombstones)
}

type value interface {
	head | *catalog.Recording | catalog.Outcome | *catalog.Event | *catalog.Tombstone
}

func recordingKey(r *catalog.Recording) uint64 { return uint64(r.ID) }
func outcomeKey(o catalog.Outcome) uint64      { return uint64(o.Index) }
func eventKey(e *catalog.Event) uint64         { return uint64(e.Number) }
func tombstoneKey(t *catalog.Tombstone) uint64 { return uint64(t.Index) }
func keyBytes(key uint64) []byte               { return binary.BigEndian.AppendUint64(nil, key) }

func loadAll[T value](bucket *bbolt.Bucket, key func(T) uint64) (all []T, err error) {
	err = bucket.ForEach(func(stored, data []byte) error {
		one, err := decode[T](data)
		if err != nil {
			return err
		}
		inOrder := len(all) == 0 || key(one) > key(all[len(all)-1])
		if !bytes.Equal(stored, keyBytes(key(one))) || !inOrder {
			return errors.New("a key is out of place")
		}
		all = append(all, one)
		return nil
	})
	return all, err
}

// Save writes what differs between the stored catalog and the next one.
func (db *DB) Save(stored, next *catalog.Catalog) error {
	return db.bolt.Update(func(tx *bbolt.Tx) error {
		heads, err := tx.CreateBucketIfNotExists(headBucket)
		if err != nil {
			return err
		}
		if next.Format() >= catalog.Format2 {
			err = saveChanges(tx, tombstonesBucket, stored.Tombstones, next.Tombstones, tombstoneKey)
		}
		return errors.Join(err,
			put(heads, headBucket, head{next.Format(), next.Head, countValues(next)}),
			saveRecordings(tx, stored, next),
			saveChanges(tx, outcomesBucket, stored.Outcomes, next.Outcomes, outcomeKey),
			saveChanges(tx, eventsBucket, stored.Events, next.Events, eventKey))
	})
}

func saveRecordings(tx *bbolt.Tx, stored, next *catalog.Catalog) error {
	bucket, err := tx.CreateBucketIfNotExists(recordingsBucket)
	if err != nil {
		return err
	}
	for id := range next.ChangedSince(stored) {
		if r := next.Recordings.Get(id); r != nil {
			err = put(bucket, keyBytes(uint64(id)), r)
		} else {
			err = bucket.Delete(keyBytes(uint64(id)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// saveChanges merges two lists that are in order of key.
func saveChanges[T interface {
	*catalog.Recording | catalog.Outcome | *catalog.Event | *catalog.Tombstone
}](tx *bbolt.Tx, name []byte, stored, next []T, key func(T) uint64) error {
	bucket, err := tx.CreateBucketIfNotExists(name)
	for err == nil && len(stored)+len(next) > 0 {
		switch {
		case len(next) == 0, len(stored) > 0 && key(stored[0]) < key(next[0]):
			err = bucket.Delete(keyBytes(key(stored[0])))
			stored = stored[1:]
		case len(stored) > 0 && stored[0] == next[0]:
			stored, next = stored[1:], next[1:]
		default:
			if len(stored) > 0 && key(stored[0]) == key(next[0]) {
				stored = stored[1:]
			}
			err = put(bucket, keyBytes(key(next[0])), next[0])
			next = next[1:]
		}
	}
	return err
}

func put[T value](bucket *bbolt.Bucket, key []byte, v T) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return bucket.Put(key, append(binary.LittleEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)), data...))
}

func decode[T value](data []byte) (v T, err error) {
	if len(data) < 4 || binary.LittleEndian.Uint32(data) != crc32.Checksum(data[4:], castagnoli) {
		return v, errors.New("a value fails its checksum")
	}
	decoder := json.NewDecoder(bytes.NewReader(data[4:]))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&v); err != nil {
		return v, fault.New(fault.NewerFormat, "the catalog was written by a later release (%v); run that release", err)
	}
	return v, nil
}

// Close syncs and closes the file.
func (db *DB) Close() error { return errors.Join(db.bolt.Sync(), db.bolt.Close()) }
