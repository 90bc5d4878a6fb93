package workload

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// lossKey tells the losses apart. A recording may lose its tail twice at the same position.
type lossKey struct {
	recording client.RecordingID
	position  client.Position
	accepted  int64
}

func keyOf(r client.Recording, loss client.PossibleLoss) lossKey {
	return lossKey{r.ID, loss.Position, loss.Accepted.UnixNano()}
}

// AcceptLoss learns the positions from the answer, since an operator may purge the recording next.
func (j *Journal) AcceptLoss(ctx context.Context, c *client.Client) error {
	call := j.Now()
	resumed, err := c.AcceptLoss(ctx)
	if err != nil {
		return err
	}
	j.With(func(*check.History) { j.accepting = j.Since(call) })
	j.NoteLosses(resumed)
	return nil
}

// NoteLosses enters the losses that are new. One that nobody accepted will be found to have no cause.
func (j *Journal) NoteLosses(recordings []client.Recording) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, recording := range recordings {
		for _, possible := range recording.PossibleLosses {
			key := keyOf(recording, possible)
			if j.losses[key] || possible.Cause != "" { // what an Aeron recording never took was never promised
				continue
			}
			loss := check.Loss{
				Interval: j.accepting, Channel: recording.Channel,
				Recording: check.Recording(recording.ChainID()), Position: check.Position(possible.Position),
			}
			if possible.SetAsideOn != "" {
				loss.Interval, loss.Found = j.Since(time.Duration(j.firstLie.Load())), true
			}
			j.losses[key] = true
			j.history.Losses = append(j.history.Losses, loss)
		}
	}
}

// OnlyNotedLosses reports whether a loss that a recording has gone on after waits for an operator, and no recording is
// blocked.
func OnlyNotedLosses(status client.Status) (noted bool) {
	waits := func(l client.PossibleLoss) bool { return l.Unacknowledged }
	for _, recording := range status.Recordings {
		if recording.State == client.RecordingBlocked {
			return false
		}
		noted = noted || slices.ContainsFunc(recording.PossibleLosses, waits)
	}
	return noted
}
