// Command matching is a replicated matching engine built on the Tapedeck client: its gateway, its
// engine, its drop copy, and a trial that runs them through faults. docs/use/matching.md walks through it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/book"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/dropcopy"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/engine"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/feed"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/gateway"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/trial"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed pipe must not end the trial before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	root := &cobra.Command{Use: "matching", Short: "A replicated matching engine on Tapedeck", SilenceErrors: true, SilenceUsage: true}
	root.AddCommand(trialCommand(), engineCommand(), gatewayCommand(), dropCopyCommand(), bookCommand())
	err := root.ExecuteContext(ctx)
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err != nil && interrupted:
		fmt.Fprintln(os.Stderr, "matching: interrupted:", err)
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "matching:", err)
		os.Exit(1)
	}
}

func trialCommand() *cobra.Command {
	config := trial.Config{Out: os.Stdout}
	cmd := &cobra.Command{
		Use: "trial", Args: cobra.NoArgs,
		Short: "Run a market on a scratch cluster, through faults, and check the outcome",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Duration <= 0 || config.Rate == 0 {
				return errors.New("--duration and --rate must be more than zero")
			}
			if config.Matching, err = os.Executable(); err != nil {
				return err
			}
			return trial.Run(cmd.Context(), config)
		},
	}
	cmd.Flags().StringVar(&config.Clusterctl, "clusterctl", "bin/clusterctl", "the `PROGRAM` that runs the members, as \"make build\" leaves it")
	cmd.Flags().StringVar(&config.Orders, "orders", "", "a CSV `FILE` of orders, in place of generated ones")
	cmd.Flags().UintVar(&config.Rate, "rate", 50_000, "generated orders a second, in all")
	cmd.Flags().DurationVar(&config.Duration, "duration", 20*time.Second, "about how long orders flow")
	cmd.Flags().DurationVar(&config.ElectionTimeout, "election-timeout", 0,
		"the members' setting; raise it on a busy machine")
	cmd.Flags().BoolVar(&config.Sites, "sites", false,
		"run a standby too, and switch between the sites, as planned and by force")
	cmd.Flags().BoolVar(&config.Secure, "secure", false, "use TLS, and give each process only the rights that it needs")
	return cmd
}

func engineCommand() *cobra.Command {
	var config engine.Config
	cmd := service("engine", "Match a market's orders, and publish its trades or stand by", func(ctx context.Context, c *client.Client, m market.Name, name string) error {
		if config.Takeover < 10*time.Millisecond || config.SnapshotEvery <= 0 {
			return errors.New("--takeover must be at least 10ms, and --snapshot-every more than zero")
		}
		config.Market, config.Name, config.Report = m, name, report
		if err := engine.Run(ctx, c, config); ctx.Err() == nil {
			return err
		}
		return nil
	})
	cmd.Flags().DurationVar(&config.Takeover, "takeover", time.Second, "how long the active engine may be silent; the same for every engine")
	cmd.Flags().DurationVar(&config.SnapshotEvery, "snapshot-every", 10*time.Second, "how often the active engine saves its book")
	return cmd
}

func gatewayCommand() *cobra.Command {
	var config gateway.Config
	var path string
	cmd := service("gateway", "Record orders, carrying on after the last that NAME has stored", func(ctx context.Context, c *client.Client, m market.Name, name string) error {
		config.Market, config.Name, config.Report, config.Feed = m, name, report, feed.Generate(name)
		if path != "" {
			config.Feed = feed.CSV(path)
			if _, err := feed.Count(config.Feed); err != nil {
				return err
			}
		}
		return gateway.Run(ctx, c, config)
	})
	cmd.Flags().StringVar(&path, "orders", "", "a CSV `FILE` of orders, in place of generated ones without end")
	cmd.Flags().UintVar(&config.Rate, "rate", 1000, "orders a second; 0 is as fast as the cluster takes them")
	return cmd
}

func dropCopyCommand() *cobra.Command {
	config := dropcopy.Config{Report: report}
	run := func(ctx context.Context, c *client.Client, m market.Name, name string) error {
		config.Market, config.Name = m, name
		if err := dropcopy.Run(ctx, c, config); ctx.Err() == nil {
			return err
		}
		return nil
	}
	cmd := service("drop-copy", "Keep a file with each trade once, as the consumer NAME", run)
	cmd.Flags().StringVar(&config.File, "file", "trades.csv", "the `FILE` to add to")
	return cmd
}

// service makes a command that runs under a name, against a cluster.
func service(use, short string, run func(context.Context, *client.Client, market.Name, string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use + " NAME", Short: short, Args: cobra.ExactArgs(1)}
	cmd.Long = short + ".\nCredentials come from TAPEDECK_TLS_CA, _TLS_CERT, _TLS_KEY, _TOKEN_FILE and _TOKEN, as for clusterctl."
	addresses := cmd.Flags().StringSlice("cluster", nil,
		"any members of each site, as `ADDR,...`; unix:PATH names the socket of one on this host")
	name := cmd.Flags().String("market", "market", "what the channels' names begin with")
	tethered := cmd.Flags().Bool("tethered", false, "end when standard input closes")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "" || len(*addresses) == 0 {
			return fmt.Errorf("give a name and a cluster, as in \"matching %s one --cluster 127.0.0.1:7101\"", use)
		}
		_, options, err := client.FromEnv()
		if err != nil {
			return err
		}
		c, err := client.New(*addresses, options)
		if err != nil {
			return err
		}
		defer c.Close()
		if *tethered {
			go func() {
				_, _ = io.Copy(io.Discard, os.Stdin)
				os.Exit(1)
			}()
		}
		return run(cmd.Context(), c, market.Name(*name), args[0])
	}
	return cmd
}

var reporting sync.Mutex

func report(event market.Event) {
	reporting.Lock()
	defer reporting.Unlock()
	_ = json.NewEncoder(os.Stdout).Encode(event) // trading goes on if nobody listens
}

func bookCommand() *cobra.Command {
	return &cobra.Command{
		Use: "book FILE", Short: "Match a CSV file's orders without a cluster, and sum up the book", Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			b := book.New()
			for order, err := range feed.CSV(args[0]) {
				if err := errors.Join(err, cmd.Context().Err()); err != nil {
					return err
				}
				b.Apply(order.Append(nil))
			}
			return json.NewEncoder(os.Stdout).Encode(b.Summary())
		},
	}
}
