// Package store is one member's store: a catalog, and for each recording a log of checksummed
// batches in segment files. It has no network. The embedded archive and the cluster share it, and it
// carries no promise: any release may change it.
//
// A data directory holds:
//
//	FORMAT                          the directory's format version
//	LOCK                            locked by the process that has it open
//	catalog.db                      the catalog
//	recordings/ID/POSITION.seg      batches, one after another, from that position
//	recordings/ID/POSITION.idx      that segment's index and checkpoint
//	recordings/ID/detached/         segments below the recording's start
//	recordings/ID/staging/          an operator's copies of segments, to be attached
//	recordings/ID/incoming/         checked segments that are about to be attached or migrated
//	recordings/ID/set-aside/        tails that were cut, and may hold the only copy of a message
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/internal/catalogdb"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

const (
	catalogFile    = "catalog.db"
	rebuildingFile = "catalog.rebuilding"
	recordingsDir  = "recordings"
)

// StoreOptions adjusts OpenStore. The zero value is safe.
type StoreOptions struct {
	// RebuildCatalog sets a damaged catalog aside and starts an empty one, for a caller that can
	// apply the mutations again. Without it such a directory is refused.
	RebuildCatalog bool
	// OnFailure is told when a sync or a catalog write has failed. The kernel may have dropped
	// the pages, so the process must stop.
	OnFailure func(error)

	// FS holds the directory. Nil means the real filesystem.
	FS vfs.FS
	// RefusingFS, if set, opens segments in place of FS for Append and for readers. It is for a caller whose FS
	// is vfs.Patient, and who would rather have those fail than wait. The log goes on after such a failure.
	RefusingFS vfs.FS
	// CatalogUnsynced leaves changes to the catalog in the page cache until SyncCatalog.
	CatalogUnsynced bool
}

// Store is a locked data directory. It stores what it is told to and decides nothing: its caller
// orders the mutations, and reconciles each Log with the catalog.
type Store struct {
	dir     string
	fs      vfs.FS
	timedFS vfs.FS // see watched
	folders folderCount
	options StoreOptions
	lock    io.Closer
	flusher *flusher
	running operations

	// These are nil without a cold store. See UseColdStore.
	cold     ColdStore
	coldLife context.Context
	tails    atomic.Int64 // logs that have their last segment open

	writing    sync.Mutex
	db         *catalogdb.DB
	catalog    atomic.Pointer[catalog.Catalog]
	rebuilding atomic.Bool

	handing sync.Mutex // held while files go from one recording's folder to another's
}

// OpenStore locks dir, creating it if need be, and loads its catalog.
func OpenStore(dir string, options StoreOptions) (*Store, error) {
	s := &Store{dir: dir, options: options}
	s.useFS(cmp.Or(options.FS, vfs.OS()))
	if err := checkFormat(s.fs, dir); err != nil {
		return nil, err
	}
	// This syncs dir at every start, and with it each name that a killed process left there.
	if err := vfs.MakeDir(s.fs, filepath.Join(dir, recordingsDir)); err != nil {
		return nil, fmt.Errorf("make the data directory: %w", err)
	}
	var err error
	s.lock, err = lockDir(s.fs, dir)
	if err != nil {
		return nil, err
	}
	if err := s.openCatalog(); err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	s.flusher = startFlusher()
	return s, nil
}

func (s *Store) openCatalog() error {
	path := filepath.Join(s.dir, catalogFile)
	_, noFormat := s.fs.Stat(filepath.Join(s.dir, formatFile))
	_, noCatalog := s.fs.Stat(path)
	stored, err := s.StoredRecordings()
	if err != nil {
		return err
	}
	if noFormat != nil && noCatalog != nil && len(stored) == 0 {
		if err := s.createCatalog(path); err != nil {
			return err
		}
	}
	db, loaded, err := catalogdb.Open(s.fs, path, !s.options.CatalogUnsynced)
	if errors.Is(err, fault.Damaged) && s.options.RebuildCatalog {
		if err := s.setCatalogAside(path, err); err != nil {
			return err
		}
		db, loaded, err = catalogdb.Open(s.fs, path, true)
	}
	if err != nil {
		return err
	}
	if noFormat != nil {
		if err := writeFormat(s.fs, s.dir); err != nil {
			return errors.Join(err, db.Close())
		}
	}
	_, err = s.fs.Stat(filepath.Join(s.dir, rebuildingFile))
	if err == nil && !s.options.RebuildCatalog {
		return errors.Join(fault.New(fault.Damaged,
			"the catalog %s is only partly rebuilt; start the member so that it can finish", path), db.Close())
	}
	s.rebuilding.Store(err == nil)
	s.db = db
	s.catalog.Store(loaded)
	return nil
}

// createCatalog builds the file under another name, because a power loss can tear a new bbolt file.
func (s *Store) createCatalog(path string) error {
	if err := errors.Join(s.fs.RemoveAll(path+".tmp"), catalogdb.Create(s.fs, path+".tmp")); err != nil {
		return err
	}
	if err := s.fs.Rename(path+".tmp", path); err != nil {
		return err
	}
	// Whoever made the data directory may not have synced its name. The parent may be closed to us.
	_ = s.fs.SyncDir(filepath.Join(s.dir, ".."))
	return s.fs.SyncDir(s.dir)
}

