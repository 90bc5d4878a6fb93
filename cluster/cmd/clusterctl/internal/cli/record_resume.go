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
func skipStored(ctx context.Context, messages resume.Input, stored *resume.Reader, count uint64) error {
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
// written to an active one. Its id is 0 if there is none. It fails if that recording has released the name.
func (r *recorder) findStoppedTry(ctx context.Context, c *client.Client, channel string) (client.Recording, error) {
	tries, err := r.recordingsThatKnowTheName(ctx, c, channel)
	if err != nil {
		return client.Recording{}, err
	}
	for i, recording := range slices.Backward(tries) {
		if !slices.Contains(recording.ProducerNames, r.producer) {
			return client.Recording{}, fmt.Errorf("%s has released the producer name %q, so what it stored cannot "+
				"be compared with the input; if that is new, store it under another name", title(recording), r.producer)
		}
		// A claim that stored nothing, as that of a refused retry, must not hide the try before it.
		if i > 0 {
			onlyClaimed, err := r.onlyClaimed(ctx, c, recording)
			if err != nil {
				return client.Recording{}, err
			}
			if onlyClaimed {
				continue
			}
		}
		if recording.State == client.RecordingStopped {
			return recording, nil
		}
		break
	}
	return client.Recording{}, nil
}

// recordingsThatKnowTheName lists those of a channel that have or have released it, with an active one last.
// A chain counts as one recording: its newest day, and if it is stopped, with the start of its oldest.
func (r *recorder) recordingsThatKnowTheName(
	ctx context.Context, c *client.Client, channel string,
) ([]client.Recording, error) {
	filter := client.Filter{Channel: channel, Stream: new(client.StreamID(r.stream))}
	newest, err := c.Newest(ctx, filter)
	if errors.Is(err, client.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	filter.NewestDays = newest.Chain != 0 // a member of a release without days would refuse it
	recordings, err := c.List(ctx, filter)
	if err != nil {
		return nil, err
	}
	var stopped, active []client.Recording
	for _, recording := range recordings {
		if recording.Next != 0 {
			continue
		}
		released := false
		if recording.ReleasedNames > 0 {
			released, err = c.ProducerReleased(ctx, recording.ID, r.producer)
		}
		switch {
		case err != nil:
			return nil, err
		case !released && !slices.Contains(recording.ProducerNames, r.producer):
		case recording.State == client.RecordingStopped:
			if recording.Start, err = resume.ChainStart(ctx, c, recording); err != nil {
				return nil, err
			}
			stopped = append(stopped, recording)
		default:
			active = append(active, recording)
		}
	}
	return append(stopped, active...), nil
}

// onlyClaimed reports whether a recording has no message of the producer that a resumed input must skip.
// In an active one, the claim will count the purged messages.
func (r *recorder) onlyClaimed(ctx context.Context, c *client.Client, recording client.Recording) (bool, error) {
	if recording.State == client.RecordingStopped && recording.Start > 0 {
		return false, nil
	}
	stored := resume.NewReader(c, recording.ID, r.producer, 0)
	defer stored.Close()
	_, err := stored.Next(ctx)
	if errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}

// compareWithStopped returns nil if the input is just what a stopped recording has of the producer.
// A different input is a new day's, and is returned whole.
func (r *recorder) compareWithStopped(
	ctx context.Context, c *client.Client, earlier client.Recording, input resume.Input,
) (resume.Input, error) {
	compared := make(chan resume.Tally, 1)
	err := abandonable(ctx, func() error {
		found, err := resume.CompareAll(ctx, resume.NewReader(c, earlier.ID, r.producer, 0), input)
		compared <- found
		return err
	})
	if err != nil {
		return nil, err
	}
	switch found := <-compared; {
	case found.Same > 0 && found.InputEnded && found.StoredEnded:
		r.result.Recording = earlier.ID
		r.result.Skipped = found.Same + found.Purged
		return nil, nil
	case found.Same > 0 && found.StoredEnded:
		return nil, fmt.Errorf("%s was stopped after the first %s of this input; "+
			"extend it and resume, or leave --resume out to store all of it anew",
			title(earlier), plural(found.Same+found.Purged, "message"))
	case found.Purged > 0:
		return nil, fmt.Errorf("the input is not what %s has left of this producer; leave --resume out to store it",
			title(earlier))
	case found.StoredEnded && !found.InputEnded && earlier.Start > 0:
		return nil, fmt.Errorf("what this producer stored in %s is purged, and cannot be compared with the input; "+
			"leave --resume out to store it", title(earlier))
	default:
		return found.Rewind(ctx, resume.NewReader(c, earlier.ID, r.producer, 0), input), nil
	}
}
