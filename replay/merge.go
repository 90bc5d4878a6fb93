// Package replay is replay-merge: reading a recording's history from whichever source has it, and
// carrying on into the live stream with no gap and no repeat. Consumers, recovering members and
// remote copies all use this one state machine.
//
// It trusts no source. Every batch is checked against its checksums and against the cursor, and a
// source that fails, stalls or sends damage is left for the next.
//
// Apart from State, which package cluster/client offers as ReaderState, this package carries no
// promise: any release may change it.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	// patience is how long one source may be silent before the next is tried. It doubles while no
	// source makes progress, so that a slow link still gets a large batch through.
	patience    = 750 * time.Millisecond
	maxPatience = 12 * time.Second
	// repairTime is how long sources that report damage are given to repair it.
	repairTime = 5 * time.Second
	roundPause = 20 * time.Millisecond
)

// Piece is what a source sends: whole batches of one span that take the reader up to End. The first
// and last batch may hold other messages too. A piece without data says that the source is in touch
// with the live stream and has nothing new.
type Piece struct {
	Span batch.SpanID
	// Stamped is the span that the batches name, if they were migrated from another recording.
	Stamped batch.SpanID
	End     batch.Position
	// Behind is about how many bytes the source has beyond End.
	Behind int64
	Data   []byte
}

// Feed is an open replay on one source.
type Feed interface {
	// Next waits for a piece, which lasts until the next call. It returns io.EOF at the end of the range.
	Next(deadline time.Time) (Piece, error)
	// Close may be called during Next, and ends it.
	Close()
}

// Source is somewhere that may hold the recording.
type Source struct {
	Name string
	// Open starts a feed at the cursor. With verify, the source must check what it sends, and so
	// learn of its own damage.
	Open func(ctx context.Context, from catalog.Cursor, verify bool) (Feed, error)
}

// Config describes a merge.
type Config struct {
	From catalog.Cursor
	// Sources lists the sources, best first. It is asked again whenever all of them have failed.
	Sources func(context.Context) ([]Source, error)
	// Timeout bounds how long Next goes on without progress. Zero gives each source one try.
	Timeout time.Duration
	// Feed, if set, is already open at From on the source with that Name.
	Feed Feed
	Name string
}

// Merge reads one recording. It is for one goroutine.
type Merge struct {
	config Config
	cursor catalog.Cursor
	state  State

	feed    Feed
	source  string
	untried []Source
	verify  bool
}

// New returns a merge that opens its first source when Next is called.
func New(config Config) *Merge {
	return &Merge{config: config, cursor: config.From, feed: config.Feed, source: config.Name}
}

// Cursor is the end of the last piece returned.
func (m *Merge) Cursor() catalog.Cursor { return m.cursor }

// State says how close the merge is to the live stream.
func (m *Merge) State() State { return m.state }

// Source names the source that is being read, or the last one that was.
func (m *Merge) Source() string { return m.source }

// Next returns the next checked piece, or io.EOF at the end of the range. It may be one without
// data. After a cancelled ctx or a timeout it may be called again.
func (m *Merge) Next(ctx context.Context) (Piece, error) {
	var cause error
	began, wait, stalled := time.Now(), patience, false
	for rounds := 0; ctx.Err() == nil; {
		if m.feed == nil && len(m.untried) == 0 {
			if rounds++; rounds > 1 {
				if m.exhausted(cause, time.Since(began)) {
					return Piece{}, gaveUp(cause)
				}
				pause(ctx)
			}
			var err error
			if m.untried, err = m.config.Sources(ctx); len(m.untried) == 0 {
				if cause = telling(cause, err); final(err) {
					return Piece{}, err
				}
				continue
			}
		}
		tried := time.Now()
		piece, err := m.read(ctx, wait)
		if err == nil {
			m.untried = nil // the next failure starts from the best source again
			return piece, nil
		}
		m.Close()
		if errors.Is(err, io.EOF) || final(err) {
			return Piece{}, err
		}
		cause = telling(cause, fmt.Errorf("%s: %w", m.source, err))
		if stalled = stalled || rounds > 0 && time.Since(tried) >= wait; stalled && len(m.untried) == 0 {
			wait, stalled = min(2*wait, maxPatience, max(m.config.Timeout-time.Since(began), patience)), false
		}
	}
	return Piece{}, context.Cause(ctx)
}

