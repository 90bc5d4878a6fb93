package workload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// consumerOn returns the subject of the steps on a chain's consumer. Each chain has its own, so that a position
// means one message.
func consumerOn(chain client.RecordingID) check.Step {
	return check.Step{Chain: check.Recording(chain), Consumer: fmt.Sprint("copy-", chain)}
}

// Consume is one process after another of the current chain's consumer. Two on a lane fence each other.
func (l *Lane) Consume(ctx context.Context, random *rand.Rand, c *client.Client) {
	for Pause(ctx, random, 3*time.Second) {
		chain := client.RecordingID(l.chain.Load())
		err := l.consume(ctx, random, c, chain)
		stuck := errors.Is(err, client.ErrPurged) || errors.Is(err, client.ErrTruncated) || errors.Is(err, client.ErrLost)
		if refusal, refused := errors.AsType[*client.Error](err); stuck && refused && refusal.Position != nil {
			step, call := consumerOn(chain), l.Now()
			step.Position = check.Position(*refusal.Position)
			_, err = c.SetConsumer(l.Calls, nameOf(chain), step.Consumer, *refusal.Position)
			l.noteStep(step, check.Set, call, err)
		}
	}
}

func nameOf(id client.RecordingID) client.Name { return client.Name{Text: fmt.Sprint(id), ByID: true} }

// consume opens the consumer, and works until it fails or has had enough. It leaves its last messages uncommitted.
func (l *Lane) consume(ctx context.Context, random *rand.Rand, c *client.Client, chain client.RecordingID) error {
	step, call := consumerOn(chain), l.Now()
	consumer, err := c.Consume(l.Calls, nameOf(chain), step.Consumer, client.ConsumeOptions{Follow: true})
	if err != nil {
		l.noteStep(step, check.Open, call, err)
		return err
	}
	defer consumer.Close()
	step.Generation, step.Position = check.Generation(consumer.Generation()), check.Position(consumer.Cursor().Position)
	l.noteStep(step, check.Open, call, nil)

	read := check.Read{Recording: step.Chain, AllDays: true, Consumer: step.Consumer, From: step.Position}
	outcome := context.Canceled // unless the reading ends by itself
	defer func() { l.noteRead(read, call, outcome) }()
	for range 1 + random.IntN(600) {
		message, err := consumer.Next(ctx)
		if errors.Is(err, io.EOF) {
			outcome = nil
			return nil
		}
		if err != nil {
			outcome = err
			return err
		}
		read.Seen = append(read.Seen, l.seen(message))
		if random.IntN(25) > 0 {
			continue
		}
		// While it does its work the other process may take over, and this one commits before it has heard of that.
		Pause(ctx, random, 300*time.Millisecond)
		step.Position = check.Position(message.Position) + 1
		committing := l.Now()
		err = consumer.Commit(l.Calls)
		l.noteStep(step, check.Commit, committing, err)
		if err != nil {
			return err
		}
	}
	return nil
}

// showCursors enters where the consumers of some chains are.
func (l *Lane) showCursors(c *client.Client, chains []client.RecordingID) error {
	call := l.Now()
	consumers, err := c.Consumers(l.Calls, l.Channel)
	if err != nil {
		return err
	}
	for _, chain := range chains {
		step := consumerOn(chain)
		var missing error = &client.Error{Code: client.ErrNotFound, Message: "it is not listed"}
		for _, consumer := range consumers {
			if consumer.Name == step.Consumer {
				step.Position, missing = check.Position(consumer.Position), nil
			}
		}
		l.noteStep(step, check.Show, call, missing)
	}
	return nil
}

func (l *Lane) noteStep(step check.Step, verb check.Verb, call time.Duration, err error) {
	step.Verb, step.Interval = verb, l.Since(call)
	step.Outcome, step.Error = outcomeOf(err)
	l.With(func(h *check.History) { h.Steps = append(h.Steps, step) })
}
