package archive

import (
	"cmp"
	"errors"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Open and Close each begin an epoch, and in it a span of every active recording. So the catalog
// alone tells how the archive was left: by the name in the leader's place, and by where those
// spans begin.
const (
	whileOpen     catalog.MemberID = "embedded.open"
	whileUnsynced catalog.MemberID = "embedded.unsynced" // open, with the catalog at level 0
	whileClosed   catalog.MemberID = "embedded.closed"
)

// lostIndexes is more mutations than an unsynced catalog can have lost. Skipping that many keeps
// the ids of their spans from being used again.
const lostIndexes = 1 << 32

// Options adjusts Open. The zero value is safe.
type Options struct {
	// CatalogSyncLevel is how far each change to the catalog is synced. Nil means level 2. It may
	// not be below any recording's level. At level 0 a power loss can damage the catalog.
	CatalogSyncLevel *catalog.SyncLevel
	// AcceptLoss opens an archive that may have lost messages. Each recording goes on from what it
	// still holds, and notes that position among its PossibleLosses.
	AcceptLoss bool

	fs vfs.FS
}

// Open locks the archive in dir, creating it if need be. If appended messages may have been lost,
// it fails with fault.Blocked unless told to accept that. This is so whenever a recording at sync
// level 0 was active and Close was not called.
func Open(dir string, options Options) (*Archive, error) {
	a := &Archive{
		catalogLevel: *cmp.Or(options.CatalogSyncLevel, new(catalog.SyncAll)),
		tapes:        map[catalog.RecordingID]*tape{},
	}
	if a.catalogLevel > catalog.SyncAll {
		return nil, fault.New(fault.Invalid, "catalog sync level %d does not exist; use 0, 1 or 2", a.catalogLevel)
	}
	if member, found := store.MemberOf(dir); found {
		return nil, errMembersDirectory(dir, member)
	}
	// While the archive is open, a sync waits for a descriptor, where an append or a replay is refused.
	fsys := cmp.Or(options.fs, vfs.OS())
	var err error
	a.store, err = store.OpenStore(dir, store.StoreOptions{
		FS:              vfs.Patient(fsys, func(error) bool { return a.serving.Load() }),
		RefusingFS:      fsys,
		OnFailure:       func(err error) { _ = a.fail(err) },
		CatalogUnsynced: a.catalogLevel == catalog.SyncNone,
	})
	if err != nil {
		return nil, err
	}
	err = a.admit(options.AcceptLoss)
	if err == nil {
		err = a.resume(options.AcceptLoss)
	}
	if err != nil {
		return nil, errors.Join(err, a.release())
	}
	a.serving.Store(true)
	return a, nil
}

func errMembersDirectory(dir string, member catalog.MemberID) error {
	return fault.New(fault.Conflict,
		"%s belongs to the cluster member %q; reach it with the client, or embed an archive in another directory",
		dir, member.Name())
}

// admit refuses a directory for any reason that shows in its catalog, before a segment is touched.
func (a *Archive) admit(acceptLoss bool) error {
	c := a.store.Applied()
	leader := c.Epoch.Leader
	embedded := slices.Contains([]catalog.MemberID{"", whileOpen, whileUnsynced, whileClosed}, leader)
	switch {
	case leader == whileUnsynced && !acceptLoss:
		return fault.New(fault.Blocked, "%s was not closed and its catalog was at sync level 0, "+
			"so recordings may have been lost; set AcceptLoss to go on with what is left", a.store.Dir())
	case !embedded:
		return errMembersDirectory(a.store.Dir(), leader)
	}
	for r := range c.Recordings.All() {
		if r.SyncLevel > a.catalogLevel {
			return fault.New(fault.Invalid,
				"recording %d is at sync level %d, above the catalog's %d; raise CatalogSyncLevel",
				r.ID, r.SyncLevel, a.catalogLevel)
		}
		if leftUnsynced(r) && !acceptLoss {
			return fault.New(fault.Blocked, "%s was not closed while recording %d (%q) was active at sync level 0, "+
				"so its last messages may have been lost; set AcceptLoss to go on with what is left",
				a.store.Dir(), r.ID, r.Channel)
		}
	}
	return nil
}

func leftUnsynced(r *catalog.Recording) bool {
	return !r.Stopped && r.SyncLevel == catalog.SyncNone && r.LastSpan().Leader != whileClosed
}

// resume recovers every recording and begins a new span in the active ones, so that no cursor from
// before a power loss can match what is appended after it.
func (a *Archive) resume(acceptLoss bool) error {
	if c := a.store.Applied(); c.Epoch.Leader == whileUnsynced {
		reopen := catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: whileUnsynced}}
		if _, err := a.applyAt(c.Index+lostIndexes, reopen); err != nil {
			return err
		}
	}
	for r := range a.store.Applied().Recordings.All() {
		if err := a.recoverTape(r, acceptLoss); err != nil {
			return err
		}
	}
	if err := a.clearStrays(acceptLoss); err != nil {
		return err
	}
	leader := whileOpen
	if a.catalogLevel == catalog.SyncNone {
		leader = whileUnsynced
	}
	if err := a.beginEpoch(leader); err != nil {
		return err
	}
	for _, t := range a.tapes {
		if err := errors.Join(a.reconcile(t), t.log.Sweep()); err != nil {
			return err
		}
	}
	return nil
}

