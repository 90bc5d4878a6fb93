package importer

import (
	"bytes"
	"context"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
)

// comparison holds the copy that an earlier run made against its source, message by message.
type comparison struct {
	client *client.Client
	job    *job
	reader *client.Reader // opened at the first message that is needed
}

func (c *comparison) close() {
	if c.reader != nil {
		c.reader.Close()
	}
}

// stored returns message n of the copy. After the first call, each must ask for the next message.
func (c *comparison) stored(ctx context.Context, n client.Position) (client.Message, error) {
	if c.reader == nil {
		options := client.ReplayOptions{
			From:   &client.Cursor{Position: n},
			Length: new(uint64(c.job.copied.End - n)),
		}
		reader, err := c.client.Replay(ctx, c.job.ID, options)
		if err != nil {
			return client.Message{}, err
		}
		c.reader = reader
	}
	return c.reader.Next(ctx)
}

// add compares message n of the source, if the copy holds that position.
func (c *comparison) add(ctx context.Context, n client.Position, message []byte) error {
	j := c.job
	if n < j.copied.Start || n >= j.copied.End {
		return nil
	}
	stored, err := c.stored(ctx, n)
	switch {
	case err != nil:
		return err
	case stored.Producer != j.writer(), !j.frames && stored.Sequence != client.Sequence(n):
		return j.diverged("another producer has written to it")
	case !bytes.Equal(stored.Data, message):
		return j.diverged(fmt.Sprintf("the two now differ at message %d", n))
	}
	return nil
}

// finish refuses a copy with imported messages that the source no longer has, as when a tail that was
// kept is now to be dropped. What other producers have added to a whole copy is theirs.
func (c *comparison) finish(ctx context.Context) error {
	j := c.job
	beyond := max(j.Messages, j.copied.Start)
	if beyond >= j.copied.End || j.takenByAeron() {
		return nil
	}
	stored, err := c.stored(ctx, beyond)
	if err != nil || stored.Producer != j.writer() {
		return err
	}
	return fault.New(fault.Conflict, "Aeron recording %d was imported as recording %d, but now has only %d messages, "+
		"fewer than that copy; stop recording %d and truncate it at %d, or purge it to import it afresh",
		j.AeronID, j.ID, j.Messages, j.ID, j.Messages)
}
