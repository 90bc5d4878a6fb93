package store

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// coldPatience is how long a read waits for a cold store that sends nothing.
const coldPatience = 20 * time.Second

// ColdStore reads the objects that hold the recordings' cold parts. A missing or damaged one is fault.Damaged, with a
// position, and any other failure is fault.Unavailable.
type ColdStore interface {
	// NewReader reads a recording's objects from a position on, and asks find for each.
	NewReader(find func(batch.Position) (catalog.Object, bool), from batch.Position) ColdReader
	// FindTime returns the first position in an object that is stamped at or after a time, or else its end.
	FindTime(ctx context.Context, o catalog.Object, t batch.Time) (batch.Position, error)
	// BatchAt returns the batch that holds a position.
	BatchAt(ctx context.Context, o catalog.Object, position batch.Position) (batch.Batch, error)
}

// ColdReader is Reader for objects. If ctx ends, it goes on reading ahead, and Next may be called again.
type ColdReader interface {
	Next(ctx context.Context, recording *catalog.Recording, limit batch.Position) (Chunk, error)
	Close()
}

// ErrColdIsSlow is from a reader whose own patience has run out before the cold store's time has. Its caller can do
// something else for a moment, and should then read again.
var ErrColdIsSlow = fault.New(fault.Unavailable, "the cold store has not answered yet")

// UseColdStore lets logs read their cold parts, until ctx ends. It must come before any log is opened.
func (s *Store) UseColdStore(ctx context.Context, cold ColdStore) { s.cold, s.coldLife = cold, ctx }

// NewUploadedReader is NewReader for what the cold store has, whether or not there are files too.
func (l *Log) NewUploadedReader(from catalog.Cursor) *Reader {
	return &Reader{log: l, cursor: from, reach: onlyObjects}
}

// WithPatience makes the reader give ErrColdIsSlow whenever it has waited so long, and returns it.
func (r *Reader) WithPatience(patience time.Duration) *Reader {
	r.cold.patience = patience
	return r
}

// reach is where a reader may look.
type reach uint8

const (
	filesOrObjects reach = iota
	onlyFiles
	onlyObjects
)

// objectsUntil returns the position below which the reader reads a recording from objects.
func (r reach) objectsUntil(recording *catalog.Recording) batch.Position {
	switch r {
	case filesOrObjects:
		return recording.LocalStart()
	case onlyObjects:
		return catalog.Unbounded
	}
	return 0
}

// coldRead is a reader's state while it reads objects.
type coldRead struct {
	objects  ColdReader // nil until the first read, or after an error
	patience time.Duration
	waited   time.Duration // since the last chunk
}

func (c *coldRead) close() {
	if c.objects != nil {
		c.objects.Close()
	}
	c.objects, c.waited = nil, 0
}

// readCold is read for a cursor that lies below limit, among objects.
func (r *Reader) readCold(recording *catalog.Recording, limit batch.Position) (Chunk, error) {
	s, from := r.log.store, r.cursor.Position
	row, err := s.rowAt(recording.ID, from)
	if err != nil {
		return Chunk{}, err
	}
	if r.cold.objects == nil {
		r.closeFile()
		r.cold.objects = s.cold.NewReader(s.objectFinder(recording.ID, r.reach), from)
	}
	wait := coldPatience - r.cold.waited
	if r.cold.patience > 0 {
		wait = min(wait, r.cold.patience)
	}
	ctx, cancel := context.WithTimeout(s.coldLife, wait)
	defer cancel()
	chunk, err := r.cold.objects.Next(ctx, recording, min(limit, row.End))
	if err == nil {
		r.cold.waited = 0
		return chunk, nil
	}
	if ctx.Err() != nil && s.coldLife.Err() == nil {
		r.cold.waited += wait
		if r.cold.waited < coldPatience {
			return Chunk{}, ErrColdIsSlow
		}
	}
	return Chunk{}, s.explainCold(ctx, recording.ID, from, err)
}

// objectFinder goes by the newest catalog, so that a reader reads ahead as far as files have gone meanwhile.
func (s *Store) objectFinder(id catalog.RecordingID, reach reach) func(batch.Position) (catalog.Object, bool) {
	return func(position batch.Position) (catalog.Object, bool) {
		c := s.Applied()
		if r := c.Recordings.Get(id); r == nil || position >= reach.objectsUntil(r) {
			return catalog.Object{}, false
		}
		return c.ObjectAt(id, position)
	}
}

// rowAt returns the row of the object that holds a position, or says why that cannot be read.
func (s *Store) rowAt(id catalog.RecordingID, position batch.Position) (*catalog.ObjectRow, error) {
	if s.cold == nil {
		return nil, fault.New(fault.Unavailable,
			"position %d of recording %d is in the cold store, and this member has none; start it with --cold-store",
			position, id).At(position)
	}
	return s.listedAt(id, position)
}

// listedAt is rowAt for what the catalog alone can tell.
func (s *Store) listedAt(id catalog.RecordingID, position batch.Position) (*catalog.ObjectRow, error) {
	c := s.Applied()
	if err := errIfPurged(c, id, position); err != nil {
		return nil, err
	}
	if row := c.Objects.At(id, position); row != nil {
		return row, nil
	}
	return nil, fault.New(fault.Unavailable, "the cold store does not have position %d of recording %d",
		position, id).At(position)
}

// errIfPurged is for a catalog that may be ahead of the log.
func errIfPurged(c *catalog.Catalog, id catalog.RecordingID, position batch.Position) error {
	r := c.Recordings.Get(id)
	switch {
	case r == nil:
		return fault.New(fault.Purged, "recording %d was purged during the replay", id)
	case position < r.Start:
		return r.ErrStartsLater(position)
	}
	return nil
}

// explainCold words the failure of a request that was made under ctx.
func (s *Store) explainCold(ctx context.Context, id catalog.RecordingID, position batch.Position, err error) error {
	if purged := errIfPurged(s.Applied(), id, position); purged != nil {
		return purged // so the object was rightly deleted
	}
	switch {
	case s.coldLife.Err() != nil:
		return ErrLogClosed
	case ctx.Err() != nil:
		return fault.New(fault.Unavailable, "the cold store has not sent position %d of recording %d in %v",
			position, id, coldPatience).At(position)
	}
	if errors.Is(err, fault.Damaged) {
		return objectDamage{fault.From(err, fault.Damaged)}
	}
	return fault.From(err, fault.Unavailable)
}

// objectDamage marks the error for a missing or damaged object. Unlike a damaged file, that is not under repair.
type objectDamage struct{ error }

func (d objectDamage) Unwrap() error { return d.error }

// ErrSearch returns the error for a search of a log that has failed. It is worth another try, since retention may have
// overtaken it or a file may be under repair, unless it has met a missing or damaged object.
func ErrSearch(cause error) error {
	if _, lasting := errors.AsType[objectDamage](cause); lasting {
		return cause
	}
	return fault.New(fault.Unavailable, "%v", cause)
}

// BatchAt returns the batch that holds a position of the cold part, and reads no more than it must.
func (l *Log) BatchAt(position batch.Position) (batch.Batch, error) {
	s, id := l.store, l.current().ID
	row, err := s.rowAt(id, position)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.coldLife, coldPatience)
	defer cancel()
	b, err := s.cold.BatchAt(ctx, row.Object, position)
	if err != nil {
		return nil, s.explainCold(ctx, id, position, err)
	}
	return b, nil
}

// current returns the state of the recording that the log was last reconciled with.
func (l *Log) current() *catalog.Recording {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.recording
}
