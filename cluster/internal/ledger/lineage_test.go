package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
)

func TestLineageNoticesABackupThatIsRestoredInPlace(t *testing.T) {
	h := newHost(t)
	path := filepath.Join(h.data, lineageFile)
	start := func(want Standing) *Lineage {
		t.Helper()
		l, err := OpenLineage(vfs.OS(), ids.Source{}, h.data, self)
		h.must(err)
		if got := l.Standing(); got != want {
			t.Fatalf("the standing is %d, want %d", got, want)
		}
		h.must(l.CountStart())
		return l
	}
	start(Trusted)
	// The link keeps the file's number from being used again, should the filesystem have no birth times.
	h.must(os.Link(path, path+".first"))
	backup := h.read(path)
	known := start(Trusted).Starts()[1]

	h.must(os.WriteFile(path, backup, 0o640))
	start(Unsure)
	restored := start(Unsure) // the doubt outlasts a restart
	if !restored.Starts().Lack(known) || restored.Starts().Lack(restored.Starts()[0]) {
		t.Errorf("the starts %v are misjudged against %v", restored.Starts(), known)
	}
	h.must(restored.WentBack(known.Number))
	h.must(restored.Settle(Unsure))
	settling := start(Suspect)
	h.must(settling.Settle(Suspect))
	if start(Trusted).Starts().Lack(known) {
		t.Error("the missed start is still held against it")
	}
}

func TestAMildDoubtAndTheCommitPositionOutlastARestart(t *testing.T) {
	h := newHost(t)
	l := h.start(Ends{7: 50})
	mark, err := l.Mark(7)
	h.must(err)
	mark.SetCommitted(50, 40)
	h.must(os.Remove(h.markPath()))
	if restored, err := l.RestoreMarks(); !restored || err != nil {
		t.Fatalf("restoring gave %t, %v", restored, err)
	}
	mark.SetCommitted(60, 45)
	h.must(errors.Join(l.Lower(Unsure, 1, 2), l.Lower(Suspect, 2), l.Lower(Unsure, 2)))
	for _, end := range []func() error{func() error { return nil }, func() error { return l.CloseClean(Ends{7: 60}) }} {
		h.must(end())
		next, err := Open(vfs.OS(), h.data, h.run, self)
		h.must(err)
		if next.Standing(1) != Unsure || next.Standing(2) != Suspect ||
			next.Committed(7) != 45 || next.acknowledged[7] != 60 {
			t.Errorf("got the standings %v, %v committed and %v acknowledged",
				next.suspects, next.committed, next.acknowledged)
		}
	}
}
