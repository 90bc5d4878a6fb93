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

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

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

	feed    Feed     // nil between sources
	source  string   // the name of the feed's source
	untried []Source // what is left of this round
	verify  bool     // a source has sent damage, so all are asked to check what they send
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
	s := search{began: time.Now(), patience: firstPatience}
	for ctx.Err() == nil {
		if m.feed == nil && len(m.untried) == 0 {
			if err := m.beginRound(ctx, &s); err != nil {
				return Piece{}, err
			}
			if len(m.untried) == 0 {
				continue
			}
		}
		tried := time.Now()
		piece, err := m.read(ctx, s.patience)
		if err == nil && piece.isWaiting() {
			if m.config.Timeout > 0 && s.exhausted(m.config.Timeout) {
				return Piece{}, fault.GaveUp(cmp.Or(s.cause, fmt.Errorf("%s is still waiting for the cold store", m.source)))
			}
			continue
		}
		if err == nil {
			m.untried = nil // the next failure starts from the best source again
			return piece, nil
		}
		m.Close()
		if errors.Is(err, io.EOF) || final(err) {
			return Piece{}, err
		}
		s.noteFailure(fmt.Errorf("%s: %w", m.source, err), time.Since(tried))
		if len(m.untried) == 0 {
			s.endRound(m.config.Timeout)
		}
	}
	return Piece{}, context.Cause(ctx)
}

// beginRound asks for the sources afresh, of which there may be none. It fails if it is time to give up.
func (m *Merge) beginRound(ctx context.Context, s *search) error {
	if s.rounds > 0 {
		if s.exhausted(m.config.Timeout) {
			return fault.GaveUp(s.cause)
		}
		pause(ctx)
	}
	s.rounds++
	sources, err := m.config.Sources(ctx)
	m.untried = sources
	if len(sources) > 0 {
		return nil
	}
	if final(err) {
		return err
	}
	s.cause = telling(s.cause, err)
	return nil
}

// open starts a feed on the first untried source.
func (m *Merge) open(ctx context.Context, patience time.Duration) error {
	source := m.untried[0]
	m.untried = m.untried[1:]
	m.source = source.Name
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	feed, err := source.Open(ctx, m.cursor, m.verify)
	if errors.Is(err, io.EOF) { // only a feed can say that the range is complete
		return fault.From(err, fault.Unavailable)
	}
	if err != nil {
		return err
	}
	m.feed = feed
	return nil
}

// read gets one piece from the present source, or else from the first untried one, and moves the cursor.
func (m *Merge) read(ctx context.Context, patience time.Duration) (Piece, error) {
	if m.feed == nil {
		if err := m.open(ctx, patience); err != nil {
			return Piece{}, err
		}
	}
	if ctx.Done() != nil {
		disarm := context.AfterFunc(ctx, m.feed.Close)
		defer disarm()
	}
	piece, err := m.feed.Next(time.Now().Add(patience))
	if err != nil {
		return Piece{}, err
	}
	if len(piece.Data) == 0 {
		piece.Span = m.cursor.Span
		piece.End = m.cursor.Position
	} else if err := check(piece, m.cursor.Position); err != nil {
		if !m.verify {
			m.verify = true
			m.untried = slices.Insert(m.untried, 0, m.again(m.source))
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

// Close drops the present source. Next would open another.
func (m *Merge) Close() {
	if m.feed != nil {
		m.feed.Close()
	}
	m.feed = nil
	m.state = Replaying
}
