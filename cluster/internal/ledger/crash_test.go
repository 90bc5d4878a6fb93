package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

var orders = &catalog.Recording{ID: 1}

// life drives a ledger as a member does, and knows at each moment what that member holds and owes.
type life struct {
	host
	ledger       *Ledger
	held, synced batch.Position // all that is held has been acknowledged
	suspect      bool           // Suspect has returned, and Trust has not been called
}

// steps may each be repeated after an error.
func (m *life) steps() []func() error {
	start := func() error {
		if m.ledger != nil {
			m.must(m.ledger.Close())
		}
		m.ledger = m.open()
		return nil
	}
	activate := func() error { return m.ledger.Activate(Ends{orders.ID: m.held}) }
	suspect := func() error {
		err := m.ledger.Lower(Suspect, orders.ID)
		m.suspect = m.suspect || err == nil
		return err
	}
	trust := func() error {
		m.suspect = false
		m.ledger.Trust(orders.ID)
		return m.ledger.Save()
	}
	acknowledge := func() error {
		m.held += 10
		m.acknowledge(m.ledger, orders.ID, m.held)
		return nil
	}
	stop := func() error {
		m.synced = m.held
		return m.ledger.CloseClean(Ends{orders.ID: m.held})
	}
	return []func() error{
		start, activate, acknowledge, stop,
		start, activate, acknowledge, // over a clean record
		start, activate, acknowledge, suspect, // over a mark file
		trust, suspect, stop,
		start, activate, trust, acknowledge, stop,
	}
}

// believed reports whether a start would trust a log that ends at end.
func (h host) believed(end batch.Position) bool {
	l, err := Open(vfs.OS(), h.data, h.run, self)
	h.must(err)
	acknowledged, doubtful := l.Acknowledged(orders)
	return !doubtful && !l.Suspected(orders.ID) && end >= acknowledged
}

// survives starts on a data directory, with the mark file as it is and without any.
func (m *life) survives(data, when string) {
	m.Helper()
	for _, run := range []string{m.run, filepath.Join(m.run, "after a reboot")} {
		h := host{m.T, data, run}
		if m.suspect && h.believed(m.held) {
			m.Fatalf("%s, with marks in %q: the suspicion is forgotten", when, run)
		}
		if m.held > 0 && h.believed(m.held-1) {
			m.Fatalf("%s, with marks in %q: a log that lacks an acknowledged message is believed", when, run)
		}
	}
}

// finished checks that all this care has left a member that can be believed.
func (m *life) finished(data string) {
	m.Helper()
	if !(host{m.T, data, filepath.Join(m.run, "after a reboot")}).believed(m.synced) {
		m.Fatal("the member is not believed after a clean stop")
	}
}

// Each file is written under a temporary name first, so a folder of that name fails the write.
func TestAFileThatCannotBeWrittenHidesNoLoss(t *testing.T) {
	for _, file := range []string{suspectFile, cleanFile, "mark"} {
		t.Run(file, func(t *testing.T) {
			m, failed := &life{host: newHost(t)}, 0
			obstacle := filepath.Join(m.data, file) + ".tmp"
			if file == "mark" {
				obstacle = m.markPath() + ".tmp"
			}
			for i, step := range m.steps() {
				m.must(os.Mkdir(obstacle, 0o700))
				err := step()
				m.must(os.Remove(obstacle))
				if err != nil {
					failed++
					m.survives(m.data, fmt.Sprint("after failing step ", i))
					m.must(step())
				}
				m.survives(m.data, fmt.Sprint("after step ", i))
			}
			if m.finished(m.data); failed < 3 {
				t.Errorf("only %d steps failed", failed)
			}
		})
	}
}

func TestASuspicionIsWrittenAgainAfterASaveThatHalfFailed(t *testing.T) {
	h := newHost(t)
	l, list := h.open(), filepath.Join(h.data, suspectFile)
	h.must(l.Lower(Suspect, orders.ID))
	l.Trust(orders.ID)
	h.must(os.Mkdir(list+".tmp", 0o700))
	if l.Save() == nil {
		t.Fatal("the save did not fail")
	}
	h.must(os.Remove(list + ".tmp"))
	h.must(writeRecord(vfs.OS(), list, []catalog.RecordingID{})) // as if only the sync of the folder had failed

	h.must(l.Lower(Suspect, orders.ID))
	if !h.open().Suspected(orders.ID) {
		t.Error("a restart is not suspect")
	}
}
