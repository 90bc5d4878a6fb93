package catalog

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// What a forced cluster skips, so that it reuses nothing that the lost members may have given out.
const (
	forcedIndexGap     = 1 << 32
	forcedRecordingGap = 1_000_000_000
)

// Loss notes committed messages that a member still had after the recording had gone on without them.
// They lay from Position to End in a span that the catalog had ended at Position.
type Loss struct {
	Span     batch.SpanID   `json:"span"`
	Position batch.Position `json:"position"`
	End      batch.Position `json:"end"`
	// Member has the messages in its set-aside folder.
	Member       MemberID   `json:"member"`
	Time         batch.Time `json:"time,omitempty"`
	Acknowledged bool       `json:"acknowledged,omitempty"`
	// NotedAfter places the note of a loss that a member found among the spans: those with a higher id began later.
	NotedAfter batch.SpanID `json:"noted_after,omitempty"`
	// Cause is set for another kind of loss, which has no Member: the recording stopped at Position, because what
	// its Aeron publisher sent next could not be had or stored.
	Cause string `json:"cause,omitempty"`
}

// HasLoss reports whether the same loss is noted already, from whichever member.
func (r *Recording) HasLoss(loss Loss) bool {
	return slices.ContainsFunc(r.Losses, loss.isSame)
}

func (l Loss) isSame(other Loss) bool {
	return l.Span == other.Span && l.Position == other.Position && l.Cause == other.Cause
}

// wasFound tells messages that were committed, and so may have been read, from those that were never stored.
func (l Loss) wasFound() bool { return l.Member != "" }

// asCut is the loss as a reader hears of it.
func (l Loss) asCut() Cut { return Cut{Position: l.Position, Lost: true} }

// CutSince returns the deepest cut that was made in the history after a span began, if there is one.
func (r *Recording) CutSince(span batch.SpanID) (deepest Cut, found bool) {
	return deepestCut(r.Cuts, func(cut Cut) bool { return cut.isSince(span) })
}

// FilesCutSince is CutSince for a member's files, which a Recopy cuts too.
func (r *Recording) FilesCutSince(span batch.SpanID) (deepest Cut, found bool) {
	return deepestCut(r.Cuts, func(cut Cut) bool { return cut.place() > span })
}

func deepestCut(cuts []Cut, counts func(Cut) bool) (deepest Cut, found bool) {
	for _, cut := range cuts {
		if counts(cut) && (!found || cut.Position < deepest.Position) {
			deepest, found = cut, true
		}
	}
	return deepest, found
}

func (c *Catalog) noteLoss(r *Recording, loss Loss, now batch.Time) {
	if r.HasLoss(loss) {
		return
	}
	loss.Time, loss.Acknowledged = now, false
	loss.NotedAfter = c.NewestSpan()
	r.Losses = append(slices.Clip(r.Losses), loss)
	c.announce(EventLost, r, loss.Position, "set aside on "+loss.Member.Name())
}

func (c *Catalog) noteLostEntries(on MemberID) {
	if !slices.Contains(c.LostEntriesOn, on) {
		c.LostEntriesOn = append(slices.Clip(c.LostEntriesOn), on)
	}
}

func acknowledgeLosses(r *Recording) {
	r.Losses = slices.Clone(r.Losses)
	for i := range r.Losses {
		r.Losses[i].Acknowledged = true
	}
}

// Forced returns the catalog with which one survivor founds a new cluster. The lost members may have
// gone on from c: started recordings, begun spans, and extended any recording that is stopped here.
// The caller then ends each recording where the survivor's files do.
func (c *Catalog) Forced(now batch.Time) *Catalog {
	next := *c
	next.Index += forcedIndexGap
	next.IndexOffset = 0 // it gets a new log
	next.Change, next.Members = nil, nil
	next.prefer("")
	if c.Site.Role == SiteStandby {
		return &next // its ids are its source's, from which it gets again what it has lost
	}
	next.LastRecording += forcedRecordingGap
	for shared := range c.Recordings.All() {
		cut, _ := shared.CutSince(shared.LastSpan().ID)
		noted := cut.Lost && cut.Position == shared.Stop // by an earlier try that was interrupted
		if shared.Stopped && !shared.Rolled() && !noted {
			r, _ := next.edit(shared.ID)
			next.noteCut(r, r.Stop, now, true)
			next.announce(EventLost, r, r.Stop, "")
			next.fileDrafts()
		}
	}
	next.timeEventsAfter(c.LastEvent, now)
	return &next
}
