package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
)

// skipStored reads as many messages as the producer has stored, and checks that they are those.
func skipStored(ctx context.Context, messages messageSource, stored *resume.Reader, count uint64) error {
	check := resume.NewCheck(stored, 0)
	defer check.Close()
	for read := range count {
		message, err := messages.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("the producer has stored %s, but the input has only %s; "+
				"--resume needs the same input again", plural(count, "message"), commas(read))
		}
		if err == nil {
			err = check.Skip(ctx, message)
		}
		if err != nil {
			return err
		}
	}
	return check.Conclusive()
}

// findStoppedTry returns the stopped recording that this producer last wrote to, unless it has since
// written to an active one. Its id is 0 if there is none.
func (r *recorder) findStoppedTry(
	ctx context.Context, c *client.Client, channel string,
) (found client.Recording, err error) {
	recordings, err := c.List(ctx, client.Filter{Channel: channel, Stream: new(client.StreamID(r.stream))})
	for _, recording := range recordings {
		if !slices.Contains(recording.ProducerNames, r.producer) {
			continue
		}
		if recording.State != client.RecordingStopped {
			return client.Recording{}, nil
		}
		found = recording
	}
	return found, err
}

// compareWithStopped returns nil if the input is just what a stopped recording has of the producer.
// A different input is a new day's, and is returned whole.
func (r *recorder) compareWithStopped(
	ctx context.Context, c *client.Client, earlier client.Recording, input messageSource,
) (messageSource, error) {
	again := &rewoundInput{ctx: ctx, stored: resume.NewReader(c, earlier.ID, r.producer, 0), rest: input}
	compared := make(chan tally, 1)
	err := abandonable(ctx, func() error {
		found, err := compareAll(ctx, resume.NewReader(c, earlier.ID, r.producer, 0), input)
		compared <- found
		return err
	})
	if err != nil {
		return nil, err
	}
	switch found := <-compared; {
	case found.same > 0 && found.inputEnded && found.storedEnded:
		r.result.Recording = earlier.ID
		r.result.Skipped = found.same + found.purged
		return nil, nil
	case found.same > 0 && found.storedEnded:
		return nil, fmt.Errorf("%s was stopped after the first %s of this input; "+
			"extend it and resume, or leave --resume out to store all of it anew",
			title(earlier), plural(found.same+found.purged, "message"))
	case found.purged > 0:
		return nil, fmt.Errorf("the input is not what %s has left of this producer; leave --resume out to store it",
			title(earlier))
	case found.storedEnded && !found.inputEnded && earlier.Start > 0:
		return nil, fmt.Errorf("what this producer stored in %s is purged, and cannot be compared with the input; "+
			"leave --resume out to store it", title(earlier))
	default:
		again.count = found.same
		again.unmatched = found.unmatched
		again.ended = found.inputEnded
		return again, nil
	}
}

// tally is how far an input and a producer's stored messages agree.
type tally struct {
	same, purged            uint64
	inputEnded, storedEnded bool
	unmatched               []byte // the input's next message, unless it has ended
}

func compareAll(ctx context.Context, stored *resume.Reader, input messageSource) (found tally, err error) {
	check := resume.NewCheck(stored, 0)
	defer check.Close()
	for {
		message, err := input.Next()
		if errors.Is(err, io.EOF) {
			more, err := check.More(ctx)
			found.inputEnded, found.storedEnded = true, !more
			return found, err
		} else if err != nil {
			return found, err
		}
		switch comparison, err := check.Compare(ctx, message); {
		case err != nil:
			return found, err
		case comparison == resume.Same:
			found.same++
		case comparison == resume.Purged:
			found.purged++
		default:
			found.unmatched = message
			found.storedEnded = comparison == resume.Absent
			return found, nil
		}
	}
}

// rewoundInput is an input from its start, after a comparison has used some of it up. That part was
// equal to stored messages, such as a header line, so it is read from there and need not be kept.
type rewoundInput struct {
	ctx    context.Context
	stored *resume.Reader
	count  uint64 // of stored messages that come first
	given  uint64

	unmatched []byte
	ended     bool
	rest      messageSource
}

func (in *rewoundInput) Next() ([]byte, error) {
	number := in.given
	in.given++
	switch {
	case number < in.count:
		message, err := in.stored.Next(in.ctx)
		otherNumber := err == nil && uint64(message.Sequence) != number
		if errors.Is(err, io.EOF) || otherNumber {
			err = errors.New("the recording that the input was compared with has changed; run the command again")
		}
		return message.Data, err
	case number == in.count:
		in.stored.Close()
		if in.ended {
			return nil, io.EOF
		}
		return in.unmatched, nil
	}
	return in.rest.Next()
}
