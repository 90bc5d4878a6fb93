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

// take adds the source's next message, or for a copy of Aeron frames its next batches.
func (in *intake) take(ctx context.Context, reader *client.Reader) error {
	recording := in.replica.View().Recording
	if !recording.HasFrames() {
		message, err := reader.Next(ctx)
		if err != nil {
			return in.explain(err)
		}
		return in.add(ctx, message, reader.Cursor().Span)
	}
	from := reader.Cursor().Position
	batches, err := reader.NextBatches(ctx)
	if err != nil {
		return in.explain(err)
	}
	return in.addFrames(ctx, recording.Aeron.Geometry, batches, from, reader.Cursor())
}

// explain says what an error from the source's reader means for the attempt.
func (in *intake) explain(err error) error {
	if errors.Is(err, io.EOF) {
		return errAskAgain
	}
	return explain(err, in.copier.id)
}

// addFrames adds the messages of some batches from one position up to a cursor, with their trailers.
func (in *intake) addFrames(
	ctx context.Context, geometry catalog.Geometry, batches []byte, from batch.Position, until catalog.Cursor,
) error {
	if err := in.noteSpan(ctx, until.Span, from); err != nil {
		return err
	}
	// No other producer can have written them.
	producer, err := in.producerID(ctx, catalog.AeronProducer)
	if err != nil {
		return err
	}
	for _, theirs := range batch.Split(nil, batches) {
		if from >= until.Position {
			break
		}
		var ours batch.Batch
		if err = layout.Check(geometry, theirs); err == nil {
			ours, err = layout.Slice(in.takeBuffer(), geometry, theirs, from, until.Position)
		}
		if err != nil {
			return fault.New(fault.Conflict, "the source has no Aeron frames for the copy at position %d: %v; "+
				"replicate with --new", from, err).At(from)
		}
		header := ours.Header()
		header.Producer = producer
		ours.Stamp(header)
		in.keep(ours)
		from = header.End()
	}
	return nil
}
