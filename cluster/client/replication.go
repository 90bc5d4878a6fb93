package client

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// ReplicateOptions says what to copy. Source, and Recording or Channel, must be set.
type ReplicateOptions struct {
	// Source is any members of the other cluster. This cluster's leader dials them, with the
	// credentials in its own settings.
	Source []string
	// Recording is an id in the source. If it is 0, Channel and Stream name one there, as in Name.
	Recording RecordingID
	Channel   string
	Stream    *StreamID
	// Unambiguous refuses Recording if the source also has a channel that is named like that number.
	Unambiguous bool

	// Into is a stopped recording to carry on. By default that is an earlier copy of the source's
	// recording, or the one that the source's was copied from. If there is none, or with New, the
	// copy is a new recording.
	Into RecordingID
	New  bool
	// Until is where the copy stops, if not at all that was committed before the call.
	Until *Position
	// Follow keeps copying until the source's recording is stopped, and with ThroughStops beyond that.
	Follow, ThroughStops bool
	// Progress, if set, is told the copy's end and its goal while Replicate waits.
	Progress func(end, until Position)
}

// Replicate copies a recording from another cluster, with its channel, stream, positions, times and producers.
// A channel means all of its days, and the result is the copy's newest. With Follow it returns once the replication
// is in the catalog, and otherwise once the copy is complete. The cluster does the work, and carries on if ctx ends.
func (c *Client) Replicate(ctx context.Context, options ReplicateOptions) (Recording, error) {
	if err := checkText("channel", options.Channel); err != nil {
		return Recording{}, err
	}
	begun, err := post[api.Replicating](ctx, c, api.ReplicationsPath, api.Replicate{
		Once:         api.NewOnce(),
		Source:       options.Source,
		Recording:    options.Recording,
		Channel:      options.Channel,
		Stream:       options.Stream,
		Unambiguous:  options.Unambiguous,
		Into:         options.Into,
		New:          options.New,
		Until:        options.Until,
		Follow:       options.Follow,
		ThroughStops: options.ThroughStops,
	})
	if err != nil || options.Follow {
		return begun.Recording, err
	}
	return c.awaitCopy(ctx, begun.Recording, begun.Until, options.Progress)
}

func (c *Client) awaitCopy(
	ctx context.Context, r Recording, until Position, progress func(end, until Position),
) (Recording, error) {
	for moved, pause := time.Now(), 2*time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if progress != nil {
			progress(r.End, until)
		}
		switch p := r.Replication; {
		case p == nil:
			return r, fault.New(fault.NotFound, "the copy, recording %d, was purged meanwhile", r.ID)
		case p.State == catalog.ReplicationRolled: // it goes on in a later day
		case p.State == catalog.ReplicationFailed:
			return r, fault.New(fault.Conflict, "the replication into recording %d failed at position %d: %s",
				r.ID, r.End, p.Problem)
		case p.State == catalog.ReplicationSynced, r.End >= until && (p.Until == nil || *p.Until > until):
			return r, nil // the second is a replication that someone else wants to go further
		case p.State != catalog.ReplicationRunning:
			return r, fault.New(fault.Stopped,
				"the replication into recording %d was stopped at position %d; ask again to carry on",
				r.ID, r.End).At(r.End)
		case time.Since(moved) > c.timeout:
			return r, fault.New(fault.OutcomeUnknown, "the replication into recording %d has made no progress for "+
				"%v: %s; it keeps trying until it is stopped",
				r.ID, c.timeout, cmp.Or(p.Problem, "the source is silent"))
		}
		time.Sleep(pause)
		next, err := c.describeCopy(ctx, r)
		if err != nil {
			return r, outcomeUnknown(err)
		}
		if next.End > r.End || next.ID != r.ID {
			moved = time.Now()
		}
		r = next
	}
}

// describeCopy describes a copy again, in the day that its replication has got to.
func (c *Client) describeCopy(ctx context.Context, known Recording) (Recording, error) {
	day, err := c.Describe(ctx, known.ID)
	hasMoved := day.Replication != nil && day.Replication.State == catalog.ReplicationRolled
	if hasMoved || errors.Is(err, ErrNotFound) {
		return c.NewestDay(ctx, known.ChainID())
	}
	return day, err
}

// Replications lists the recordings that are, or were, copied into. Of a chain it gives the newest day.
func (c *Client) Replications(ctx context.Context) ([]Recording, error) {
	return get[[]Recording](ctx, c, api.ReplicationsPath)
}

// StopReplication ends the replication into a recording and stops the recording, which keeps what
// was copied. On one that has failed, it takes the failure out of Status.
func (c *Client) StopReplication(ctx context.Context, id RecordingID) (Recording, error) {
	return post[Recording](ctx, c, api.For(api.StopReplicationPath, id), api.NewOnce())
}
