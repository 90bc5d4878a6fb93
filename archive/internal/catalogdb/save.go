package catalogdb

import (
	"errors"
	"iter"
	"path/filepath"

	"go.etcd.io/bbolt"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

const (
	// mostAtOnce bounds the rows of one transaction, since bbolt holds them all in memory, with their pages.
	mostAtOnce  = 2048
	draftSuffix = ".tmp"
)

// Step runs one write to the disk, as to time it.
type Step func(write func() error) error

// Save replaces the stored catalog with the next one, all or nothing. After an error the DB can only be closed.
func (db *DB) Save(stored, next *catalog.Catalog, step Step) error {
	if isSweeping(stored, next) {
		return db.rewrite(next, step)
	}
	return step(func() error { return db.update(stored, next) })
}

// isSweeping reports whether a change is too large for one transaction, as a snapshot or a raise of the format
// can be. It counts only the rows whose number has no limit.
func isSweeping(stored, next *catalog.Catalog) bool {
	rows := 0
	for id := range next.ChangedSince(stored) {
		if r := next.Recordings.Get(id); r == nil || r.Stopped {
			rows++
		}
		if rows > mostAtOnce {
			return true
		}
	}
	for key := range catalog.ChangedRows(&stored.Tombstones.Table, &next.Tombstones.Table) {
		if next.Tombstones.Get(key) != nil {
			rows++
		}
	}
	for range catalog.ChangedRows(&stored.Objects.Table, &next.Objects.Table) {
		rows++
	}
	return rows > mostAtOnce
}

// update writes what differs between two catalogs, in one transaction.
func (db *DB) update(stored, next *catalog.Catalog) error {
	defer db.shedPages()
	return db.bolt.Update(func(tx *bbolt.Tx) error {
		err := errors.Join(
			saveHead(tx, next),
			saveRows(db, tx, recordingsBucket, next.ChangedSince(stored), next.Recordings.Get),
			saveTable(db, tx, outcomesBucket, &stored.Outcomes.Table, &next.Outcomes.Table),
			saveTable(db, tx, eventsBucket, &stored.Events, &next.Events))
		if err == nil && next.LastObject > 0 {
			err = saveTable(db, tx, objectsBucket, &stored.Objects.Table, &next.Objects.Table)
		}
		if err == nil && stored.Consumers.Len()+next.Consumers.Len() > 0 {
			err = saveTable(db, tx, consumersBucket, &stored.Consumers.Table, &next.Consumers.Table)
		}
		if err != nil || next.Format() < catalog.Format2 {
			return err
		}
		return saveTable(db, tx, tombstonesBucket, &stored.Tombstones.Table, &next.Tombstones.Table)
	})
}

func saveHead(tx *bbolt.Tx, c *catalog.Catalog) error {
	bucket, err := tx.CreateBucketIfNotExists(headBucket)
	if err != nil {
		return err
	}
	return put(bucket, headBucket, head{c.Format(), c.Head, countValues(c)})
}

func saveTable[R catalog.Row](db *DB, tx *bbolt.Tx, name []byte, stored, next *catalog.Table[R]) error {
	return saveRows(db, tx, name, catalog.ChangedRows(stored, next), next.Get)
}

// saveRows writes the rows with the given keys, and deletes those for which get gives nil.
func saveRows[K ~uint64, R catalog.Row](db *DB, tx *bbolt.Tx, name []byte, keys iter.Seq[K], get func(K) R) error {
	bucket, err := openBucket(tx, name)
	if err != nil {
		return err
	}
	for key := range keys {
		db.touched++
		if row := get(key); row != nil {
			err = put(bucket, keyBytes(uint64(key)), row)
		} else {
			err = bucket.Delete(keyBytes(uint64(key)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func openBucket(tx *bbolt.Tx, name []byte) (*bbolt.Bucket, error) {
	bucket, err := tx.CreateBucketIfNotExists(name)
	if err == nil {
		bucket.FillPercent = 0.9 // keys only rise, so a page that is split in half would stay half empty
	}
	return bucket, err
}

// rewrite writes a whole catalog to a new file, a part at a time, and renames that over the old one.
func (db *DB) rewrite(c *catalog.Catalog, step Step) error {
	path := db.path + draftSuffix
	if err := db.fs.RemoveAll(path); err != nil {
		return err
	}
	draft, err := create(db.fs, path)
	if err != nil {
		return err
	}
	if err := draft.fill(c, step); err != nil {
		return errors.Join(err, draft.bolt.Close(), db.fs.Remove(path))
	}
	replaced := db.bolt
	draft.bolt.NoSync = replaced.NoSync
	db.bolt = draft.bolt
	err = step(func() error {
		if err := db.bolt.Sync(); err != nil {
			return err
		}
		if err := db.fs.Rename(path, db.path); err != nil {
			return err
		}
		return db.fs.SyncDir(filepath.Dir(db.path))
	})
	return errors.Join(err, replaced.Close())
}

// fill writes a catalog to a file that is empty.
func (db *DB) fill(c *catalog.Catalog, step Step) error {
	if err := fillBucket(db, recordingsBucket, c.Recordings.All(), step); err != nil {
		return err
	}
	if err := fillBucket(db, tombstonesBucket, c.Tombstones.All(), step); err != nil {
		return err
	}
	if err := fillBucket(db, objectsBucket, c.Objects.All(), step); err != nil {
		return err
	}
	if err := fillBucket(db, consumersBucket, c.Consumers.All(), step); err != nil {
		return err
	}
	written := &catalog.Catalog{
		Recordings: c.Recordings, Tombstones: c.Tombstones, Objects: c.Objects, Consumers: c.Consumers,
	}
	return step(func() error { return db.update(written, c) })
}

func fillBucket[R catalog.Row](db *DB, name []byte, rows iter.Seq[R], step Step) error {
	var part []R
	write := func() error { return writePart(db, name, part) }
	for row := range rows {
		if part = append(part, row); len(part) < mostAtOnce {
			continue
		}
		if err := step(write); err != nil {
			return err
		}
		part = part[:0]
	}
	if len(part) == 0 {
		return nil
	}
	return step(write)
}

func writePart[R catalog.Row](db *DB, name []byte, rows []R) error {
	defer db.shedPages()
	db.touched += len(rows)
	return db.bolt.Update(func(tx *bbolt.Tx) error {
		bucket, err := openBucket(tx, name)
		for i := 0; err == nil && i < len(rows); i++ {
			err = put(bucket, keyBytes(rows[i].Key()), rows[i])
		}
		return err
	})
}
