package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// witness is told by a log what it is about to cut, and writes that into the ledger first. It is a
// store.Witness. Its methods need the replica's lock, unless the replica is not yet shared.
type witness struct {
	replica *Replica
	// opening is the recording during its log's first recovery in this process, and otherwise nil.
	opening *catalog.Recording
}

// Lost makes the member suspect.
func (w witness) Lost(end batch.Position) error {
	r := w.replica
	r.plane.log.Warn().Uint64("recording", uint64(r.id)).Uint64("end", uint64(end)).
		Msg("the recording ends short of what this member had acknowledged; it is suspect until it has caught up")
	return r.lowerStanding(ledger.Suspect)
}

// Torn gives the member the standing that rules.JudgeTear finds.
func (w witness) Torn(end batch.Position, how store.Tear) error {
	if w.opening == nil {
		return nil // a running process knows what it has acknowledged, and would hear of that through Lost
	}
	r := w.replica
	verdict := rules.JudgeTear(rules.TornTail{
		Recording: w.opening,
		Evidence:  r.plane.ledger.HasEvidence(),
		Rotten:    how == store.Rotten,
		Holed:     how == store.Holed,
	})
	switch verdict {
	case rules.TearHarmless:
		return nil
	case rules.TearDoubtful:
		r.plane.log.Info().Uint64("recording", uint64(r.id)).Uint64("end", uint64(end)).Msg("cutting a torn tail")
		return r.lowerStanding(ledger.Unsure)
	}
	return w.Lost(end)
}

// Disowned lowers the mark, so that a cut which the catalog orders does not look like a loss at the next
// start. If the cut takes committed messages and nobody asked for that, it notes the loss.
func (w witness) Disowned(end batch.Position, orphaned batch.SpanID) error {
	r := w.replica
	// Until the replica is first reconciled, its mark is the one that the last run left.
	hasMark := r.mark != ledger.Mark{}
	committed := r.plane.ledger.Committed(r.id)
	if hasMark {
		committed = r.mark.Committed()
	}
	if orphaned != 0 && committed > end {
		loss := catalog.Loss{Span: orphaned, Position: end, End: committed, Member: r.plane.self}
		if err := w.noteLoss(loss); err != nil {
			return err
		}
	}
	if !hasMark {
		return r.plane.ledger.LowerOldMark(r.id, end)
	}
	r.mark.Set(min(r.held, end))
	return nil
}

// noteLoss is the last defence. The others have gone on without committed messages, which takes a
// disk that lied in a way that nobody could see.
func (w witness) noteLoss(loss catalog.Loss) error {
	r := w.replica
	r.plane.log.Error().Uint64("recording", uint64(r.id)).
		Uint64("position", uint64(loss.Position)).Uint64("end", uint64(loss.End)).
		Msg("the recording has gone on without acknowledged messages; " +
			"this member's copy of them is in the set-aside folder")
	return r.plane.ledger.NoteLoss(api.FoundLoss{Recording: r.id, Loss: loss})
}

// Losses lists the losses that this member has found and the catalog does not have yet. It forgets the others.
func (p *Plane) Losses() (news []api.FoundLoss) {
	c := p.Reconciled()
	if c == nil {
		return nil
	}
	for _, found := range p.ledger.Losses() {
		recording, err := c.Recording(found.Recording)
		purged := err != nil
		if !purged && !recording.HasLoss(found.Loss) {
			news = append(news, found)
			continue
		}
		if err := p.ledger.DropLoss(found); err != nil {
			p.log.Debug().Err(err).Msg("could not drop a loss that the catalog has noted")
		}
	}
	return news
}
