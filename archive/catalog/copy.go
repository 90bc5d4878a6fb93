package catalog

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// maxSetAside bounds the list in the catalog's head, which every mutation writes.
const maxSetAside = 256

// Relay is what a standby adds to a recording that it is copying into.
type Relay struct {
	// Span is the present leader's stretch of the copying. It fences as any span does, but no batch names it.
	Span Span `json:"span"`
	// Until is where the source's recording has stopped or rolled, or Unbounded.
	Until batch.Position `json:"until"`
	// Stopped means that no later day is active there either.
	Stopped bool `json:"stopped,omitempty"`
}

// Copy brings a standby's catalog nearer to its source's.
type Copy struct {
	// Since is the Site.Since that the leader saw.
	Since Index `json:"since"`
	// Update has no recordings. Its LastRecording and LastEvent are as far as the standby has got.
	Update Update     `json:"update"`
	Steps  []CopyStep `json:"steps,omitempty"`
	// Rejoined means that all which only the standby had is set aside.
	Rejoined bool `json:"rejoined,omitempty"`
}

// CopyStep changes one recording of a standby. At most one of the fields after Delayed is set.
type CopyStep struct {
	Recording RecordingID `json:"recording"`
	// At is the copy's end, which is committed. A majority has synced it, unless the recording stays active.
	At batch.Position `json:"at"`
	// Delayed replaces what the recording has.
	Delayed Delayed `json:"delayed,omitzero"`

	Adopt *Adopt `json:"adopt,omitempty"`
	// Stop is for a recording that can get no more for now.
	Stop bool    `json:"stop,omitempty"`
	Cut  *Cut    `json:"cut,omitempty"`
	Trim *Detach `json:"trim,omitempty"`
	Drop *Drop   `json:"drop,omitempty"`
}

// Adopt gives a recording its source's entry.
type Adopt struct {
	// Entry has a Relay unless it is stopped.
	Entry *Recording `json:"entry"`
	// Afresh takes the entry's front too, and with that gives up whatever the recording had.
	Afresh bool `json:"afresh,omitempty"`
}

// Drop takes a recording out of the catalog.
type Drop struct {
	// Keep leaves its files where they are.
	Keep bool `json:"keep,omitempty"`
}

// Size is the step's bytes in a mutation.
func (s CopyStep) Size() int { return len(marshal(&s)) }

// Changes reports whether a step would do anything to a recording, which is nil if the standby lacks it.
func (s CopyStep) Changes(ours *Recording) bool {
	switch {
	case ours == nil || s.Cut != nil || s.Trim != nil || s.Drop != nil || s.Delayed != ours.Delayed:
		return true
	case s.Adopt == nil:
		return s.Stop && !ours.Stopped
	}
	merged := s.merged(ours)
	if merged.Relay != nil && ours.Relay != nil {
		merged.Relay.Span = ours.Relay.Span
	}
	return !bytes.Equal(marshal(merged), marshal(ours))
}

func (c *Catalog) copy(change Copy, now batch.Time) error {
	if change.Since != c.Site.Since {
		return fault.New(fault.Unavailable, "the standby has another source by now")
	}
	c.followHead(change.Update.Head)
	c.updateOtherTables(change.Update)
	for _, step := range change.Steps {
		if err := c.copyStep(step, now); err != nil {
			return err
		}
	}
	c.Site.Rejoining = c.Site.Rejoining && !change.Rejoined
	return nil
}

// followHead keeps the standby's indexes and span ids above the source's. So an entry from there never names one
// that is still to come, and nothing that is given out after a promotion has been given out before.
func (c *Catalog) followHead(theirs SharedHead) {
	c.raiseIndex(theirs.Index + 1)
	c.SpanOffset = max(c.SpanOffset, theirs.SpanOffset)
	c.LastRecording = max(c.LastRecording, theirs.LastRecording)
	c.LastEvent = theirs.LastEvent
	if theirs.Site.TakesWrites() && theirs.Site.Generation > c.Site.Generation {
		c.Site.Generation = theirs.Site.Generation
		if c.Site.Switching { // an operator has called it off, by promoting the fenced source
			c.Site.Switching, c.Site.Refusal = false, refusalOvertaken
		}
	}
	c.Undone = append(slices.Clip(c.Undone), lacking(c.Undone, theirs.Undone)...)
	for _, revoked := range lacking(c.Revoked, theirs.Revoked) {
		_ = c.revoke(revoked) // refused for a key that a member here uses, which the operators must settle
	}
}

// lacking returns those of theirs that are not among ours.
func lacking[T IDRange | Revocation](ours, theirs []T) (others []T) {
	known := make(map[T]bool, len(ours))
	for _, entry := range ours {
		known[entry] = true
	}
	return without(theirs, func(entry T) bool { return known[entry] })
}

// Follows reports whether a standby has all that matters of its source's head. The index alone is not worth an entry.
func (c *Catalog) Follows(theirs SharedHead) bool {
	next := *c
	next.followHead(theirs)
	return next.LastRecording == c.LastRecording && next.LastEvent == c.LastEvent &&
		next.Site.Generation == c.Site.Generation && len(next.Undone) == len(c.Undone) && len(next.Revoked) == len(c.Revoked)
}

