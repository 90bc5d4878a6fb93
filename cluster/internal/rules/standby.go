package rules

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Copying is what a standby's leader knows when it decides what to do about one recording.
type Copying struct {
	// Ours is the standby's catalog, and Theirs its picture of the source's.
	Ours, Theirs *catalog.Catalog
	Recording    catalog.RecordingID
	// End is where the copy ends, if the standby has the recording.
	End batch.Position
	Now batch.Time
	// Hurried means that no change is to be delayed, since the standby is about to take over.
	Hurried bool
	// SuccessorBegins means that the recording's next day is to begin in the same mutation.
	SuccessorBegins bool
}

// CopyPlan is the next step for a recording.
type CopyPlan struct {
	catalog.CopyStep
	// TrimTo, if not 0, is a start to which the recording is to be purged first.
	TrimTo batch.Position
	// Unrolled means that the entry is of a day that has rolled, as it would be if it were still its chain's newest.
	Unrolled bool
}

// PlanCopy decides how a standby's recording gets nearer to its source's. It never drops a message before the delay is
// over, and has those kept that nobody asked to be rid of. There is no step for a recording that neither site has.
func PlanCopy(c Copying) (plan CopyPlan, planned bool) {
	ours, theirs := c.Ours.Recordings.Get(c.Recording), c.Theirs.Recordings.Get(c.Recording)
	switch {
	case ours == nil && theirs == nil:
		return CopyPlan{}, false
	case ours == nil:
		return c.adopt(theirs, theirs.Start, true), true
	case theirs == nil:
		return c.planDrop(ours), true
	}
	if shared := ours.SharedWith(theirs, c.End); shared < c.End {
		return c.planCut(ours, theirs, shared), true
	}
	isEmpty := c.End == ours.Start
	sameBeginning := ours.Tag == theirs.Tag && ours.Start == theirs.Start &&
		ours.CursorAt(ours.Start) == theirs.CursorAt(theirs.Start)
	leavesHole := ours.Previous != 0 && theirs.Start > c.End
	if isEmpty && !sameBeginning && !leavesHole {
		return c.adopt(theirs, theirs.Start, true), true
	}
	if theirs.Start < ours.Start && ours.HasColdPart() {
		return c.planRecopy(ours), true
	}
	if theirs.Start > c.End {
		delayed, due := c.delay(ours, catalog.DelayedOvertake, theirs.Start)
		if !due {
			return c.hold(ours, delayed), true
		}
		return c.adopt(theirs, theirs.Start, true), true
	}
	return c.planFront(ours, theirs), true
}

// delay returns a change as the catalog should have it, and whether its time has come. One that drops more than what
// was noticed before waits afresh.
func (c Copying) delay(ours *catalog.Recording, kind catalog.DelayKind, at batch.Position) (catalog.Delayed, bool) {
	delayed := ours.Delayed
	cutsDeeper := kind == catalog.DelayedCut && at < delayed.Position
	if delayed.Kind != kind || cutsDeeper {
		delayed = catalog.Delayed{Kind: kind, Position: at, Since: c.Now, Interrupted: delayed.Interrupted}
	}
	return delayed, c.Hurried || c.Ours.Site.Due(delayed) <= c.Now
}

func (c Copying) step() catalog.CopyStep { return catalog.CopyStep{Recording: c.Recording, At: c.End} }

func (c Copying) hold(ours *catalog.Recording, delayed catalog.Delayed) CopyPlan {
	step := c.step()
	step.Stop, step.Delayed = true, delayed
	step.Delayed.Interrupted = delayed.Interrupted || !ours.Stopped
	return CopyPlan{CopyStep: step}
}

// isOnlyOurs reports whether a difference may come of this site having gone on alone. One that it was delaying before it
// rejoined does not.
func (c Copying) isOnlyOurs(ours *catalog.Recording, kind catalog.DelayKind, at batch.Position) bool {
	wasDelaying := ours.Delayed.Kind == kind && ours.Delayed.Position == at
	if wasDelaying {
		return ours.Delayed.InColdStore
	}
	sharedWhole := ours.Stopped && ours.StoppedAt <= c.Ours.Site.SharedUntil
	return c.Ours.Site.Rejoining && !sharedWhole
}

// delayDropping is delay for a change that drops all from a position on. If those messages are to be kept, it need not
// wait, unless some of them have no files to keep.
func (c Copying) delayDropping(
	ours *catalog.Recording, kind catalog.DelayKind, at, from batch.Position, onlyOurs, keep bool,
) (catalog.Delayed, bool) {
	delayed, due := c.delay(ours, kind, at)
	if keep && ours.IsCold(from) {
		delayed.InColdStore = true
		return delayed, c.Ours.Site.Due(delayed) <= c.Now
	}
	return delayed, due || onlyOurs
}