func (s *Store) setCatalogAside(path string, cause error) error {
	if err := vfs.ReplaceFile(s.fs, filepath.Join(s.dir, rebuildingFile), []byte(cause.Error()+"\n")); err != nil {
		return err
	}
	if err := s.fs.Rename(path, path+".damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.createCatalog(path)
}

// Rebuilding reports whether the catalog was started afresh and may be older than the segments.
// No log may be opened until FinishRebuild.
func (s *Store) Rebuilding() bool { return s.rebuilding.Load() }

// FinishRebuild declares the catalog at least as new as the one that was lost.
func (s *Store) FinishRebuild() error {
	if err := errors.Join(s.fs.RemoveAll(filepath.Join(s.dir, rebuildingFile)), s.fs.SyncDir(s.dir)); err != nil {
		return err
	}
	s.rebuilding.Store(false)
	return nil
}

// Applied returns the catalog as of the newest mutation that was stored.
func (s *Store) Applied() *catalog.Catalog { return s.catalog.Load() }

// Entry is a mutation with its place in the log.
type Entry struct {
	Index    catalog.Index
	Mutation catalog.Mutation
}

// Effect is what became of an Entry. It is zero for one that was skipped.
type Effect struct {
	Outcome catalog.Outcome
	Refusal error
	// Repeated means that the outcome is that of an earlier entry with the same request.
	Repeated bool
	// Format is the catalog's after the entry.
	Format catalog.Format
}

// ApplyAll stores the effects of entries, in order and with one write. Nobody sees any of them before all
// are stored. An index that the catalog already reflects is skipped: an old truncate must not cut newer data.
func (s *Store) ApplyAll(entries []Entry) ([]Effect, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	effects := make([]Effect, len(entries))
	next := s.Applied()
	for i, entry := range entries {
		if entry.Index > next.LogIndex() {
			next, effects[i].Outcome, effects[i].Refusal = next.Apply(entry.Index, entry.Mutation)
			effects[i].Repeated = effects[i].Outcome.Index != next.Index
			effects[i].Format = next.Format()
		}
	}
	if next == s.Applied() {
		return effects, nil
	}
	return effects, s.save(next)
}

// Apply is ApplyAll for one entry, and returns its outcome or its refusal.
func (s *Store) Apply(index catalog.Index, m catalog.Mutation) (catalog.Outcome, error) {
	effects, err := s.ApplyAll([]Entry{{index, m}})
	if err != nil {
		return catalog.Outcome{}, err
	}
	return effects[0].Outcome, effects[0].Refusal
}

// Restore replaces the catalog with a snapshot, unless the snapshot is older.
func (s *Store) Restore(snapshot *catalog.Catalog) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if snapshot.Index <= s.Applied().Index {
		return nil
	}
	return s.save(snapshot)
}

// save takes a nil db for an earlier failure: applying later entries would skip the one that failed.
func (s *Store) save(next *catalog.Catalog) error {
	if s.db == nil {
		return fault.New(fault.OutcomeUnknown, "the catalog is closed")
	}
	if err := s.db.Save(s.Applied(), next, s.running.time); err != nil {
		_ = s.db.Close()
		s.db = nil
		return s.fail(fmt.Errorf("write the catalog: %w", err))
	}
	s.catalog.Store(next)
	return nil
}

func (s *Store) fail(err error) error {
	if s.options.OnFailure != nil {
		s.options.OnFailure(err)
	}
	return err
}

// StoredRecordings lists the recordings that have a folder, whether or not the catalog knows them.
func (s *Store) StoredRecordings() ([]catalog.RecordingID, error) {
	entries, err := s.fs.ReadDir(filepath.Join(s.dir, recordingsDir))
	var ids []catalog.RecordingID
	for _, entry := range entries {
		if id, err := strconv.ParseUint(entry.Name(), 10, 64); err == nil {
			ids = append(ids, catalog.RecordingID(id))
		}
	}
	return ids, err
}

// RemoveRecording deletes the files of a recording that the catalog says was purged, and leaves
// any other alone. Its log must be closed.
func (s *Store) RemoveRecording(id catalog.RecordingID) error {
	if !s.Applied().Deleted(id) {
		return nil
	}
	return s.fs.RemoveAll(s.RecordingDir(id))
}

// SetRecordingAside renames the folder of a recording that the catalog has lost, so that a new
// recording can have its id.
func (s *Store) SetRecordingAside(id catalog.RecordingID) error {
	dir := s.RecordingDir(id)
	aside := fmt.Sprintf("%s.lost-%d", dir, s.Applied().Index)
	return errors.Join(s.fs.Rename(dir, aside), s.fs.SyncDir(filepath.Dir(dir)))
}

// SyncCatalog syncs the catalog's file with fsync. Apply goes only as far as fdatasync.
func (s *Store) SyncCatalog() error {
	file, err := s.fs.OpenReal(filepath.Join(s.dir, catalogFile), os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// refusingFS is for the calls whose failure is only a refusal.
func (s *Store) refusingFS() vfs.FS { return cmp.Or(s.options.RefusingFS, s.fs) }

// Dir returns the data directory.
func (s *Store) Dir() string { return s.dir }

// RecordingDir returns the folder of a recording's files.
func (s *Store) RecordingDir(id catalog.RecordingID) string {
	return filepath.Join(s.dir, RecordingFolder(id))
}

// RecordingFolder is RecordingDir within any data directory.
func RecordingFolder(id catalog.RecordingID) string {
	return filepath.Join(recordingsDir, strconv.FormatUint(uint64(id), 10))
}

// Close releases the directory. Close its logs first.
func (s *Store) Close() error {
	s.flusher.stop()
	s.writing.Lock()
	defer s.writing.Unlock()
	var err error
	if s.db != nil {
		err, s.db = s.db.Close(), nil
	}
	return errors.Join(err, s.lock.Close())
}
