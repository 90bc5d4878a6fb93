package ledger

import (
	"path/filepath"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

const (
	lossesFile = "losses"
	scrubFile  = "scrub"
)

// Losses lists the losses that were noted and not yet dropped.
func (l *Ledger) Losses() []api.FoundLoss {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.losses)
}

// NoteLoss returns once the loss is synced. On a full disk it lasts only as long as the process.
func (l *Ledger) NoteLoss(loss api.FoundLoss) error {
	return l.changeLosses(func(losses []api.FoundLoss) []api.FoundLoss {
		if slices.Contains(losses, loss) {
			return losses
		}
		return append(losses, loss)
	})
}

// DropLoss forgets a loss that the catalog now has.
func (l *Ledger) DropLoss(loss api.FoundLoss) error {
	return l.changeLosses(func(losses []api.FoundLoss) []api.FoundLoss {
		return slices.DeleteFunc(losses, func(other api.FoundLoss) bool { return other == loss })
	})
}

// changeLosses changes the list, and writes it unless the disk is full. It takes l.saving, and l.mu under that.
func (l *Ledger) changeLosses(change func([]api.FoundLoss) []api.FoundLoss) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	losses := change(l.Losses())
	l.mu.Lock()
	l.losses = losses
	l.mu.Unlock()
	if err := writeRecord(l.fs, filepath.Join(l.dataDir, lossesFile), losses); !vfs.OutOfSpace(err) {
		return err
	}
	return nil
}

// ScrubPlace is where a pass of the scrub goes on. The zero value is the beginning.
type ScrubPlace struct {
	Recording catalog.RecordingID `json:"recording"`
	Position  batch.Position      `json:"position"`
}

// ScrubPlace returns the place that was last saved, or else the beginning.
func (l *Ledger) ScrubPlace() ScrubPlace {
	place, _, _ := readRecord[ScrubPlace](l.fs, filepath.Join(l.dataDir, scrubFile))
	return place
}

// SaveScrubPlace lets a member that restarts often still get to the end of its data.
func (l *Ledger) SaveScrubPlace(place ScrubPlace) error {
	return writeRecord(l.fs, filepath.Join(l.dataDir, scrubFile), place)
}
