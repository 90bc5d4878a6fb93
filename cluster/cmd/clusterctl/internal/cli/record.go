package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/client/resume"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

func init() { register("", recordCommand) }

// recorder is one run of the record command.
type recorder struct {
	*app
	format                  format.Format
	stream                  int32
	sync                    syncFlag
	segmentSize             int64
	producer                string
	resume, printAcks, stop bool

	// These belong to the publisher's goroutine until the publisher is closed.
	result  recorded
	ackText []byte
}

// recorded is what a record stored. Other producers' messages may lie between First and End.
type recorded struct {
	Recording    client.RecordingID `json:"recording"`
	Acknowledged uint64             `json:"acknowledged"`
	Skipped      uint64             `json:"skipped"`
	First        *client.Position   `json:"first,omitempty"`
	End          client.Position    `json:"end,omitempty"`
}

func recordCommand(a *app) *cobra.Command {
	r := &recorder{app: a, format: format.Lines}
	cmd := &cobra.Command{
		Use: "record CHANNEL [FILE]", GroupID: sectionRecord, Args: arguments,
		Short: "Append a file or standard input to a channel",
		Long: `Append FILE, or standard input, to the channel's active recording, starting one if there is none.

It sends what it has read without waiting for more, rides out failovers, and exits 0 only when
every message is acknowledged. One that failed may have stored messages that it never saw
acknowledged; with --producer, running it again with --resume stores just the rest. What it skips
must be what was stored. If the first try got as far as --stop, the second stores nothing.`,
		Example: `  clusterctl record orders orders.csv
  gateway | clusterctl record orders --sync 1 --print-acks
  clusterctl record orders orders.csv --producer import --resume`,
		RunE: a.connected(r.run),
	}
	flags := cmd.Flags()
	flags.Var(&r.format, "format", "lines, length-prefixed or ndjson")
	flags.Int32Var(&r.stream, "stream", int32(catalog.DefaultStream),
		"stream id `N`, to tell apart recordings of one channel")
	flags.Var(&r.sync, "sync",
		"for a new recording: 0 page cache, 1 fdatasync, 2 fsync; by default the level of the channel's last one, or 0")
	flags.Var(settings.Size(&r.segmentSize, catalog.MinSegmentSize, catalog.MaxSegmentSize), "segment-size",
		"for a new recording: 64KiB to 1GiB, if not the leader's segment_size")
	flags.StringVar(&r.producer, "producer", "", "claim this producer `NAME`, and carry on after its last number")
	flags.BoolVar(&r.resume, "resume", false, "skip the messages that --producer has stored")
	flags.BoolVar(&r.printAcks, "print-acks", false, "print each message's position as it is acknowledged")
	flags.BoolVar(&r.stop, "stop", false, "stop the recording once all is acknowledged")
	return cmd
}

func (r *recorder) run(ctx context.Context, c *client.Client, args []string) error {
	if r.resume && r.producer == "" {
		return usagef("--resume needs --producer, the name that the first try used")
	}
	ctx = client.PrimaryOnly(ctx) // a standby may lack some of what the input is to be compared with
	input, release, err := r.input(args[1:])
	if err != nil {
		return err
	}
	defer release()
	open := func(limit format.Limit) (resume.Input, func()) {
		finish := func() {}
		if !r.printAcks { // which may go to the same screen
			input, finish = r.inputProgress("recording", input)
		}
		return format.NewReader(input, r.format, limit), finish
	}
	if r.resume {
		earlier, err := r.findStoppedTry(ctx, c, args[0])
		if err != nil {
			return err
		}
		if earlier.ID != 0 {
			ofAnyCluster := format.Limit{Bytes: batch.MaxMessageSize, Advice: "split it"}
			rest, err := r.compareWithStopped(ctx, c, earlier, format.NewReader(input, r.format, ofAnyCluster))
			if err != nil {
				return err
			}
			if rest == nil {
				return r.summarize(earlier)
			}
			open = func(format.Limit) (resume.Input, func()) { return rest, func() {} }
		}
	}
	return r.record(ctx, c, args[0], open)
}

// opener begins reading the input, once the cluster's limit is known. Call finish afterwards.
type opener func(limit format.Limit) (_ resume.Input, finish func())

func (r *recorder) record(ctx context.Context, c *client.Client, channel string, open opener) error {
	options := client.StartOptions{
		SyncLevel:   r.sync.level,
		NoSync:      r.sync.given && r.sync.level == 0,
		SegmentSize: r.segmentSize,
	}
	recording, err := c.Start(ctx, channel, client.StreamID(r.stream), options)
	if err != nil {
		return err
	}
	if r.sync.given && r.sync.level != recording.SyncLevel {
		r.notef("warning: %s is active at sync level %d, and stays so; stop it first to start one at level %d",
			title(recording), recording.SyncLevel, r.sync.level)
	}
	if r.segmentSize != 0 && r.segmentSize != recording.SegmentSize {
		r.notef("warning: %s is active with a segment size of %s, and stays so; stop it first to start one with %s",
			title(recording), settings.FormatSize(recording.SegmentSize), settings.FormatSize(r.segmentSize))
	}
	r.result.Recording = recording.ID
	if err := r.publish(ctx, c, open); err != nil {
		return err
	}
	if r.stop {
		if _, err := c.StopChain(ctx, recording.ChainID()); err != nil {
			return fmt.Errorf("%s acknowledged, which is all, but stopping %s failed: %w",
				plural(r.result.Acknowledged, "message"), title(recording), err)
		}
	}
	return r.summarize(recording)
}

