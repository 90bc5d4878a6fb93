package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/format"
)

func archiveDumpCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "dump [REC]", Short: "Print a data directory's catalog, batches or messages, without changing it",
		Long: `Print the catalog of a stopped member's data directory. With REC, print that recording's batches,
or with --format its messages. The end of an active recording may never have been committed.

--files prints messages that were set aside: one file, or all those in a folder. It needs no --data,
so the member may be running. With --data and REC too, it gives producers' names in place of their ids.

It goes on past damage, names what it left out on standard error, and then exits 1.`,
		Example: `  clusterctl archive dump --data /var/lib/tapedeck --json
  clusterctl archive dump --data /var/lib/tapedeck orders
  clusterctl archive dump --data /var/lib/tapedeck orders --format lines
  clusterctl archive dump --files /var/lib/tapedeck/set-aside/1 --format ndjson`,
	}
	var as format.Format
	cmd.Flags().Var(&as, "format", "print messages, as lines, length-prefixed or ndjson")
	selected := newSelector(cmd)
	files := cmd.Flags().String("files", "", "print the file or folder at `PATH`, which was set aside")
	onDirectory(cmd, func(ctx context.Context, dir string, args []string) error {
		switch {
		case *files != "" && len(args) == 0:
			return usagef("with --files, --data needs REC, the recording whose producers' names to give")
		case as != "" && len(args) == 0:
			return usagef("--format needs REC, the recording whose messages to print")
		}
		directory, err := inspect(dir)
		if err != nil {
			return err
		}
		defer directory.Close()
		if len(args) == 0 {
			return a.dumpCatalog(directory.Catalog())
		}
		recording, err := selected.findIn(directory.Catalog(), args[0])
		if err != nil {
			return err
		}
		return abandonable(ctx, func() error {
			if *files != "" {
				return a.dumpFiles(*files, recording.Claims, as)
			}
			return a.dumpRecording(ctx, directory, recording, as)
		})
	})
	withDirectory := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *files == "" || cmd.Flags().Changed("data") || len(args) > 0 {
			return withDirectory(cmd, args)
		}
		return abandonable(cmd.Context(), func() error { return a.dumpFiles(*files, nil, as) })
	}
	return cmd
}

// findIn is find without a cluster.
func (s *selector) findIn(c *catalog.Catalog, rec string) (*catalog.Recording, error) {
	name, id, err := s.name(rec)
	if err != nil {
		return nil, err
	}
	if id == 0 {
		return c.Named(rec, name.Stream)
	}
	if err := c.CheckUnambiguous(id); err != nil && !name.ByID {
		return nil, err
	}
	recording, err := c.Recording(id)
	if err != nil {
		return nil, suggestName(err, id)
	}
	return recording, catalog.CheckStream(id, recording.Stream, name.Stream)
}

func (a *app) dumpCatalog(c *catalog.Catalog) error {
	return report(a, c, func(p page) {
		p.linef("index %d, epoch %d", c.Index, c.Epoch.Number)
		p.row("ID", "CHANNEL", "STREAM", "STATE", "SYNC", "START", "STOP", "SPANS", "CUTS")
		for r := range c.Recordings.All() {
			state, stop := client.RecordingActive, "-"
			if r.Stopped {
				state, stop = client.RecordingStopped, commas(r.Stop)
			}
			p.row(fmt.Sprint(r.ID), r.Channel, fmt.Sprint(r.Stream), string(state), fmt.Sprint(r.SyncLevel),
				commas(r.Start), stop, commas(len(r.Spans)), commas(len(r.Cuts)))
		}
	})
}

// dumper prints batches as they are read.
type dumper interface {
	add(stored store.StoredBatch, producer string) error
	finish() error
}