func (c Copying) planDrop(ours *catalog.Recording) CopyPlan {
	// A site that rejoins may have added to a recording that the other has purged since.
	onlyOurs := c.isOnlyOurs(ours, catalog.DelayedPurge, c.End)
	keep := onlyOurs || !c.Theirs.Deleted(c.Recording)
	delayed, due := c.delayDropping(ours, catalog.DelayedPurge, c.End, ours.Start, onlyOurs, keep)
	if !due {
		return c.hold(ours, delayed)
	}
	step := c.step()
	step.Drop = &catalog.Drop{Keep: keep}
	return CopyPlan{CopyStep: step}
}

func (c Copying) planCut(ours, theirs *catalog.Recording, shared batch.Position) CopyPlan {
	cut := catalog.Cut{Position: shared, Time: c.Now, Lost: true}
	for _, theirCut := range theirs.Cuts {
		if theirCut.Position == shared && !theirCut.Recopy {
			cut = theirCut
		}
	}
	// Truncated below our own start, all that is here goes.
	if theirCut, found := theirs.CutSince(ours.CursorAt(c.End).Span); found && theirCut.Position < shared {
		cut.Lost = theirCut.Lost
		cut.Index, cut.SpanOffset = theirCut.Index, theirCut.SpanOffset
	}
	onlyOurs := c.isOnlyOurs(ours, catalog.DelayedCut, shared)
	cut.Kept = cut.Lost || onlyOurs
	delayed, due := c.delayDropping(ours, catalog.DelayedCut, shared, shared, onlyOurs, cut.Kept)
	if !due {
		return c.hold(ours, delayed)
	}
	step := c.step()
	step.Cut = &cut
	return CopyPlan{CopyStep: step}
}

// planRecopy is for a copy that lacks its front and has a cold part, to which nothing can be attached.
func (c Copying) planRecopy(ours *catalog.Recording) CopyPlan {
	delayed, due := c.delay(ours, catalog.DelayedCut, ours.Start)
	if !due {
		return c.hold(ours, delayed)
	}
	step := c.step()
	step.Cut = &catalog.Cut{Position: ours.Start, Time: c.Now, Recopy: true}
	return CopyPlan{CopyStep: step}
}

// planFront is for a recording that has the source's messages so far. If the source begins later, the copy follows that
// as far as it was noticed a delay ago, and then notices the rest.
func (c Copying) planFront(ours, theirs *catalog.Recording) CopyPlan {
	plan := c.adopt(theirs, c.End, false)
	if theirs.Start <= ours.Start {
		return plan
	}
	delayed, due := c.delay(ours, catalog.DelayedSegments, theirs.Start)
	delayed.Interrupted = false
	to := min(delayed.Position, theirs.Start)
	if to <= ours.Start {
		delayed, to = catalog.Delayed{Kind: catalog.DelayedSegments, Position: theirs.Start, Since: c.Now}, theirs.Start
		due = c.Hurried || c.Ours.Site.Delay == 0
	}
	hold, held := c.Ours.NewestDay(ours).LowestHold()
	mayTrim := ours.Previous == 0 && (!held || hold.Position >= to)
	if due && mayTrim {
		plan.TrimTo = to
	}
	plan.Delayed = delayed
	return plan
}

// adopt gives the copy the source's entry, as far as that is true of a copy that ends at end.
func (c Copying) adopt(theirs *catalog.Recording, end batch.Position, afresh bool) CopyPlan {
	entry := *theirs
	complete := theirs.Stopped && end == theirs.Stop
	next := c.Ours.Recordings.Get(theirs.Next)
	nextIsToCome := theirs.Next > c.Ours.LastRecording
	nextIsHere := next != nil && next.Chain == theirs.Chain && next.Start == theirs.Stop
	rollsHere := complete && (nextIsHere || c.SuccessorBegins)
	awaitsRoll := theirs.Rolled() && !rollsHere
	unrolled := awaitsRoll && nextIsToCome
	if unrolled {
		entry = *c.Theirs.AsNewestDay(theirs)
	} else if awaitsRoll {
		// Later days are here, or on their way. This one stands apart until it reaches them, so that no chain has a hole.
		entry.Chain, entry.Previous, entry.Next = 0, 0, 0
	}
	if !complete || unrolled {
		entry.Relay = &catalog.Relay{Until: catalog.Unbounded}
		if theirs.Stopped {
			entry.Relay.Until = theirs.Stop
			entry.Relay.Stopped = !unrolled || c.Theirs.NewestDay(theirs).Stopped
		}
		entry.Stopped, entry.Stop, entry.StoppedAt = false, 0, 0
	}
	step := catalog.CopyStep{Recording: c.Recording, At: end, Adopt: &catalog.Adopt{Entry: &entry, Afresh: afresh}}
	return CopyPlan{CopyStep: step, Unrolled: unrolled}
}

// LacksFront reports whether a source has attached or migrated messages in front of those that its standby has.
func LacksFront(ours, theirs *catalog.Recording) bool {
	return ours != nil && theirs != nil && theirs.Start < ours.Start && !ours.Delayed.HoldsUp()
}
