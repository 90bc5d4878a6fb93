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
	if isEmpty && !sameBeginning {
		return c.adopt(theirs, theirs.Start, true), true
	}
	if theirs.Start > c.End {
		delayed, due := c.delay(ours, catalog.DelayedOvertake, theirs.Start)
		if !due {
			return c.hold(delayed), true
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
		delayed = catalog.Delayed{Kind: kind, Position: at, Since: c.Now}
	}
	return delayed, c.Hurried || c.Ours.Site.Due(delayed) <= c.Now
}

func (c Copying) step() catalog.CopyStep { return catalog.CopyStep{Recording: c.Recording, At: c.End} }

func (c Copying) hold(delayed catalog.Delayed) CopyPlan {
	step := c.step()
	step.Hold, step.Delayed = true, delayed
	return CopyPlan{CopyStep: step}
}

func (c Copying) planDrop(ours *catalog.Recording) CopyPlan {
	rejoining := c.Ours.Site.Rejoining
	delayed, due := c.delay(ours, catalog.DelayedPurge, c.End)
	if !due && !rejoining {
		return c.hold(delayed)
	}
	step := c.step()
	// A site that rejoins may have added to a recording that the other has purged since.
	step.Drop = &catalog.Drop{Keep: rejoining || !c.Theirs.Deleted(c.Recording)}
	return CopyPlan{CopyStep: step}
}

func (c Copying) planCut(ours, theirs *catalog.Recording, shared batch.Position) CopyPlan {
	rejoining := c.Ours.Site.Rejoining
	delayed, due := c.delay(ours, catalog.DelayedCut, shared)
	if !due && !rejoining {
		return c.hold(delayed)
	}
	cut := catalog.Cut{Position: shared, Time: c.Now, Lost: true}
	for _, theirCut := range theirs.Cuts {
		if theirCut.Position == shared {
			cut.Time, cut.Lost = theirCut.Time, theirCut.Lost
		}
	}
	// Truncated below our own start, all that is here goes.
	if theirCut, found := theirs.CutSince(ours.CursorAt(c.End).Span); found && theirCut.Position < shared {
		cut.Lost = theirCut.Lost
	}
	cut.Kept = cut.Lost || rejoining
	if ours.IsCold(shared) {
		cut.Position = ours.Start // the cold part cannot be cut, so all of it is copied again
	}
	step := c.step()
	step.Cut = &cut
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
	unrolled := false
	switch {
	case !theirs.Rolled(), complete && (nextIsHere || c.SuccessorBegins):
	case nextIsToCome:
		entry, unrolled = *c.Theirs.AsNewestDay(theirs), true
	default:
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