func (a *Archive) recoverTape(r *catalog.Recording, acceptLoss bool) error {
	noted, witness := false, refuseLoss(r)
	if acceptLoss {
		witness = func(end batch.Position) error {
			noted = true
			return a.noteLoss(r, end)
		}
	}
	log, err := a.store.OpenLog(r, r.Settled(), openingWitness{witness, r.LastSpan().Leader == whileClosed})
	if err != nil {
		return err
	}
	a.tapes[r.ID] = &tape{log: log, recording: r}
	if !noted && (leftUnsynced(r) || log.End() < r.Settled()) {
		return witness(log.End())
	}
	return nil
}

// noteLoss records a possible loss in the catalog, and syncs that. The log is about to cut away the
// evidence, so a crash must not undo the note.
func (a *Archive) noteLoss(r *catalog.Recording, end batch.Position) error {
	m := catalog.Mutation{
		StartSpans: []catalog.StartSpan{{Recording: r.ID, First: end, After: r.LastSpan().ID, AcceptLoss: true}},
	}
	if r.Stopped {
		m = catalog.Mutation{Recording: r.ID, Truncate: &catalog.Truncate{At: end, Lost: true}}
	}
	if _, err := a.apply(m); err != nil {
		return err
	}
	return a.syncCatalog()
}

// clearStrays finishes purges, and moves the files of recordings that the catalog has lost out of
// the way of those that will get their ids.
func (a *Archive) clearStrays(acceptLoss bool) error {
	stored, err := a.store.StoredRecordings()
	if err != nil {
		return err
	}
	c := a.store.Applied()
	for _, id := range stored {
		switch dir := a.store.RecordingDir(id); {
		case id <= c.LastRecording:
			err = a.store.RemoveRecording(id)
		case acceptLoss:
			err = a.store.SetRecordingAside(id)
		default:
			err = fault.New(fault.Blocked, "the catalog has lost the recording in %s; "+
				"restore the catalog, or set AcceptLoss to move that folder aside", dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// beginEpoch syncs the active recordings and begins a span at the end of each. It syncs the
// catalog too, whatever its level.
func (a *Archive) beginEpoch(leader catalog.MemberID) error {
	var starts []catalog.StartSpan
	for r := range a.store.Applied().Recordings.All() {
		if t := a.tapes[r.ID]; !r.Stopped && t != nil {
			if err := t.log.Checkpoint(); err != nil {
				return err
			}
			starts = append(starts, catalog.StartSpan{Recording: r.ID, First: t.log.End(), After: r.LastSpan().ID})
		}
	}
	// A span's id is its index. The jump keeps a directory that was restored from a backup from giving
	// out the ids that it had used since.
	index := a.store.Applied().Index + catalog.Index(catalog.RandomSpanJump())
	_, err := a.applyAt(index, catalog.Mutation{OpenEpoch: &catalog.OpenEpoch{Leader: leader}})
	if err == nil && starts != nil {
		_, err = a.apply(catalog.Mutation{StartSpans: starts})
	}
	if err == nil && a.catalogLevel == catalog.SyncNone {
		err = a.syncCatalog()
	}
	return err
}

func (a *Archive) syncCatalog() error {
	if err := a.store.SyncCatalog(); err != nil {
		return a.fail(err)
	}
	return nil
}

// Close waits for appends under way, syncs everything and releases the directory. Active recordings
// stay active, and replays fail with fault.Unavailable. Closing again does nothing.
func (a *Archive) Close() error {
	a.serving.Store(false)
	a.changing.Lock()
	defer a.changing.Unlock()
	if a.tapes == nil {
		return nil
	}
	for _, t := range a.tapes {
		t.life.Lock()
		t.gone = errArchiveClosed
		t.life.Unlock()
		t.wake()
	}
	return errors.Join(a.beginEpoch(whileClosed), a.release())
}

func (a *Archive) release() (err error) {
	for _, t := range a.tapes {
		err = errors.Join(err, t.log.Close())
	}
	a.mu.Lock()
	a.tapes = nil
	a.mu.Unlock()
	return errors.Join(err, a.store.Close())
}

// onLoss is a Witness that does not mind a cut that the catalog orders.
type onLoss func(end batch.Position) error

func (f onLoss) Lost(end batch.Position) error             { return f(end) }
func (onLoss) Torn(batch.Position, store.Tear) error       { return nil }
func (onLoss) Disowned(batch.Position, batch.SpanID) error { return nil }

// openingWitness also judges a torn tail. After a crash the catalog does not say how far appends had
// returned, so only what an unfinished write leaves may pass for one.
type openingWitness struct {
	onLoss
	closed bool
}

func (w openingWitness) Torn(end batch.Position, how store.Tear) error {
	if w.closed || how == store.Unfinished {
		return nil
	}
	return w.Lost(end)
}

func refuseLoss(r *catalog.Recording) onLoss {
	return func(end batch.Position) error {
		return fault.New(fault.Blocked, "recording %d (%q) has lost its messages from position %d on; "+
			"restore its files, or open it with AcceptLoss to go on from there",
			r.ID, r.Channel, end).At(end)
	}
}
