package mirror

import (
	"context"
	"slices"
	"strconv"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// intake turns a source's messages into batches of the copy. The source's own batches will not do:
// a cut or a bound may lie inside one, and its producers have other ids here.
type intake struct {
	copier  *copier
	replica *plane.Replica
	names   []string     // that the source's producers had when the replay began
	span    batch.SpanID // the source's, as last noted in the catalog

	releases *releases
	// nameless has the ids that have come without the name that they once had. The first message of each makes
	// the releases stale.
	nameless      map[batch.ProducerID]bool
	releasesStale bool

	// The batch being built, its first message, and the id here of that message's producer.
	builder  batch.Builder
	first    client.Message
	producer batch.ProducerID

	sealed []batch.Batch // not yet written
	spare  [][]byte      // buffers of batches that have been written

	window window
}

func newIntake(k *copier, replica *plane.Replica, theirs model.Recording, released *releases) *intake {
	in := &intake{
		copier:   k,
		replica:  replica,
		names:    theirs.ProducerNames,
		releases: released,
		nameless: map[batch.ProducerID]bool{},
	}
	if spans := replica.View().Recording.Replication.Spans; len(spans) > 0 {
		last := spans[len(spans)-1]
		if last.First <= replica.Log().End() {
			in.span = last.ID
		}
	}
	return in
}

func (in *intake) add(ctx context.Context, message client.Message, span batch.SpanID) error {
	if err := in.noteSpan(ctx, span, message.Position); err != nil {
		return err
	}
	if !in.continues(message) {
		in.seal()
		if err := in.begin(ctx, message); err != nil {
			return err
		}
		in.builder.Reset(in.takeBuffer())
	}
	in.builder.Add(message.Data)
	return nil
}

// noteSpan tells the catalog if the message at a position begins another of the source's spans.
func (in *intake) noteSpan(ctx context.Context, span batch.SpanID, at batch.Position) error {
	if span == in.span {
		return nil
	}
	if err := in.copier.note(ctx, catalog.ReplicationNote{Span: &catalog.SourceSpan{ID: span, First: at}}); err != nil {
		return err
	}
	in.span = span
	return nil
}

// continues reports whether a message can go into the batch being built.
func (in *intake) continues(message client.Message) bool {
	count := in.builder.Count()
	sameBatch := message.Time.Equal(in.first.Time) && message.Producer == in.first.Producer
	nextNumber := message.Sequence == in.first.Sequence+batch.Sequence(count)
	maxSize := min(wire.BatchSize, int(in.replica.View().Recording.SegmentSize/4))
	return count > 0 && sameBatch && nextNumber && in.builder.Fits(message.Data, maxSize)
}

// begin notes the first message of the next batch, and finds its producer's id here.
func (in *intake) begin(ctx context.Context, first client.Message) error {
	if first.Producer != in.first.Producer {
		producer, err := in.producerID(ctx, first.Producer)
		if err != nil {
			return err
		}
		in.producer = producer
	}
	in.first = first
	return nil
}

// takeBuffer returns a spare one, or nil.
func (in *intake) takeBuffer() (buffer []byte) {
	if last := len(in.spare) - 1; last >= 0 {
		buffer = in.spare[last]
		in.spare = in.spare[:last]
	}
	return buffer
}

func (in *intake) seal() {
	if in.builder.Count() == 0 {
		return
	}
	b := in.builder.Finish(in.producer, in.first.Sequence)
	header := b.Header()
	header.First = in.first.Position
	header.Time = batch.Time(in.first.Time.UnixNano())
	b.Stamp(header)
	in.sealed = append(in.sealed, b)
	in.builder.Reset(nil)
}

// producerID claims each name here too, so that a producer can resume on the copy. A producer without a
// name comes as its id in 16 hexadecimal digits.
func (in *intake) producerID(ctx context.Context, name string) (batch.ProducerID, error) {
	number, err := strconv.ParseUint(name, 16, 64)
	unnamed := err == nil && len(name) == 16 && !slices.Contains(in.names, name)
	if unnamed {
		return in.unnamedID(batch.ProducerID(number)), nil
	}
	r := in.replica.View().Recording
	if claim, claimed := r.Claims[name]; claimed {
		return claim.Producer, nil
	}
	if len(r.Claims) >= catalog.MaxClaims {
		// The source has made room for this name, and the copy should give up the same one.
		if err := in.releases.refresh(ctx); err != nil {
			return 0, err
		}
	}
	if in.replica.View().Recording.HasReleased(name) {
		return standInFor(name), nil // the copy refuses that producer, but must take its messages
	}
	if _, err := in.copier.epoch.Claim(ctx, catalog.Mutation{Recording: in.copier.id, Claim: name}); err != nil {
		return 0, err
	}
	return in.replica.View().Recording.Claims[name].Producer, nil
}

// unnamedID returns the id here for one that has no name in the source.
func (in *intake) unnamedID(id batch.ProducerID) batch.ProducerID {
	if onceHadName(id) && !in.nameless[id] {
		in.nameless[id] = true
		in.releasesStale = true
	}
	if id.Named() {
		return id | anonymous // it was released or came with migrated segments, and must not pass for a claim here
	}
	return id
}

// flush writes all that was added. At the end of a window it waits for the window before to commit.
func (in *intake) flush(ctx context.Context) error {
	in.seal()
	if in.releasesStale {
		if err := in.releases.refresh(ctx); err != nil {
			return err
		}
		in.releasesStale = false
	}
	if err := in.window.write(ctx, in.replica, in.sealed); err != nil {
		return err
	}
	for _, b := range in.sealed {
		in.spare = append(in.spare, b)
	}
	in.sealed = in.sealed[:0]
	if in.window.isFull() {
		in.spare = nil // if they were kept for ever, each would grow to the size of the largest batch
	}
	return in.window.slide(ctx)
}
