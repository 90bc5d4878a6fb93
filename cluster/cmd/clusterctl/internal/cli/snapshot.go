package cli

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/cluster/client"
)

func init() {
	register("", func(*app) *cobra.Command {
		return &cobra.Command{
			Use:     "snapshot",
			GroupID: sectionRecord,
			Short:   "Keep a consumer's state as of a position in a recording",
		}
	})
	register("snapshot", snapshotSaveCommand, snapshotLoadCommand, snapshotListCommand, snapshotDeleteCommand)
}

func snapshotSaveCommand(a *app) *cobra.Command {
	var position client.Position
	cmd := &cobra.Command{
		Use: "save REC NAME POS [FILE]", Short: "Store a file or standard input as the state before POS",
		Long: `Store FILE, or standard input, as the state that reflects the messages before POS. The recording is
kept from POS on until a later snapshot of that name replaces this one, or it is deleted.`,
		Example: "  clusterctl snapshot save orders billing 5000 state.db",
		Args: cobra.MatchAll(arguments, func(_ *cobra.Command, args []string) (err error) {
			position, err = parsePosition(args[2])
			return err
		}),
	}
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		input, release, err := a.input(cmd.Flags().Args()[3:])
		if err != nil {
			return err
		}
		defer release()
		// Through a pipe, an interrupt ends the save even while the input is silent.
		state, feed := io.Pipe()
		defer state.Close()
		defer context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })()
		go func() {
			_, err := io.Copy(feed, input)
			feed.CloseWithError(err)
		}()
		saved, err := c.SaveSnapshot(ctx, r.ID, cmd.Flags().Arg(1), client.Cursor{Position: position}, state)
		if err != nil {
			return err
		}
		return report(a, saved, func(p page) { snapshotTable(p, saved) })
	})
}

func snapshotLoadCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "load REC NAME FILE", Short: "Write the newest snapshot to a file, and print its position",
		Long: `Write the newest snapshot of that name to FILE, which is replaced only once the state has passed
its checksum, and print the position to replay from.`,
		Example: `  from=$(clusterctl snapshot load orders billing state.db --json | jq .cursor.position)
  clusterctl replay orders --from "$from" --follow`,
	}
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		path := cmd.Flags().Arg(2)
		info, err := os.Lstat(path)
		special := err == nil && !info.Mode().IsRegular()
		if path == "-" || special {
			return usagef("%s is not a plain file; name one, since standard output carries the position", path)
		}
		state, err := c.LoadSnapshot(ctx, r.ID, cmd.Flags().Arg(1))
		if err != nil {
			return err
		}
		defer state.Close()
		file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)),
			renameio.WithExistingPermissions())
		if err != nil {
			return err
		}
		defer func() { _ = file.Cleanup() }()
		if _, err := io.Copy(file, state); err != nil {
			return err
		}
		if err := file.CloseAtomicallyReplace(); err != nil {
			return err
		}
		return report(a, state.Snapshot, func(p page) { snapshotTable(p, state.Snapshot) })
	})
}

func snapshotListCommand(a *app) *cobra.Command {
	return a.onChain(&cobra.Command{
		Use:     "list REC",
		Short:   "List a recording's newest snapshot of each name",
		Example: "  clusterctl snapshot list orders",
	}, func(ctx context.Context, c *client.Client, r client.Recording) error {
		snapshots, err := c.Snapshots(ctx, r.ID)
		if err != nil {
			return err
		}
		return report(a, snapshots, func(p page) { snapshotTable(p, snapshots...) })
	})
}

func snapshotDeleteCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete REC NAME", Short: "Delete the snapshots of a name, and release their hold",
		Example: "  clusterctl snapshot delete orders billing --yes",
	}
	confirm := a.confirmation(cmd)
	return a.onChain(cmd, func(ctx context.Context, c *client.Client, r client.Recording) error {
		name := cmd.Flags().Arg(1)
		if err := confirm.ask(ctx, "delete the snapshots named %q of %s", name, title(r)); err != nil {
			return err
		}
		if err := c.DeleteSnapshot(ctx, r.ID, name); err != nil {
			return err
		}
		deleted := struct {
			Recording client.RecordingID `json:"recording"`
			Name      string             `json:"name"`
		}{r.ID, name}
		return report(a, deleted, func(p page) { p.linef("deleted the snapshots named %q of %s", name, title(r)) })
	})
}

func snapshotTable(p page, snapshots ...client.Snapshot) {
	p.row("NAME", "POSITION", "SIZE", "SAVED")
	for _, s := range snapshots {
		p.row(s.Name, commas(s.Cursor.Position), size(s.Bytes), s.Saved.UTC().Format(time.RFC3339))
	}
}