func (c *Catalog) copyStep(step CopyStep, now batch.Time) error {
	if step.Adopt != nil {
		return c.adopt(step)
	}
	r, err := c.edit(step.Recording)
	if err != nil {
		return err
	}
	r.Delayed = step.Delayed
	switch {
	case step.Trim != nil:
		return c.detach(r, *step.Trim)
	case step.Drop != nil:
		c.dropCopy(r, step, now)
	case step.Cut != nil:
		c.cutCopy(r, step, now)
	case step.Stop && !r.Stopped:
		r.stopCopyAt(step.At, now)
	}
	return nil
}

func (c *Catalog) adopt(step CopyStep) error {
	if step.Adopt.Afresh {
		c.voidMovesFrom(step.Recording) // as a primary, this site may have migrated the same positions away
	}
	ours := c.current(step.Recording)
	if ours != nil && !ours.Stopped && !c.Running(ours) {
		return changedMeanwhile(ours)
	}
	if ours != nil && c.Site.Rejoining && !step.Adopt.Entry.Rolled() {
		ours = new(*ours)
		c.recallIdleProducers(ours)
	}
	r := step.merged(ours)
	for i, cut := range r.Cuts {
		if ours == nil || !ours.hasCut(cut) {
			r.Cuts[i] = cut.notedAt(c.Index)
		}
	}
	if !r.Stopped {
		// A follower must have the entry before the batches that it explains, and a new span makes it wait.
		c.beginSpan(r, step.At)
	}
	if ours == nil {
		c.enterChain(r)
		c.Undone = without(c.Undone, func(ids IDRange) bool { return ids == IDRange{r.ID, r.ID} })
	} else if ours.Next != r.Next {
		c.setPrevious(ours.Next, 0)
	}
	c.setPrevious(r.Next, r.ID)
	c.LastRecording = max(c.LastRecording, r.ID)
	c.draft(r)
	return nil
}

// current is Recordings.Get that sees what the mutation under way has done.
func (c *Catalog) current(id RecordingID) *Recording {
	return cmp.Or(c.drafts[id], c.Recordings.Get(id))
}

func (r *Recording) stopCopyAt(end batch.Position, now batch.Time) {
	if !r.Stopped {
		r.Stopped, r.StoppedAt = true, now
	}
	r.cutShortAt(end)
}

func (c *Catalog) cutCopy(r *Recording, step CopyStep, now batch.Time) {
	cut := *step.Cut
	if kept := (Range{max(cut.Position, r.LocalStart()), step.At}); cut.Kept && kept.First < kept.End {
		c.noteSetAside(SetAside{Recording: r.ID, Channel: r.Channel, Range: kept, Time: now})
	}
	placed := Cut{Index: Index(r.placeOfCut(cut, step.At))}.notedAt(c.Index)
	cuts := []Cut{cut}
	if r.IsCold(cut.Position) { // all of it goes then, so that no file has to begin in the middle of a segment
		whole := cut
		whole.Position, whole.Recopy = r.Start, true
		cuts = append(cuts, whole)
		r.LocalFrom, r.ColdBytes, r.ColdNewest = 0, 0, 0
	}
	c.recallIdleProducers(r)
	c.setPrevious(r.Next, 0)
	r.Next = 0
	r.stopCopyAt(cuts[len(cuts)-1].Position, now)
	for _, cut := range cuts {
		c.noteCut(r, cut.Position, cut.Time, cut.Lost)
		noted := &r.Cuts[len(r.Cuts)-1]
		noted.Kept, noted.Recopy, noted.SpanOffset = cut.Kept, cut.Recopy, placed.SpanOffset
	}
}

// placeOfCut puts a copy's cut after the spans that it drops, and after those beyond it that earlier cuts have dropped
// or that only the source has had. A reader may bring a cursor from any of them.
func (r *Recording) placeOfCut(cut Cut, end batch.Position) batch.SpanID {
	place := max(cut.place(), r.spanBefore(end).ID+1)
	for _, earlier := range r.Cuts {
		if earlier.Position >= cut.Position {
			place = max(place, earlier.place())
		}
	}
	return place
}

func (c *Catalog) dropCopy(r *Recording, step CopyStep, now batch.Time) {
	if c.current(r.Next) != nil {
		c.unlinkOldest(r)
	}
	if before := c.current(r.Previous); before != nil {
		before, _ = c.edit(before.ID)
		c.recallIdleProducers(before)
		before.Next = 0
	}
	delete(c.drafts, r.ID)
	c.Recordings.remove(r.ID)
	if !step.Drop.Keep {
		return
	}
	// Members delete only the folders of recordings that were purged, which an undone one never was.
	if !c.IsUndone(r.ID) {
		c.Undone = append(slices.Clip(c.Undone), IDRange{r.ID, r.ID})
	}
	if kept := (Range{r.LocalStart(), step.At}); kept.First < kept.End {
		c.noteSetAside(SetAside{Recording: r.ID, Channel: r.Channel, Range: kept, Whole: true, Time: now})
	}
}

func (c *Catalog) noteSetAside(aside SetAside) {
	known := c.Site.SetAside
	c.Site.SetAside = append(slices.Clone(known[max(len(known)-maxSetAside+1, 0):]), aside)
	c.Site.SetAsideCount++
}
