package client

import "context"

// AppendAt stores a message at exactly that position, or not at all. If the recording ends elsewhere,
// the error is ErrConflict and its position is the end. Of several callers that name one position,
// at most one succeeds. Each call connects anew: for a run of messages, use PublisherOptions.Expect.
func (c *Client) AppendAt(ctx context.Context, id RecordingID, at Position, message []byte) error {
	publisher, err := c.Publisher(ctx, id, PublisherOptions{Expect: &at})
	if err != nil {
		return err
	}
	defer publisher.Close(ctx)
	_, err = publisher.Publish(ctx, message)
	return err
}
