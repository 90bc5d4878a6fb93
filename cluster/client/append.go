package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// settleLimit is how long a contested position may take to commit.
const settleLimit = 5 * time.Second

// AppendAt stores a message at exactly that position, or not at all. If the recording ends elsewhere,
// the error is ErrConflict and its position is the end. Of several callers that name one position,
// at most one succeeds. Each call connects anew: for a run of messages, use PublisherOptions.Expect.
func (c *Client) AppendAt(ctx context.Context, id RecordingID, at Position, message []byte) error {
	publisher, err := c.Publisher(ctx, id, PublisherOptions{Expect: &at})
	if err != nil {
		return err
	}
	_, err = publisher.Publish(ctx, message)
	_ = publisher.Close(ctx) // it can only repeat err
	if !errors.Is(err, ErrOutcomeUnknown) || !errors.Is(err, ErrConflict) {
		return err
	}
	// A resend was refused, which leaves the first copy in doubt. What is committed there settles it.
	switch winner, end, unread := c.producerAt(ctx, id, at); {
	case unread != nil:
		return outcomeUnknown(fmt.Errorf("reading who got position %d: %w", at, unread))
	case winner == fmt.Sprintf("%016x", uint64(publisher.open.Producer)):
		return nil
	default:
		return fault.New(fault.Conflict,
			"another producer got position %d of recording %d; read what is new and try again", at, id).At(end)
	}
}

// producerAt waits for a position to commit, and returns who wrote it and where the recording ends.
func (c *Client) producerAt(
	ctx context.Context, id RecordingID, at Position,
) (producer string, end Position, err error) {
	ctx = PrimaryOnly(ctx) // a standby may still have a truncated message there
	ctx, cancel := context.WithTimeout(ctx, settleLimit)
	defer cancel()
	reader, err := c.Replay(ctx, id, ReplayOptions{From: &Cursor{Position: at}, Follow: true, AllDays: true})
	if err != nil {
		return "", 0, err
	}
	defer reader.Close()
	message, err := reader.Next(ctx)
	if err != nil {
		return "", 0, err
	}
	recording, err := c.NewestDay(ctx, id)
	return message.Producer, recording.End, err
}