// dump prints the batches that read visits.
func (a *app) dump(
	claims map[string]catalog.Claim, as format.Format, read func(visit func(store.StoredBatch) error) error,
) error {
	var out dumper = &batchDumper{out: bufio.NewWriter(a.stdout), json: a.json}
	if as != "" {
		out = messageDumper{format.NewWriter(a.stdout, as)}
	}
	names := map[batch.ProducerID]string{}
	for name, claim := range claims {
		names[claim.Producer] = name
	}
	err := read(func(stored store.StoredBatch) error {
		producer := stored.Batch.Header().Producer
		return outputFailed(out.add(stored, cmp.Or(names[producer], fmt.Sprintf("%016x", producer))))
	})
	return cmp.Or(err, outputFailed(out.finish()))
}

func (a *app) dumpFiles(path string, claims map[string]catalog.Claim, as format.Format) error {
	var skipped []store.Unreadable
	err := a.dump(claims, as, func(visit func(store.StoredBatch) error) (err error) {
		skipped, err = store.ReadLoose(path, visit)
		return err
	})
	for _, stretch := range skipped {
		a.notef("%s has no sound batch in %s at offset %d", stretch.File, plural(stretch.Size, "byte"), stretch.Offset)
	}
	if err == nil && len(skipped) > 0 {
		return fmt.Errorf("%s is not intact, so only what could be read was printed", path)
	}
	return err
}

func (a *app) dumpRecording(ctx context.Context, directory *inspected, r *catalog.Recording, as format.Format) error {
	var result scanned
	err := a.dump(r.Claims, as, func(visit func(store.StoredBatch) error) (err error) {
		result, err = directory.scan(ctx, r, visit)
		return err
	})
	if err != nil {
		return err
	}
	for _, finding := range result.Findings {
		a.notef("%s", explainFinding(finding))
	}
	if !result.Intact {
		return fmt.Errorf("recording %d is not intact, so only what could be read was printed", r.ID)
	}
	return nil
}

type messageDumper struct{ out *format.Writer }

func (d messageDumper) finish() error { return d.out.Flush() }

func (d messageDumper) add(stored store.StoredBatch, producer string) error {
	h, body := stored.Batch.Header(), stored.Batch.Body()
	for position := h.First; position < stored.End; position++ {
		data, rest, ok := body.Next()
		if !ok {
			return fmt.Errorf("the batch at offset %d of %s does not hold the messages that it counts",
				stored.Offset, stored.File)
		}
		message := client.Message{Position: position, Time: h.Time.Std(), Producer: producer, Data: data}
		if err := d.out.Write(message); err != nil {
			return err
		}
		body = rest
	}
	return nil
}

// batchDumper prints a line for each batch, or one JSON array.
type batchDumper struct {
	out         *bufio.Writer
	json, begun bool
}

type dumpedBatch struct {
	First    client.Position `json:"first"`
	End      client.Position `json:"end"`
	Span     batch.SpanID    `json:"span"`
	Time     time.Time       `json:"time"`
	Producer string          `json:"producer"`
	Sequence client.Sequence `json:"sequence"`
	Size     int             `json:"size"`
	File     string          `json:"file"`
	Offset   int64           `json:"offset"`
}

func (d *batchDumper) add(stored store.StoredBatch, producer string) error {
	h := stored.Batch.Header()
	b := dumpedBatch{
		h.First, stored.End, h.Span, h.Time.Std().UTC(), producer, h.Sequence, h.Size, stored.File, stored.Offset,
	}
	if !d.json {
		_, err := fmt.Fprintf(d.out, "%d..%d  span %d  %s  producer %s number %d  %d bytes at offset %d of %s\n",
			b.First, b.End, b.Span, b.Time.Format(time.RFC3339Nano), escape(b.Producer), b.Sequence, b.Size, b.Offset,
			escape(b.File))
		return err
	}
	encoded, err := json.Marshal(b)
	if err != nil {
		return err
	}
	separator := ",\n"
	if !d.begun {
		separator, d.begun = "[", true
	}
	_, err = fmt.Fprintf(d.out, "%s%s", separator, escapeJSON(encoded))
	return err
}

func (d *batchDumper) finish() error {
	if d.json && d.begun {
		fmt.Fprintln(d.out, "]")
	} else if d.json {
		fmt.Fprintln(d.out, "[]")
	}
	return d.out.Flush()
}
