package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// saveEvery bounds how much a consumer that is killed prints again.
const saveEvery = 200 * time.Millisecond

// checkConsumerFlags refuses those of replay's flags that would have a consumer skip messages, or that need no leader.
func checkConsumerFlags(flags *pflag.FlagSet) error {
	for _, name := range []string{"from", "span", "since", "last", "allow-purged"} {
		if flags.Changed(name) {
			return usagef("a consumer begins at its cursor, so --%s has no place; move it with \"consumer set\"", name)
		}
	}
	for _, name := range []string{"stale", "to", "bound", "store"} {
		if flags.Changed(name) {
			return usagef("--consumer cannot go with --%s", name)
		}
	}
	return nil
}

// consume prints from a consumer's cursor, and commits what has been written out, however the printing ends.
func (a *app) consume(
	ctx context.Context, c *client.Client, selected *selector, rec, name string, options client.ReplayOptions,
	as format.Format,
) error {
	channel, _, err := selected.name(rec)
	if err := cmp.Or(err, checkConsumerFlags(selected.flags)); err != nil {
		return err
	}
	consumer, err := c.Consume(ctx, channel, name, client.ConsumeOptions{
		Follow: options.Follow, ThroughStops: options.ThroughStops,
		Length: options.Length, Until: options.Until, Member: options.Member,
	})
	if err != nil {
		return err
	}
	saver := &cursorSaver{consumer: consumer, output: a.stdout, more: wait.NewBell()}
	printing, stop := context.WithCancelCause(ctx)
	var saving sync.WaitGroup
	saving.Go(func() { stop(saver.keepSaving(printing)) })

	var finished atomic.Bool
	err = abandonable(printing, func() error {
		defer finished.Store(true)
		return printConsumed(printing, consumer, format.NewWriter(a.stdout, as), saver)
	})
	stop(nil)
	saving.Wait()
	saveErr := saver.save(context.WithoutCancel(ctx))
	if finished.Load() { // otherwise it is still stuck in a write, and the process is about to end
		consumer.Close()
	}
	if saveErr != nil && !errors.Is(err, client.ErrFenced) {
		return fmt.Errorf("the cursor was not saved, so some messages may be printed again: %w", saveErr)
	}
	return err
}

func printConsumed(ctx context.Context, consumer *client.Consumer, out *format.Writer, saver *cursorSaver) error {
	var taken client.Cursor // after the last message that out has taken
	unflushed := false
	flush := func() error {
		if err := out.Flush(); err != nil || !unflushed {
			return outputFailed(err)
		}
		saver.wrote(taken)
		unflushed = false
		return nil
	}
	for {
		message, err := consumer.Next(ctx)
		if errors.Is(err, client.ErrConflict) && saver.save(ctx) == nil {
			message, err = consumer.Next(ctx) // it moves on to the channel's next recording only after a commit
		}
		switch {
		case errors.Is(err, io.EOF):
			return flush()
		case err != nil && ctx.Err() != nil:
			return cmp.Or(flush(), context.Cause(ctx))
		case err != nil:
			return cmp.Or(flush(), err)
		}
		if err := out.WriteFrom(consumer, message, false); err != nil {
			return cmp.Or(flush(), outputFailed(err))
		}
		taken, unflushed = consumer.Cursor(), true
		if consumer.Buffered() {
			continue
		}
		if err := cmp.Or(flush(), context.Cause(ctx)); err != nil {
			return err
		}
	}
}

// cursorSaver commits apart from the printing, which would otherwise wait for the cluster after each batch.
type cursorSaver struct {
	consumer *client.Consumer
	output   io.Writer
	more     wait.Bell

	unsaved atomic.Pointer[client.Cursor]
	turn    wait.Turn
	// syncFailed belongs to whoever has the turn. It is final, since a second sync may succeed with the data gone.
	syncFailed error
}

// wrote notes that the output has taken every message before a cursor.
func (s *cursorSaver) wrote(cursor client.Cursor) {
	s.unsaved.Store(&cursor)
	s.more.Ring()
}

func (s *cursorSaver) keepSaving(ctx context.Context) error {
	for s.more.Wait(ctx, 0) {
		if err := s.save(ctx); err != nil {
			return err
		}
		wait.Sleep(ctx, saveEvery)
	}
	return nil
}

func (s *cursorSaver) save(ctx context.Context) error {
	if !s.turn.Take(ctx) {
		return context.Cause(ctx)
	}
	defer s.turn.Release()
	cursor := s.unsaved.Load()
	if cursor == nil || s.syncFailed != nil {
		return s.syncFailed
	}
	// After a power cut here, the cursor must not be ahead of the file.
	if _, toFile := regularFile(s.output); toFile {
		if s.syncFailed = s.output.(*os.File).Sync(); s.syncFailed != nil {
			return s.syncFailed
		}
	}
	if err := s.consumer.CommitAt(ctx, *cursor); err != nil {
		return err
	}
	s.unsaved.CompareAndSwap(cursor, nil)
	return nil
}