func (m *Merge) exhausted(cause error, waited time.Duration) bool {
	return waited >= m.config.Timeout || errors.Is(cause, fault.Damaged) && waited >= repairTime
}

// gaveUp is the error once no source is worth waiting for. That one of them has been wiped or moved
// is no mistake of the caller's, who may try again.
func gaveUp(cause error) error {
	if errors.Is(cause, fault.WrongTarget) {
		return fault.New(fault.Unavailable, "%v", cause)
	}
	return fault.From(cause, fault.Unavailable)
}

// telling keeps the error that says most. Damage outranks a member that is merely down.
func telling(earlier, latest error) error {
	switch {
	case earlier == nil && latest == nil:
		return errors.New("no member has the recording")
	case latest == nil || errors.Is(earlier, fault.Damaged):
		return earlier
	}
	return latest
}

// final reports whether every other source would give the same answer.
func final(err error) bool {
	refusal, ok := errors.AsType[*fault.Error](err)
	if !ok {
		return false
	}
	switch refusal.Code {
	case fault.Unavailable, fault.OutcomeUnknown, fault.Blocked, fault.Damaged, fault.WrongTarget, fault.Limit:
		return false
	}
	return true
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(roundPause):
	}
}

func (m *Merge) read(ctx context.Context, wait time.Duration) (Piece, error) {
	if m.feed == nil {
		source := m.untried[0]
		m.untried, m.source = m.untried[1:], source.Name
		opening, cancel := context.WithTimeout(ctx, wait)
		feed, err := source.Open(opening, m.cursor, m.verify)
		cancel()
		if errors.Is(err, io.EOF) { // only a feed can say that the range is complete
			return Piece{}, fault.From(err, fault.Unavailable)
		} else if err != nil {
			return Piece{}, err
		}
		m.feed = feed
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, m.feed.Close)()
	}
	piece, err := m.feed.Next(time.Now().Add(wait))
	if err != nil {
		return Piece{}, err
	}
	if len(piece.Data) == 0 {
		piece.Span, piece.End = m.cursor.Span, m.cursor.Position
	} else if err := check(piece, m.cursor.Position); err != nil {
		if !m.verify {
			m.verify, m.untried = true, slices.Insert(m.untried, 0, m.again(m.source))
		}
		return Piece{}, err
	}
	m.cursor = catalog.Cursor{Position: piece.End, Span: piece.Span}
	m.state = m.state.after(piece.Behind)
	return piece, nil
}

// again is a second try of a source that sent damage unchecked. Only by checking what it sends does
// that source learn of the damage, and repair it.
func (m *Merge) again(name string) Source {
	return Source{Name: name, Open: func(ctx context.Context, from catalog.Cursor, verify bool) (Feed, error) {
		sources, err := m.config.Sources(ctx)
		if at := slices.IndexFunc(sources, func(s Source) bool { return s.Name == name }); at >= 0 {
			return sources[at].Open(ctx, from, verify)
		}
		return nil, cmp.Or(err, errors.New("it is no longer a source"))
	}}
}

// check insists that a piece is intact and runs without a gap from a position to its end. A source
// that sends a range of a file has not looked at it, and it may even have been cut meanwhile.
func check(piece Piece, from batch.Position) error {
	next, first := from, true
	for data := piece.Data; len(data) > 0; first = false {
		b, rest, err := batch.Next(data)
		if errors.Is(err, batch.ErrNewer) {
			return fault.New(fault.NewerFormat, "position %d: %v; upgrade this program", next, err)
		} else if err != nil {
			return fault.New(fault.Unavailable, "position %d: %v", next, err)
		}
		h := b.Header()
		if h.Span != cmp.Or(piece.Stamped, piece.Span) || h.First > next || h.First < next && !first || h.End() <= next || next >= piece.End {
			return fault.New(fault.Unavailable, "position %d: the source sent position %d of span %d", next, h.First, h.Span)
		}
		next, data = h.End(), rest
	}
	if next < piece.End {
		return fault.New(fault.Unavailable, "position %d: the source left out the messages up to %d", next, piece.End)
	}
	return nil
}

// Close drops the present source. Next would open another.
func (m *Merge) Close() {
	if m.feed != nil {
		m.feed.Close()
	}
	m.feed, m.state = nil, Replaying
}
