package cli

import (
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/settings"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
)

func init() {
	register("", serveCommand)
}

func serveCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", GroupID: sectionRun, Args: arguments,
		Short: "Run a member",
		Long: `Run a member until SIGTERM, SIGINT or SIGHUP, then hand leadership over and sync everything.

The same line serves the first start, a restart and a start on a wiped disk. With neither
--peers nor --join, the member is a single-node archive. A member that was removed exits 78, and
a copy of one that is running exits 79.

Each flag is also a variable and a TOML key: --run-dir is TAPEDECK_RUN_DIR and run_dir.
Flags beat variables, which beat the file.`,
		Example: `  clusterctl serve --data /var/lib/tapedeck
  clusterctl serve --name n1 --data /var/lib/tapedeck --listen 10.0.0.1:7101 \
      --peers n1=10.0.0.1:7101,n2=10.0.0.2:7101,n3=10.0.0.3:7101
  clusterctl serve --name n4 --data /var/lib/tapedeck --listen 10.0.0.4:7101 \
      --join 10.0.0.1:7101 --replace n3
  clusterctl serve --config /etc/tapedeck/n1.toml`,
	}
	given := settings.Bind(cmd.Flags())
	tethered := cmd.Flags().Bool("tethered", false, "stop when standard input closes, as it does when the parent dies")
	_ = cmd.Flags().MarkHidden("tethered")
	stallFile := cmd.Flags().String("stall-disk-while", "", "for a drill, stall the disk while this `FILE` exists")
	_ = cmd.Flags().MarkHidden("stall-disk-while")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := given.Load(); err != nil {
			return err
		}
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		if *tethered {
			go func() {
				_, _ = io.Copy(io.Discard, a.stdin)
				stop()
			}()
		}
		if *stallFile != "" {
			given.Env.FS = scratch.StallingDisk(vfs.OS(), *stallFile)
		}
		tuneCollector()
		given.Log = a.logger(given.LogLevel)
		err := cluster.Run(systemd.AsService(ctx), given.Config)
		if given.IdleWhenRemoved && (errors.Is(err, cluster.ErrRemoved) || errors.Is(err, cluster.ErrCopy)) {
			given.Log.Error().Err(err).Msg("idle until stopped")
			<-ctx.Done()
		}
		return err
	}
	return cmd
}
