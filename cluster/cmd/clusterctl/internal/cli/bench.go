package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/bench"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use: "bench", GroupID: sectionOperate, Short: "Measure throughput and latency",
			Long: "Measure the cluster through the Go client, on a recording of its own that is removed " +
				"afterwards.\nOnly committed messages count.",
		}
	})
	register("bench", func(a *app) *cobra.Command {
		return a.throughputCommand("record", "Time one producer, up to its last acknowledgement", bench.Record)
	}, func(a *app) *cobra.Command {
		return a.throughputCommand("replay", "Record, then time one reader that checks every message", bench.Replay)
	}, latencyCommand)
}

// benchFlags declares the flags of every bench, and returns a function that reads them.
func (a *app) benchFlags(
	cmd *cobra.Command, duration time.Duration, durationHelp string,
) func() (bench.Options, error) {
	var sync syncFlag
	messageSize := int64(100)
	cmd.Flags().Var(settings.Size(&messageSize, 1, batch.MaxMessageSize), "size", "size of each message")
	cmd.Flags().Var(&sync, "sync", "0 page cache (the default), 1 fdatasync, 2 fsync")
	cmd.Flags().DurationVar(&duration, "duration", duration, durationHelp)
	return func() (bench.Options, error) {
		if duration <= 0 {
			return bench.Options{}, usagef("--duration must be more than zero")
		}
		return bench.Options{Size: int(messageSize), Sync: sync.level, Duration: duration, Progress: a.progress}, nil
	}
}

func (a *app) throughputCommand(
	name, short string, measure func(context.Context, *client.Client, bench.Options) (bench.Throughput, error),
) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name,
		Args:    arguments,
		Short:   short,
		Example: "  clusterctl bench " + name + " --size 1KiB --bytes 1GB --json",
	}
	options := a.benchFlags(cmd, 10*time.Second,
		"stop recording after this long; given --bytes alone, there is no limit")
	total := int64(500e6)
	cmd.Flags().Var(settings.Size(&total, 1, settings.MaxSize), "bytes", "payload to record")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		o, err := options()
		if err != nil {
			return err
		}
		o.Bytes = total
		if cmd.Flags().Changed("bytes") && !cmd.Flags().Changed("duration") {
			o.Duration = 0
		}
		result, err := measure(ctx, c, o)
		if err != nil {
			return err
		}
		return report(a, result, func(p page) {
			p.linef("%s: %s msg/s, %.1f MB/s", name, commas(int64(result.PerSecond)), result.MBPerSecond)
			describeRun(p, result.Run)
		})
	})
	return cmd
}

func latencyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "latency", Args: arguments,
		Short: "Time messages from publish to acknowledgement",
		Long: `Time messages from publish to acknowledgement, with one in flight or in an open loop at --rate.
The open loop times each message from when it was due, so a stall counts against all that it held up.`,
		Example: "  clusterctl bench latency\n  clusterctl bench latency --rate 10000 --json",
	}
	options := a.benchFlags(cmd, 5*time.Second, "how long to send")
	rate := cmd.Flags().Int("rate", 0, "send `N` messages a second, whatever is in flight")
	cmd.RunE = a.connected(func(ctx context.Context, c *client.Client, _ []string) error {
		o, err := options()
		if err != nil {
			return err
		}
		o.Rate = *rate
		if o.Rate < 0 {
			return usagef("--rate cannot be negative")
		}
		result, err := bench.Latency(ctx, c, o)
		if err != nil {
			return err
		}
		if result.PerSecond < 0.95*float64(o.Rate) {
			a.notef("warning: only %s of the %s messages a second were sent and acknowledged in time",
				commas(int64(result.PerSecond)), commas(o.Rate))
		}
		return report(a, result, func(p page) {
			p.linef("latency: p50 %.0fµs, p99 %.0fµs, p99.9 %.0fµs, max %.0fµs",
				result.P50, result.P99, result.P999, result.Max)
			describeRun(p, result.Run)
		})
	})
	return cmd
}

func describeRun(p page, run bench.Run) {
	p.linef("%s of %s at sync level %d, in %.2fs",
		plural(run.Messages, "message"), plural(run.Size, "byte"), run.SyncLevel, run.Seconds)
}
