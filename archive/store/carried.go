package store

import (
	"errors"
	"io"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// Carried lists the span ids in the staged segments from the one that begins at first on, for catalog.Attach.
func (s *Staging) Carried(first batch.Position) (carried []catalog.Carried, err error) {
	for _, staged := range slices.Backward(s.staged) {
		if staged < first {
			continue
		}
		inSegment, err := s.carriedIn(staged)
		if err != nil {
			return nil, err
		}
		carried = append(carried, inSegment...)
	}
	return slices.CompactFunc(carried, func(a, b catalog.Carried) bool { return a.ID == b.ID }), nil
}

// FirstBatch reads the first batch of the staged segment that begins at a position.
func (s *Staging) FirstBatch(first batch.Position) (batch.Batch, error) {
	file, state, err := s.open(first)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	scan := scanner{file: file, position: first}
	b, _, err := scan.next(s.recording, state.Size)
	return b, err
}

// carriedIn reads only the stretches of a segment in which the id changes, and finds them with its index.
func (s *Staging) carriedIn(first batch.Position) (carried []catalog.Carried, err error) {
	file, state, err := s.open(first)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	spanAt := func(entry sidecar.Entry) batch.SpanID {
		h, _ := headerAt(file, entry.Offset) // the scan below meets whatever is wrong with it
		return h.Span
	}

	scan := scanner{file: file, position: first}
	for rest := state.Index; ; {
		b, _, err := scan.next(s.recording, state.Size)
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
		h := b.Header()
		if len(carried) == 0 || carried[len(carried)-1].ID != h.Span {
			carried = append(carried, catalog.Carried{ID: h.Span, First: h.First})
		}
		if h.Span == state.Last().Span {
			return carried, nil
		}
		for len(rest) > 0 && rest[0].Offset <= scan.offset {
			rest = rest[1:]
		}
		for len(rest) > 0 && spanAt(rest[0]) == h.Span {
			scan = scanner{file: file, position: rest[0].Position, offset: rest[0].Offset, buffer: scan.buffer}
			rest = rest[1:]
		}
	}
}

// open returns the staged segment that begins at a position, with its index.
func (s *Staging) open(first batch.Position) (vfs.File, sidecar.State, error) {
	state, err := s.stateOf(first)
	if err != nil {
		return nil, sidecar.State{}, err
	}
	file, err := s.log.OpenStaged(first)
	return file, state, err
}