// publish sends the input, and waits for the outcome of whatever it sent, however the input ended.
func (r *recorder) publish(ctx context.Context, c *client.Client, open opener) error {
	feeding, halt := context.WithCancelCause(ctx)
	defer halt(nil)
	publisher, err := c.Publisher(ctx, r.result.Recording, client.PublisherOptions{
		Name: r.producer,
		OnAck: func(first client.Position, count int) {
			if err := r.acknowledged(first, count); err != nil {
				halt(fmt.Errorf("printing acknowledgements: %w", err))
			}
		},
	})
	if err != nil {
		return err
	}
	stored := publisher.Next()
	if r.resume {
		r.result.Skipped = uint64(stored)
	}
	go func() {
		// A publisher that fails while the input is silent must still end the command.
		for wait.Sleep(feeding, 100*time.Millisecond) {
			if err := publisher.Flush(feeding); err != nil {
				halt(err)
			}
		}
	}()
	messages, finish := open(format.Limit{Bytes: publisher.MaxMessageSize(), Advice: publisher.SizeAdvice()})
	defer finish()
	earlier := resume.NewReader(c, r.result.Recording, r.producer, publisher.Since())
	skip := r.result.Skipped
	fed := abandonable(feeding, func() error {
		if err := skipStored(feeding, messages, earlier, skip); err != nil {
			return err
		}
		return feed(feeding, messages, publisher)
	})

	// The publisher gives up by itself after --timeout. An interrupt shortens that wait.
	const afterInterrupt = 2 * time.Second
	closing, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { time.AfterFunc(afterInterrupt, func() { giveUp(context.Cause(ctx)) }) })()
	closed := publisher.Close(closing)
	if fed == nil && ctx.Err() == nil {
		fed = context.Cause(feeding)
	}
	if closed == nil && fed == nil {
		return nil
	}
	unsettled := uint64(publisher.Next()-stored) - r.result.Acknowledged
	return r.failure(cmp.Or(closed, fed), unsettled, closed == nil || errors.Is(closed, client.ErrOutcomeUnknown))
}

func feed(ctx context.Context, messages resume.Input, publisher *client.Publisher) error {
	for {
		message, err := messages.Next()
		switch {
		case ctx.Err() != nil:
			// An interrupt also ends the program that feeds this one, perhaps in mid-line.
			return context.Cause(ctx)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		if _, err := publisher.PublishAsync(ctx, message); err != nil {
			return err
		}
	}
}

func (r *recorder) acknowledged(first client.Position, count int) error {
	if r.result.First == nil {
		r.result.First = new(first)
	}
	r.result.Acknowledged, r.result.End = r.result.Acknowledged+uint64(count), first+client.Position(count)
	if !r.printAcks {
		return nil
	}
	r.ackText = r.ackText[:0]
	for position := first; position < r.result.End; position++ {
		r.ackText = append(strconv.AppendUint(r.ackText, uint64(position), 10), '\n')
	}
	_, err := r.stdout.Write(r.ackText)
	return err
}

// failure says what became of every message. It hides the cause's type, so that it is always printed whole.
func (r *recorder) failure(cause error, unsettled uint64, unknown bool) error {
	fate := "and nothing more was stored"
	_, refusal := errors.AsType[*client.Error](cause)
	inDoubt := unsettled > 0 && unknown
	switch {
	case inDoubt:
		fate = fmt.Sprintf("and the outcome of the next %s is unknown", commas(unsettled))
	case unsettled > 0 || refusal:
		fate = "and the rest were refused and not stored"
	}
	if r.producer != "" && inDoubt && !errors.Is(cause, client.ErrFenced) {
		fate += "; --resume skips what this producer has stored"
	}
	return fmt.Errorf("%s; %s acknowledged, %s", cause.Error(), plural(r.result.Acknowledged, "message"), fate)
}

func (r *recorder) summarize(recording client.Recording) error {
	if r.json {
		return report(r.app, r.result, nil)
	}
	summary := fmt.Sprintf("%s acknowledged in %s", plural(r.result.Acknowledged, "message"), title(recording))
	if r.result.First != nil {
		summary += ", positions " + positions(*r.result.First, r.result.End)
	}
	if r.result.Skipped > 0 {
		summary += fmt.Sprintf("; skipped %s stored before", commas(r.result.Skipped))
	}
	r.notef("%s", summary)
	return nil
}
