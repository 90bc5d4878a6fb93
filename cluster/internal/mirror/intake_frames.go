package mirror

import (
	"context"
	"errors"
	"io"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

// take adds the source's next message, or for a copy of Aeron frames its next batch.
func (in *intake) take(ctx context.Context, reader *client.Reader) error {
	recording := in.replica.View().Recording
	if !recording.HasFrames() {
		message, err := reader.Next(ctx)
		if err != nil {
			return in.explain(err)
		}
		return in.add(ctx, message, reader.Cursor().Span)
	}
	first, theirs, err := reader.NextBatch(ctx)
	if err != nil {
		return in.explain(err)
	}
	return in.addFrames(ctx, recording.Aeron.Geometry, theirs, first, reader.Cursor())
}

// explain says what an error from the source's reader means for the attempt.
func (in *intake) explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errAskAgain
	}
	return explain(err, in.copier.id)
}

// addFrames adds a batch's messages from one up to a cursor, with their trailer.
func (in *intake) addFrames(
	ctx context.Context, geometry catalog.Geometry, theirs batch.Batch, first client.Message, until catalog.Cursor,
) error {
	if err := in.noteSpan(ctx, until.Span, first.Position); err != nil {
		return err
	}
	if err := in.begin(ctx, first); err != nil {
		return err
	}
	var ours batch.Batch
	err := layout.Check(geometry, theirs)
	if err == nil {
		ours, err = layout.Slice(in.takeBuffer(), geometry, theirs, first.Position, until.Position)
	}
	if err != nil {
		return fault.New(fault.Conflict, "the source has no Aeron frames for the copy at position %d: %v; "+
			"replicate with --new", first.Position, err).At(first.Position)
	}
	header := ours.Header()
	header.Producer = in.producer
	ours.Stamp(header)
	in.sealed = append(in.sealed, ours)
	return nil
}
