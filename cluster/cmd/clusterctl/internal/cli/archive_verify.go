package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// inspected is a data directory that is only read.
type inspected struct {
	*store.Inspection
	ledger *ledger.Ledger
}

func inspect(dir string) (*inspected, error) {
	inspection, err := store.Inspect(dir)
	if err != nil {
		return nil, err
	}
	// Only the record of a clean stop is wanted. With no member named, no mark file is found.
	evidence, err := ledger.Open(vfs.OS(), dir, dir, "")
	if err != nil {
		inspection.Close()
		return nil, err
	}
	return &inspected{inspection, evidence}, nil
}

// scanned is what one recording's files hold.
type scanned struct {
	Recording client.RecordingID `json:"recording"`
	Channel   string             `json:"channel"`
	Start     client.Position    `json:"start"`
	End       client.Position    `json:"end"`
	Batches   int64              `json:"batches"`
	Bytes     int64              `json:"bytes"`
	Intact    bool               `json:"intact"`
	Findings  []store.Finding    `json:"findings"`
}

func (o *inspected) scan(
	ctx context.Context, r *catalog.Recording, visit func(store.StoredBatch) error,
) (scanned, error) {
	result := scanned{
		Recording: r.ID,
		Channel:   r.Channel,
		Start:     r.LocalStart(),
		End:       r.LocalStart(),
		Intact:    true,
		Findings:  []store.Finding{},
	}
	acknowledged, _ := o.ledger.Acknowledged(r)
	findings, err := o.Scan(r, acknowledged, func(stored store.StoredBatch) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		result.End = stored.End
		result.Batches++
		result.Bytes += int64(len(stored.Batch))
		return visit(stored)
	})
	result.add(findings)
	return result, err
}

func (s *scanned) add(findings []store.Finding) {
	for _, finding := range findings {
		s.Intact = s.Intact && finding.Harmless
		s.Findings = append(s.Findings, finding)
	}
}

func explainFinding(f store.Finding) string {
	at := fmt.Sprintf("position %d", f.Position)
	if f.End > f.Position {
		at = fmt.Sprintf("positions %d..%d", f.Position, f.End)
	}
	switch f.Kind {
	case store.FoundMissing:
		return fmt.Sprintf("missing: %s are in no file; %s or the end of the segment before it is gone, "+
			"or this member had yet to copy them", at, f.File)
	case store.FoundTornTail:
		return fmt.Sprintf("harmless: a torn tail at %s, from offset %d of %s; the next start cuts it",
			at, f.Offset, f.File)
	case store.FoundDisowned:
		return fmt.Sprintf("harmless: a tail that the catalog has dropped at %s, from offset %d of %s; "+
			"the next start cuts it", at, f.Offset, f.File)
	case store.FoundBadIndex:
		return fmt.Sprintf("harmless: the index file %s is unreadable; it is rebuilt when needed", f.File)
	}
	return fmt.Sprintf("damaged: %s, at offset %d of %s", at, f.Offset, f.File)
}

func archiveVerifyCommand(a *app) *cobra.Command {
	return onDirectory(&cobra.Command{
		Use: "verify", Short: "Check a data directory's checksums, without changing it",
		Long: `Check the catalog, and every checksum and the continuity of every recording, in a stopped member's
data directory or an embedded archive's. Detached segments and a member's Raft state are checked too.
Nothing is written. The exit code is 0 if nothing is damaged or missing; a torn tail, which the next
start cuts, is neither.`,
		Example: "  clusterctl archive verify --data /var/lib/tapedeck",
	}, func(ctx context.Context, dir string, _ []string) error {
		directory, err := inspect(dir)
		if err != nil {
			return err
		}
		defer directory.Close()
		results, err := a.scanAll(ctx, directory)
		if err != nil {
			return err
		}
		return cmp.Or(a.reportScanned(results), checkMembersOwnFiles(dir))
	})
}

// checkMembersOwnFiles passes an embedded archive, which has none.
func checkMembersOwnFiles(dir string) error {
	if _, isMembers := store.MemberOf(dir); !isMembers {
		return nil
	}
	if err := bootstrap.CheckStopped(vfs.OS(), dir); err != nil {
		return fmt.Errorf("%w; start the member, which mends that from its peers or says what to do", err)
	}
	return nil
}

func (a *app) scanAll(ctx context.Context, directory *inspected) ([]scanned, error) {
	recordings := directory.Catalog().Recordings
	results := []scanned{}
	advance, finish := a.progress("verifying", int64(recordings.Len()))
	defer finish()
	for r := range recordings.All() {
		result, err := directory.scan(ctx, r, func(store.StoredBatch) error { return nil })
		if err != nil {
			return nil, err
		}
		inDetached, err := directory.ScanDetached(ctx, r)
		if err != nil {
			return nil, err
		}
		result.add(inDetached)
		results = append(results, result)
		advance(int64(len(results)))
	}
	return results, nil
}

func (a *app) reportScanned(results []scanned) error {
	failed := 0
	for _, result := range results {
		if !result.Intact {
			failed++
		}
	}
	err := report(a, results, func(p page) {
		for _, result := range results {
			verdict := "intact"
			if !result.Intact {
				verdict = "NOT INTACT"
			}
			p.linef("recording %d (%q), positions %s, %s: %s",
				result.Recording, result.Channel, positions(result.Start, result.End), size(result.Bytes), verdict)
			for _, finding := range result.Findings {
				p.linef("  %s", explainFinding(finding))
			}
		}
		if len(results) == 0 {
			p.linef("there are no recordings")
		}
	})
	if err == nil && failed > 0 {
		return fmt.Errorf("%s failed verification; start the member and run \"clusterctl verify\" to repair from a "+
			"peer, or restore the files", plural(failed, "recording"))
	}
	return err
}
