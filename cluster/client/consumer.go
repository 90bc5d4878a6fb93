package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ConsumeOptions adjusts Consume. The zero value reads from the consumer's cursor up to all that was
// acknowledged before the call.
type ConsumeOptions struct {
	// Follow, ThroughStops, Length, Until and Member are as in ReplayOptions.
	Follow, ThroughStops bool
	Length               *uint64
	Until                time.Time
	Member               string
	// From is where to begin, for an application that stores its cursor together with its results, and so
	// handles each message exactly once. The cluster's cursor then only shows the lag, and may hold retention.
	From *Cursor
	// Generation, if set, joins the one that Consumer.Generation returned, and fences nobody.
	Generation Index
}

// Consumer reads a channel from a cursor that the cluster keeps under a name. What was not committed is read again
// by the next process, so each message is delivered at least once. It is for one goroutine, except for CommitAt.
type Consumer struct {
	client  *Client
	channel Name
	name    string
	options ConsumeOptions
	tenure  *tenure
	reader  *Reader
	// waitsAtStop means that the reader follows through stops, and so would not notice a new recording of the channel.
	waitsAtStop bool
}

// Consume opens a consumer, and fences any process that has it open. A new one begins where ReplayName
// would. An id means all the days of its chain. ctx bounds only the opening. Close the consumer after use.
//
// It is ErrPurged if messages that the consumer has not read are gone, and ErrTruncated or ErrLost if some that it
// has read are. SetConsumer ends that.
func (c *Client) Consume(
	ctx context.Context, channel Name, consumer string, options ConsumeOptions,
) (*Consumer, error) {
	k := &Consumer{client: c, channel: channel, name: consumer, options: options, tenure: &tenure{client: c}}
	if options.Length != nil {
		k.options.Length = new(*options.Length) // it is counted down
	}
	const firstOpening = 0
	if err := k.open(ctx, firstOpening); err != nil {
		return nil, err
	}
	k.tenure.watch(ctx)
	return k, nil
}

// open begins or joins a generation, and reads from its cursor.
func (k *Consumer) open(ctx context.Context, after Index) error {
	o := k.options
	on, err := onConsumer(k.channel, k.name)
	if err != nil {
		return err
	}
	var opened api.OpenedConsumer
	if o.Generation != 0 {
		request := api.CommitConsumer{Name: k.name, Generation: o.Generation}
		opened, err = post[api.OpenedConsumer](ctx, k.client, api.CommitConsumerPath, request)
		if err == nil {
			err = k.checkChannel(ctx, opened)
		}
	} else {
		request := api.OpenConsumer{OnConsumer: on, Place: api.PlaceOf(o.From), After: after}
		opened, err = post[api.OpenedConsumer](ctx, k.client, api.OpenConsumerPath, request)
	}
	if err != nil {
		return err
	}
	k.tenure.begin(opened)
	if o.From != nil {
		return k.readFrom(ctx, *o.From)
	}
	return k.readFrom(ctx, opened.Cursor())
}

// readFrom replaces the reader.
func (k *Consumer) readFrom(ctx context.Context, from Cursor) error {
	o, opened := k.options, k.tenure.present()
	superseded := k.byName() && k.tenure.last.Err() != nil
	throughStops := o.ThroughStops && !superseded
	// The primary may have died since the opening, and a standby's end would pass for the channel's.
	reader, err := k.client.Replay(PrimaryOnly(ctx), opened.Chain, ReplayOptions{
		AllDays: true, From: &from,
		Follow: o.Follow, ThroughStops: throughStops, Length: o.Length, Until: o.Until, Member: o.Member,
	})
	if err != nil {
		return k.explain(err)
	}
	if k.reader != nil {
		k.reader.Close()
	}
	k.reader, k.waitsAtStop = reader, throughStops && k.byName()
	return nil
}

// checkChannel refuses to join the generation of a consumer that is on another channel than the one named.
func (k *Consumer) checkChannel(ctx context.Context, opened api.OpenedConsumer) error {
	named, err := k.client.FindNewestDay(ctx, k.channel)
	if err != nil {
		return err
	}
	if named.Channel != opened.Channel || named.Stream != opened.Stream {
		return fault.New(fault.Invalid, "generation %d of the consumer %q is on channel %q, stream %d; name that one",
			opened.Generation, k.name, opened.Channel, opened.Stream)
	}
	return nil
}

// movesOn reports whether the name that the caller gave means a later recording than the consumer is on.
func (k *Consumer) movesOn(opened api.OpenedConsumer) bool {
	return k.byName() && opened.ReopenAt != nil
}

func (k *Consumer) byName() bool {
	id, _ := k.channel.ID() // it was checked at the opening
	return id == 0
}

// Next is Reader.Next. It is ErrFenced within two seconds of another process opening the consumer. So it is
// after a forced promotion that has lost the opening, and then ErrLost too if messages that it has returned are lost.
//
// A channel that was stopped and started anew, rather than rolled, has several recordings, which are read in turn.
// Next is ErrConflict at the end of one if that has not been committed. Commit, and call it again.
func (k *Consumer) Next(ctx context.Context) (Message, error) {
	for {
		message, err := k.nextUnlessFenced(ctx)
		if err == nil && k.options.Length != nil {
			*k.options.Length--
		}
		switch {
		case errors.Is(err, errSuperseded):
			err = k.readFrom(ctx, k.Cursor()) // this reader ends at the stop
		case errors.Is(err, io.EOF):
			err = k.moveOn(ctx)
		case err == nil:
			return message, nil
		default:
			err = k.explain(err)
		}
		if err != nil {
			return Message{}, k.addLoss(ctx, k.Cursor(), err)
		}
	}
}

