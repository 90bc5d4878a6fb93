package cluster

import (
	"context"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// intakeWindow is half of what a copier may have written and not committed.
const intakeWindow = 4 << 20

// intake turns a source's messages into batches of the copy. The source's own batches will not do:
// a cut or a bound may lie inside one, and its producers have other ids here.
type intake struct {
	*copier
	stream *plane.Replica
	names  []string // that the source's producers had when the replay began

	span    batch.SpanID // the source's, as last noted
	builder batch.Builder
	first   model.Message // of the batch being built
	from    batch.ProducerID
	group   []batch.Batch
	spare   [][]byte

	unawaited int
	awaitNext batch.Position
}

func newIntake(k *copier, stream *plane.Replica, theirs model.Recording) *intake {
	in := &intake{copier: k, stream: stream, names: theirs.ProducerNames}
	if spans := stream.View().Recording.Replication.Spans; len(spans) > 0 && spans[len(spans)-1].First <= stream.Log().End() {
		in.span = spans[len(spans)-1].ID
	}
	return in
}

func (in *intake) add(ctx context.Context, message model.Message, span batch.SpanID) (err error) {
	if span != in.span {
		if err := in.note(ctx, catalog.ReplicationNote{Span: &catalog.SourceSpan{ID: span, First: message.Position}}); err != nil {
			return err
		}
		in.span = span
	}
	if !in.continues(message) {
		in.seal()
		if message.Producer != in.first.Producer {
			if in.from, err = in.producerID(ctx, message.Producer); err != nil {
				return err
			}
		}
		var buffer []byte
		if last := len(in.spare) - 1; last >= 0 {
			buffer, in.spare = in.spare[last], in.spare[:last]
		}
		in.builder.Reset(buffer)
		in.first = message
	}
	in.builder.Add(message.Data)
	return nil
}

func (in *intake) continues(message model.Message) bool {
	count, size := in.builder.Count(), min(wire.BatchSize, int(in.stream.View().Recording.SegmentSize/4))
	return count > 0 && message.Time.Equal(in.first.Time) && message.Producer == in.first.Producer &&
		message.Sequence == in.first.Sequence+batch.Sequence(count) && in.builder.Fits(message.Data, size)
}

func (in *intake) seal() {
	if in.builder.Count() == 0 {
		return
	}
	b := in.builder.Finish(in.from, in.first.Sequence)
	h := b.Header()
	h.First, h.Time = in.first.Position, batch.Time(in.first.Time.UnixNano())
	b.Stamp(h)
	in.group, in.unawaited = append(in.group, b), in.unawaited+len(b)
	in.builder.Reset(nil)
}

// producerID claims each name here too, so that a producer can resume on the copy.
func (in *intake) producerID(ctx context.Context, name string) (batch.ProducerID, error) {
	if id, err := strconv.ParseUint(name, 16, 64); err == nil && len(name) == 16 && !slices.Contains(in.names, name) {
		if batch.ProducerID(id).Named() {
			id |= 1 << 63 // it came with migrated segments, and must not pass for a claim here
		}
		return batch.ProducerID(id), nil
	}
	if _, claimed := in.stream.View().Recording.Claims[name]; !claimed {
		if err := in.commit(ctx, catalog.Mutation{Recording: in.id, Claim: name}); err != nil {
			return 0, err
		}
	}
	return in.stream.View().Recording.Claims[name].Producer, nil
}

func (in *intake) flush(ctx context.Context) error {
	in.seal()
	if err := in.stream.Import(in.group); err != nil {
		return err
	}
	for _, b := range in.group {
		in.spare = append(in.spare, b)
	}
	if in.group = in.group[:0]; in.unawaited < intakeWindow {
		return nil
	}
	earlier := in.awaitNext
	in.unawaited, in.awaitNext, in.spare = 0, in.stream.Log().End(), nil // or each would grow to the largest batch
	return in.stream.AwaitCommit(ctx, earlier)
}
