package plane

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// lowerStandings gives each recording the standing that start-up's evidence allows, before any file is read.
func (p *Plane) lowerStandings(c *catalog.Catalog, atBest ledger.Standing) error {
	var suspect, unsure []catalog.RecordingID
	for _, r := range c.Recordings {
		if _, doubtful := p.ledger.Acknowledged(r); doubtful || atBest == ledger.Suspect {
			suspect = append(suspect, r.ID)
		} else if atBest == ledger.Unsure {
			unsure = append(unsure, r.ID)
		}
	}
	if len(suspect) > 0 {
		p.Log.Warn().Int("recordings", len(suspect)).
			Msg("nothing shows what this member had acknowledged, as after a power loss; it is suspect until it has caught up")
	}
	if err := p.ledger.Suspect(suspect...); err != nil || len(unsure) == 0 {
		return err
	}
	return p.ledger.Lower(ledger.Unsure, unsure...)
}

// considerTrust lifts the suspicion once the member holds all that it may have lost. It needs the lock.
func (s *Replica) considerTrust() {
	r := s.recording
	if s.held < s.trustAt || r.Stopped && s.log.Synced() < r.Stop {
		return
	}
	// Damage in earlier spans has no bearing on where the last one ends.
	if slices.ContainsFunc(s.log.Damage(), func(d store.Damage) bool { return d.Position >= r.LastSpan().First }) {
		return
	}
	s.standing = ledger.Trusted
	s.plane.ledger.Trust(s.id)
	s.plane.trustBell.Ring()
}

// lower returns once the standing is synced. It needs the lock.
func (s *Replica) lower(to ledger.Standing) error {
	s.standing = max(s.standing, to)
	return s.plane.ledger.Lower(to, s.id)
}

// noticeDamage makes the member suspect for damage that the log has found since the last call. It
// needs the lock.
func (s *Replica) noticeDamage() error {
	known := s.damage
	s.damage = nil
	fresh := false
	for _, d := range s.log.Damage() {
		s.damage, fresh = append(s.damage, d.Position), fresh || !slices.Contains(known, d.Position)
	}
	if !fresh || s.retired {
		return nil
	}
	s.plane.Log.Warn().Uint64("recording", uint64(s.id)).Uint64("position", uint64(s.damage[0])).Msg("found damage; repairing it from a peer")
	s.plane.repairBell.Ring()
	return s.lower(ledger.Suspect)
}

// witness is a stream as its log sees it during recovery, when the stream is locked or not yet shared.
type witness Replica

func (w *witness) Lost(end batch.Position) error {
	w.plane.Log.Warn().Uint64("recording", uint64(w.id)).Uint64("end", uint64(end)).
		Msg("the recording ends short of what this member had acknowledged; it is suspect until it has caught up")
	return (*Replica)(w).lower(ledger.Suspect)
}

// Torn has nothing to add while the process runs, since it knows what it has written.
func (*witness) Torn(batch.Position, store.Tear) error { return nil }

func (w *witness) Disowned(end batch.Position, orphaned batch.SpanID) error {
	marked := w.mark != ledger.Mark{}
	committed := w.plane.ledger.Committed(w.id)
	if marked {
		committed = w.mark.Committed()
	}
	if orphaned != 0 && committed > end {
		if err := w.noteLoss(catalog.Loss{Span: orphaned, Position: end, End: committed, Member: w.plane.Self}); err != nil {
			return err
		}
	}
	if !marked {
		return w.plane.ledger.LowerOldMark(w.id, end)
	}
	w.mark.Set(min(w.held, end))
	return nil
}

// noteLoss is the last defence. The others have gone on without committed messages, which takes a
// disk that lied in a way that nobody could see.
func (w *witness) noteLoss(loss catalog.Loss) error {
	w.plane.Log.Error().Uint64("recording", uint64(w.id)).Uint64("position", uint64(loss.Position)).Uint64("end", uint64(loss.End)).
		Msg("the recording has gone on without acknowledged messages; this member's copy of them is in the set-aside folder")
	return w.plane.ledger.NoteLoss(api.FoundLoss{Recording: w.id, Loss: loss})
}

// openingWitness is the witness of a log's first recovery.
type openingWitness struct {
	*witness
	recording *catalog.Recording
}

// Torn decides what bad bytes mean where no mark says whether they were acknowledged.
func (w openingWitness) Torn(end batch.Position, how store.Tear) error {
	if w.plane.ledger.HasEvidence() {
		return nil
	}
	// A power loss leaves holes too. Only the other voters' tails can show that this was one.
	alone := len(w.recording.LastSpan().Voters) == 1
	if how == store.Rotten || how == store.Holed && alone {
		return w.Lost(end)
	}
	w.plane.Log.Info().Uint64("recording", uint64(w.id)).Uint64("end", uint64(end)).Msg("cutting a torn tail")
	return (*Replica)(w.witness).lower(ledger.Unsure)
}

// Losses lists the losses that this member has found and the catalog does not have yet.
func (p *Plane) Losses() (news []api.FoundLoss) {
	c := p.Reconciled()
	if c == nil {
		return nil
	}
	for _, found := range p.ledger.Losses() {
		if r, purged := c.Recording(found.Recording); purged == nil && !r.HasLoss(found.Loss) {
			news = append(news, found)
		} else if err := p.ledger.DropLoss(found); err != nil {
			p.Log.Debug().Err(err).Msg("could not drop a loss that the catalog has noted")
		}
	}
	return news
}

// keepMarks makes the mark file again when something deletes it, as logind does when its user logs
// out. Without the file, the next crash would look like a power loss.
func (p *Plane) keepMarks(ctx context.Context) {
	for wait.Sleep(ctx, time.Second) {
		restored, err := p.ledger.RestoreMarks()
		noteFailure(&p.markFailure, err)
		if restored && err == nil {
			p.Log.Warn().Msg("something has deleted the mark file; made it again")
		}
	}
}
