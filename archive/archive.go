package archive

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
)

const defaultSegmentSize = 128 << 20

// Archive is an archive embedded in one process, with no cluster around it. It is safe for
// concurrent use. Its errors are those of package fault.
type Archive struct {
	store        *store.Store
	catalogLevel catalog.SyncLevel
	// failure is final: after a failed sync nobody knows what the disk holds.
	failure atomic.Pointer[error]
	serving atomic.Bool // from the end of Open to the beginning of Close

	changing sync.Mutex // orders changes to the catalog; comes before any tape's locks
	mu       sync.RWMutex
	tapes    map[catalog.RecordingID]*tape // nil once closed; written under both locks
}

// Recording describes one recording of an Archive at one moment.
type Recording struct {
	ID      catalog.RecordingID
	Channel string
	Stream  catalog.StreamID
	Stopped bool
	// Start and End bound the messages that are held at the recording's sync level.
	Start, End  batch.Position
	SyncLevel   catalog.SyncLevel
	SegmentSize int64
	Created     time.Time
	// PossibleLosses are the positions from which appended messages may have been lost, oldest first.
	PossibleLosses []batch.Position
}

// StartOptions apply when a recording starts.
type StartOptions struct {
	// SyncLevel is the least that will do: an active recording at a lower level is fault.Conflict.
	SyncLevel catalog.SyncLevel
	// SegmentSize is from 64 KiB to 1 GiB. Zero means 128 MiB.
	SegmentSize int64
}

var errArchiveClosed = fault.New(fault.Unavailable, "the archive is closed")

// Start returns the active recording of a channel and stream, starting one if there is none.
func (a *Archive) Start(channel string, stream catalog.StreamID, options StartOptions) (Recording, error) {
	if err := checkChannel(channel); err != nil {
		return Recording{}, err
	}
	if options.SyncLevel > a.catalogLevel && options.SyncLevel <= catalog.SyncAll {
		return Recording{}, fault.New(fault.Invalid, "sync level %d is above the catalog's, %d; raise CatalogSyncLevel",
			options.SyncLevel, a.catalogLevel)
	}
	a.changing.Lock()
	defer a.changing.Unlock()
	if a.tapes == nil {
		return Recording{}, errArchiveClosed
	}
	outcome, err := a.apply(catalog.Mutation{Create: &catalog.Create{
		Channel: channel, Stream: stream, SyncLevel: options.SyncLevel,
		SegmentSize: cmp.Or(options.SegmentSize, defaultSegmentSize), Tag: batch.Tag(rand.Uint32()),
	}})
	if err != nil {
		return Recording{}, err
	}
	if a.tapes[outcome.Recording] == nil {
		recording, _ := a.store.Applied().Recording(outcome.Recording)
		log, err := a.store.OpenLog(recording, recording.Start, refuseLoss(recording))
		if err != nil {
			return Recording{}, a.fail(err)
		}
		a.mu.Lock()
		a.tapes[recording.ID] = &tape{log: log, recording: recording}
		a.mu.Unlock()
	}
	return a.Describe(outcome.Recording)
}

// Describe returns one recording.
func (a *Archive) Describe(id catalog.RecordingID) (Recording, error) {
	t, err := a.tape(id)
	if err != nil {
		return Recording{}, err
	}
	t.life.RLock()
	defer t.life.RUnlock()
	r := t.recording
	described := Recording{
		ID: r.ID, Channel: r.Channel, Stream: r.Stream, Stopped: r.Stopped, Start: r.Start, End: t.held(),
		SyncLevel: r.SyncLevel, SegmentSize: r.SegmentSize, Created: r.Created.Std(),
	}
	for _, cut := range r.Cuts {
		if cut.IsLoss() {
			described.PossibleLosses = append(described.PossibleLosses, cut.Position)
		}
	}
	return described, t.gone
}

// List returns every recording, in order of id.
func (a *Archive) List() ([]Recording, error) {
	var all []Recording
	for r := range a.store.Applied().Recordings.All() {
		if described, err := a.Describe(r.ID); err == nil {
			all = append(all, described)
		} else if !errors.Is(err, fault.NotFound) {
			return nil, err
		}
	}
	return all, nil
}

// Stop ends a recording and syncs it, whatever its level. Stopping a stopped recording does nothing.
func (a *Archive) Stop(id catalog.RecordingID) error {
	return a.change(id, func(t *tape) error {
		if t.recording.Stopped {
			return nil
		}
		if err := t.log.Checkpoint(); err != nil {
			return err
		}
		return a.mutate(t, catalog.Mutation{Stop: &catalog.Stop{Span: t.recording.LastSpan().ID, At: t.log.End()}})
	})
}

