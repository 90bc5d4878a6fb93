package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron"
	"github.com/tapedeck/tapedeck/cluster/internal/framed"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// A copy keeps Aeron's frames, and so its positions, unless it was begun as plain messages or cannot.

// chooseKinds says of each job whether it keeps frames.
func (im *importer) chooseKinds(ctx context.Context, jobs []*job) error {
	var format catalog.Format
	for _, j := range jobs {
		if j.ID != 0 {
			j.frames = rules.HasFrames(j.copied)
			continue
		}
		if format == 0 {
			status, err := im.client.Status(ctx)
			if err != nil {
				return err
			}
			format = max(status.Format, catalog.Format1)
			if format < catalog.Format2 {
				im.Warn("the cluster is at format %d, so only messages are imported, which Aeron clients cannot "+
					"replay at their original positions; for that, upgrade every member and import afresh", format)
			}
		}
		_, unfit := rules.AeronEntry(descriptorOf(j.source), client.BytePosition(j.source.Start))
		if unfit != nil {
			im.Warn("only the messages of Aeron recording %d are imported: %v", j.AeronID, unfit)
		}
		j.frames = format >= catalog.Format2 && unfit == nil
	}
	return nil
}

func descriptorOf(source *aeron.Recording) client.Aeron {
	d := source.Descriptor()
	return client.Aeron{
		Channel:         d.StrippedChannel,
		OriginalChannel: source.Channel,
		Session:         catalog.SessionID(d.Session),
		Source:          d.Source,
		TermLength:      d.TermLength,
		MTU:             d.MTU,
		InitialTermID:   d.InitialTermID,
		SegmentLength:   d.SegmentLength,
		Start:           client.BytePosition(source.Start),
		Began:           d.Began,
		Ended:           d.Ended,
	}
}

// takenByAeron reports whether an Aeron client has extended the copy since it was imported.
func (j *job) takenByAeron() bool {
	return j.frames && j.ID != 0 && j.copied.Aeron.Received
}

// lacksPadding reports whether a copy that has all the messages ends before its source does.
func (j *job) lacksPadding() bool {
	return j.frames && j.ID != 0 && j.copied.End == j.Messages && int64(j.copied.Aeron.End) < j.source.Stop
}

// loadFrames is load for a copy that keeps frames.
func (im *importer) loadFrames(ctx context.Context, j *job, read reading) error {
	if err := im.activate(ctx, j); err != nil {
		return err
	}
	writer, err := framed.Open(ctx, im.client, im.writerConfig(j))
	if err != nil {
		return err
	}
	defer writer.Abandon()
	if err := im.checkLongest(writer.MaxMessageSize()); err != nil {
		return err
	}
	before := writer.End()
	defer func() { im.added[j.AeronID] += writer.End().Position - before.Position }()

	if err := writeFrames(ctx, j, read, writer); err != nil {
		return err
	}
	end := writer.End()
	if end.Position != j.Messages {
		return fmt.Errorf("its frames make %d messages, where %d were expected", end.Position, j.Messages)
	}
	// Aeron may have stopped in the middle of a message. That becomes padding, so that the stop positions agree.
	if stop := client.BytePosition(j.source.Stop); end.Byte < stop {
		err = im.client.SetAeronTail(ctx, j.ID, uint64(writer.Generation()), end.Position, stop)
	}
	if err == nil {
		_, err = im.client.Stop(ctx, j.ID)
	}
	return err
}

// activate leaves the copy active, and ending no later than its first missing message begins.
func (im *importer) activate(ctx context.Context, j *job) (err error) {
	descriptor := descriptorOf(j.source)
	if j.ID == 0 {
		options := j.startOptions()
		options.Aeron = &descriptor
		options.SegmentSize = int64(descriptor.SegmentLength) // so that Aeron clients see the segments that they did
		j.copied, err = im.client.Start(ctx, j.Channel, j.Stream, options)
		j.ID, j.Channel = j.copied.ID, cmp.Or(j.copied.Channel, j.Channel)
		return err
	}
	if j.takenByAeron() {
		return j.diverged("an Aeron publisher has written to it")
	}
	from := j.copied.Aeron.End
	if from < 0 { // a listing lacks the end of a copy that a loss has cut short
		end, err := im.endOf(ctx, j.ID)
		if err != nil {
			return err
		}
		from = end.Byte
	}
	// Padding at the copy's end may stand for the beginning of a message that the source has finished since.
	paddedOver := j.copied.End < j.Messages && j.storedEnd < from
	if paddedOver {
		from = j.storedEnd
	}
	if j.active() && !paddedOver && !j.copied.Aeron.Native {
		return nil
	}
	if j.active() {
		if _, err := im.client.Stop(ctx, j.ID); err != nil {
			return err
		}
	}
	_, err = im.client.ExtendAeron(ctx, j.ID, from, descriptor)
	return err
}

func (im *importer) writerConfig(j *job) framed.Config {
	return framed.Config{
		Recording:   j.ID,
		Geometry:    j.copied.Aeron.Geometry(),
		SegmentSize: j.copied.SegmentSize,
		End:         func(ctx context.Context) (catalog.Mark, error) { return im.endOf(ctx, j.ID) },
		CommitTail: func(ctx context.Context, generation catalog.Index, tail catalog.Mark) error {
			return im.client.SetAeronTail(ctx, j.ID, uint64(generation), tail.Position, tail.Byte)
		},
	}
}

// endOf returns the committed end of a copy, with any padding.
func (im *importer) endOf(ctx context.Context, id client.RecordingID) (catalog.Mark, error) {
	r, err := im.client.Describe(ctx, id)
	switch {
	case err != nil:
		return catalog.Mark{}, err
	case r.Aeron.End < 0:
		return catalog.Mark{}, fault.New(fault.Unavailable, "the last message of recording %d cannot be read", id)
	}
	return catalog.Mark{Position: r.End, Byte: r.Aeron.End}, nil
}

// writeFrames gives the writer the frames that it lacks, and finishes it.
func writeFrames(ctx context.Context, j *job, read reading, writer *framed.Writer) error {
	write := func(frame []byte) error {
		if err := writer.AwaitRoom(ctx); err != nil {
			return err
		}
		return writer.Write(frame)
	}
	from := int64(writer.Committed())
	var reread digest
	err := read(
		func(visit aeron.Visitor) error { return j.source.ReadFrames(from, write, visit) },
		func(_ client.Position, message []byte, _ int64) error {
			reread.add(message)
			return nil
		})
	if err != nil {
		return err
	}
	if _, err := writer.Finish(ctx); err != nil {
		return err
	}
	if reread != j.digest {
		return errFilesChanged
	}
	return nil
}

var errFilesChanged = errors.New("its files changed while they were read")