// errSuperseded ends a wait at a stop, once the channel has gone on in another recording.
var errSuperseded = errors.New("the recording has a successor")

func (k *Consumer) nextUnlessFenced(ctx context.Context) (Message, error) {
	life := k.tenure.life
	if life.Err() != nil {
		return Message{}, context.Cause(life)
	}
	if k.reader.Buffered() {
		return k.reader.Next(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stop := context.AfterFunc(life, cancel)
	defer stop()
	if k.waitsAtStop {
		stopAwaiting := context.AfterFunc(k.tenure.last, cancel)
		defer stopAwaiting()
	}
	message, err := k.reader.Next(ctx)
	switch {
	case err != nil && life.Err() != nil:
		return Message{}, context.Cause(life)
	case err != nil && k.waitsAtStop && k.tenure.last.Err() != nil:
		return Message{}, errSuperseded
	}
	return message, err
}

// moveOn is for the end of the reader's range. It is io.EOF unless the channel goes on in another recording.
func (k *Consumer) moveOn(ctx context.Context) error {
	opened, at := k.tenure.present(), k.Cursor().Position
	lengthReached := k.options.Length != nil && *k.options.Length == 0
	switch {
	case !k.movesOn(opened) || at != *opened.ReopenAt || lengthReached:
		return io.EOF
	case k.options.Generation != 0 || k.options.From != nil:
		return fault.New(fault.Conflict, "the consumer %q has read recording %d, and its channel goes on in another; "+
			"commit position %d, and open it again from its own cursor", k.name, k.reader.Recording(), at).At(at)
	case opened.Position != at:
		return fault.New(fault.Conflict, "the consumer %q has read recording %d, and its channel goes on in another; "+
			"commit, and read on", k.name, k.reader.Recording()).At(at)
	}
	if !k.tenure.turn.Take(ctx) {
		return context.Cause(ctx)
	}
	defer k.tenure.turn.Release()
	err := k.open(ctx, opened.Generation)
	if err != nil {
		// The generation may have changed, and what the old reader says would no longer be about it.
		k.tenure.end(fmt.Errorf("%w; open the consumer again", err))
	}
	return err
}

// explain adds the way on to an error about the history.
func (k *Consumer) explain(err error) error {
	stuck := errors.Is(err, ErrPurged) || errors.Is(err, ErrTruncated) || errors.Is(err, ErrLost)
	if !stuck {
		return err
	}
	return fmt.Errorf("%w (\"consumer set\" moves the consumer %q)", err, k.name)
}

// addLoss checks the messages before a cursor, if a forced promotion has ended the tenure. The next opening begins at
// the cluster's older cursor, so nothing else would tell the application that it has handled lost messages.
func (k *Consumer) addLoss(ctx context.Context, at Cursor, ended error) error {
	refusal, refused := errors.AsType[*Error](ended)
	if !refused || refusal.Reason != catalog.ReasonBeforePromotion {
		return ended
	}
	chain := k.tenure.present().Chain
	nothingFromThere := ReplayOptions{AllDays: true, From: &at, Length: new(uint64(0))}
	probe, err := k.client.Replay(PrimaryOnly(ctx), chain, nothingFromThere)
	if err == nil {
		probe.Close()
		return ended
	}
	if errors.Is(err, ErrNotFound) {
		err = catalog.ErrUndone(chain)
	}
	return fmt.Errorf("%w; also, %w", err, ended)
}

// Messages is Reader.Messages.
func (k *Consumer) Messages(ctx context.Context) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for {
			message, err := k.Next(ctx)
			if errors.Is(err, io.EOF) || !yield(message, err) || err != nil {
				return
			}
		}
	}
}

// Commit saves the cursor after the last message that Next has returned, and returns once a majority has it. Call it
// when the work on those messages is done. It takes some milliseconds, and up to a third of a second among many
// consumers, so commit when Buffered is false rather than after each message.
//
// After ErrFenced, stop: another process has the consumer. It begins at this commit or at the one before. A forced
// promotion gives the same errors as in Next.
func (k *Consumer) Commit(ctx context.Context) error { return k.CommitAt(ctx, k.Cursor()) }

// CommitAt is Commit for a cursor that Cursor returned earlier. Any goroutine may call it. One that is not beyond the
// last commit does nothing.
func (k *Consumer) CommitAt(ctx context.Context, cursor Cursor) error {
	err := k.tenure.commit(ctx, cursor)
	return k.addLoss(ctx, cursor, err)
}

// Cursor is the place after the last message that Next has returned.
func (k *Consumer) Cursor() Cursor { return k.reader.Cursor() }

// Buffered is Reader.Buffered.
func (k *Consumer) Buffered() bool { return k.reader.Buffered() }

// Recording is the id of the day being read.
func (k *Consumer) Recording() RecordingID { return k.reader.Recording() }

// Recordings is Reader.Recordings.
func (k *Consumer) Recordings() []RecordingID { return k.reader.Recordings() }

// Generation is higher for each later process that opens the consumer. An application that stores it with its
// results can refuse the writes of a process that has been fenced and does not know yet.
func (k *Consumer) Generation() Index { return k.tenure.present().Generation }

// Close ends the reading. It commits nothing.
func (k *Consumer) Close() {
	k.reader.Close()
	k.tenure.close()
}