// Extend makes a stopped recording active again, from its stop position.
func (a *Archive) Extend(id catalog.RecordingID) error {
	return a.change(id, func(t *tape) error {
		return a.mutate(t, catalog.Mutation{Extend: &catalog.Extend{From: t.recording.Stop}})
	})
}

// Truncate drops a stopped recording's messages from a position on.
func (a *Archive) Truncate(id catalog.RecordingID, at batch.Position) error {
	return a.change(id, func(t *tape) error {
		if err := a.mutate(t, catalog.Mutation{Truncate: &catalog.Truncate{At: at}}); err != nil {
			return err
		}
		return t.log.Checkpoint()
	})
}

// Purge deletes a stopped recording.
func (a *Archive) Purge(id catalog.RecordingID) error {
	return a.change(id, func(t *tape) error {
		if _, err := a.apply(catalog.Mutation{Recording: id, Purge: true}); err != nil {
			return err
		}
		_, t.gone = a.store.Applied().Recording(id)
		a.mu.Lock()
		delete(a.tapes, id)
		a.mu.Unlock()
		return errors.Join(t.log.Close(), a.store.RemoveRecording(id))
	})
}

// PurgeSegments deletes the segments before the one that holds a position, and returns the
// recording's new start. The recording may be active.
func (a *Archive) PurgeSegments(id catalog.RecordingID, before batch.Position) (start batch.Position, err error) {
	var log *store.Log
	err = a.change(id, func(t *tape) error {
		log, start = t.log, t.recording.Start
		if end := log.End(); before > end {
			return fault.New(fault.OutOfRange, "position %d is past the end of recording %d; use one up to %d",
				before, id, end).At(end)
		}
		segments := log.Segments()
		at := store.SegmentAt(segments, before)
		if at < 0 || segments[at].First <= start {
			return nil
		}
		// An embedded archive has no producer state to carry over.
		start = segments[at].First
		return a.mutate(t, catalog.Mutation{Detach: &catalog.Detach{To: t.recording.CursorAt(start), Delete: true}})
	})
	if err != nil {
		return 0, err
	}
	// Deleting is slow, so appends do not wait for it. If the log was closed meanwhile, Purge or
	// the next Open deletes the files.
	if err := log.Sweep(); !errors.Is(err, store.ErrLogClosed) {
		return start, err
	}
	return start, nil
}

func (a *Archive) tape(id catalog.RecordingID) (*tape, error) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	if a.tapes == nil {
		return nil, errArchiveClosed
	}
	if t := a.tapes[id]; t != nil {
		return t, nil
	}
	_, err := a.store.Applied().Recording(id)
	return nil, cmp.Or(err, error(fault.New(fault.NotFound, "recording %d has not started yet", id)))
}

// change runs an operation while nobody appends to the recording or reads it.
func (a *Archive) change(id catalog.RecordingID, operation func(*tape) error) error {
	a.changing.Lock()
	defer a.changing.Unlock()
	t, err := a.tape(id)
	if err != nil {
		return err
	}
	t.life.Lock()
	defer t.life.Unlock()
	defer t.wake()
	err = operation(t)
	if err != nil {
		return cmp.Or(a.failed(), err)
	}
	return nil
}

// mutate changes one recording in the catalog, and then its files.
func (a *Archive) mutate(t *tape, m catalog.Mutation) error {
	m.Recording = t.recording.ID
	if _, err := a.apply(m); err != nil {
		return err
	}
	return a.reconcile(t)
}

func (a *Archive) reconcile(t *tape) error {
	t.recording, _ = a.store.Applied().Recording(t.recording.ID)
	if err := t.log.Reconcile(t.recording, refuseLoss(t.recording)); err != nil {
		return a.fail(err)
	}
	return nil
}

func (a *Archive) apply(m catalog.Mutation) (catalog.Outcome, error) {
	return a.applyAt(a.store.Applied().Index+1, m)
}

func (a *Archive) applyAt(index catalog.Index, m catalog.Mutation) (catalog.Outcome, error) {
	if err := a.failed(); err != nil {
		return catalog.Outcome{}, err
	}
	m.Epoch, m.Time = a.store.Applied().Epoch.Number, batch.Time(time.Now().UnixNano())
	outcome, err := a.store.Apply(index, m)
	if err == nil && a.catalogLevel == catalog.SyncAll {
		err = a.syncCatalog() // bbolt itself goes only as far as fdatasync
	}
	return outcome, cmp.Or(a.failed(), err)
}

// fail makes the archive refuse all further changes, and returns what they are refused with.
func (a *Archive) fail(cause error) error {
	a.failure.CompareAndSwap(nil,
		new(fmt.Errorf("%w: %w",
			fault.New(fault.OutcomeUnknown, "the archive has failed and must be opened again"), cause)))
	return a.failed()
}

func (a *Archive) failed() error {
	if failure := a.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}
