package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/importer"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "archive",
			GroupID: sectionOperate,
			Short:   "Work on a data directory offline, or import an Aeron archive",
		}
	})
	register("archive", archiveVerifyCommand, archiveDumpCommand, archiveMigrateCommand, importAeronCommand)
}

// onDirectory gives cmd an action on the directory that --data names.
func onDirectory(cmd *cobra.Command, do func(ctx context.Context, dir string, args []string) error) *cobra.Command {
	dir := cmd.Flags().String("data", "", "the data directory, `DIR`, which no process may have open")
	cmd.Args = arguments
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *dir == "" {
			return usagef("--data is missing; name the data directory")
		}
		return do(cmd.Context(), *dir, args)
	}
	return cmd
}

func archiveMigrateCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate", Short: "Bring a data directory to this release's format",
		Long: "Bring a stopped member's data directory to this release's format. If it is interrupted, " +
			"run it again.",
		Example: "  clusterctl archive migrate --data /var/lib/tapedeck --dry-run",
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "list the steps and change nothing")
	return onDirectory(cmd, func(_ context.Context, dir string, _ []string) error {
		migration, err := store.Upgrade(dir, *dryRun)
		if err != nil {
			return err
		}
		return report(a, migration, func(p page) {
			switch {
			case len(migration.Steps) == 0:
				p.linef("%s has layout %d, the newest; there is nothing to do", dir, migration.To)
			case *dryRun:
				p.linef("%s would go from format %d to %d:", dir, migration.From, migration.To)
			default:
				p.linef("%s went from format %d to %d:", dir, migration.From, migration.To)
			}
			for _, step := range migration.Steps {
				p.linef("  %s", step)
			}
		})
	})
}

func importAeronCommand(a *app) *cobra.Command {
	options := importer.Options{Progress: a.progress}
	options.Warn = func(format string, args ...any) { a.notef("warning: "+format, args...) }
	cmd := &cobra.Command{
		Use: "import-aeron DIR", Args: arguments, Short: "Load an Aeron archive directory into the cluster",
		Long: `Copy each VALID recording of an Aeron archive into a stopped recording with the same channel and
stream id. Aeron clients can replay it at its original positions, and other readers get its messages.
The whole directory is checked before anything is changed, and is only read.
Every CRC-32 or CRC-32C that Aeron wrote for these recordings, in the catalog and in frames, is verified.

If the files leave open where a recording ends, as after a power loss, the import names each
doubtful tail and stores nothing until --doubtful-tail says whether to keep or drop it.

Running it again, after it has finished or been killed, adds just what is missing.`,
		Example: "  clusterctl archive import-aeron /var/lib/aeron/archive --json\n" +
			"  clusterctl archive import-aeron /var/lib/aeron/archive --doubtful-tail keep,7=drop",
		RunE: a.connected(func(ctx context.Context, c *client.Client, args []string) error {
			if info, err := os.Stat(args[0]); err != nil {
				return err
			} else if !info.IsDir() {
				return fmt.Errorf("%s is a file; name the directory that holds archive.catalog", args[0])
			}
			imported, err := importer.Import(ctx, c, os.DirFS(args[0]), options)
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			return report(a, imported, func(p page) {
				p.row("AERON ID", "ID", "CHANNEL", "STREAM", "MESSAGES", "ADDED")
				for _, r := range imported {
					p.row(fmt.Sprint(r.AeronID), fmt.Sprint(r.ID), r.Channel, fmt.Sprint(r.Stream), commas(r.Messages),
						commas(r.Added))
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&options.IgnoreChecksums, "ignore-checksums", false,
		"do not verify checksums, as for an archive with an algorithm of its own")
	cmd.Flags().Var(&options.DoubtfulTail, "doubtful-tail",
		"keep or drop doubtful tails: all of them, or that of the Aeron recording ID")
	return cmd
}
