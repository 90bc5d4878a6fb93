package mirror

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/segments"
)

// This file keeps a standby's catalog in step with its picture of the source's. rules.PlanCopy decides each step.

// delayTerms is what decides when a delayed change is due.
type delayTerms struct {
	delay   time.Duration
	waived  batch.Time
	hurried bool
}

// steps is one mutation in the making.
type steps struct {
	ours *catalog.Catalog
	list []catalog.CopyStep
	size int
}

func (s *steps) add(step catalog.CopyStep) {
	s.list = append(s.list, step)
	s.size += step.Size()
}

func (s *steps) isFull() bool { return s.size >= catalog.UpdateBytes }

// settleAtFirst is settle for all that the standby has, before any message comes.
func (k *standby) settleAtFirst(ctx context.Context) error {
	site := k.ours().Site
	k.delays, k.dueAt, k.awaited = delayTerms{delay: site.Delay, waived: site.Waived}, catalog.Never, 0
	if err := k.settleKnown(ctx); err != nil || !site.Rejoining {
		return err
	}
	rejoined := k.copyOf(k.ours(), nil)
	rejoined.Rejoined = true
	return k.commit(ctx, rejoined)
}

// noticeDue has the delayed changes looked at again if one is due, or if the terms have changed.
func (k *standby) noticeDue(hurried bool) {
	ours := k.ours()
	terms := delayTerms{delay: ours.Site.Delay, waived: ours.Site.Waived, hurried: hurried}
	if terms == k.delays && k.mirror.Clock.ForAges() < k.dueAt {
		return
	}
	k.delays, k.dueAt, k.awaited = terms, catalog.Never, 0
	for r := range ours.Recordings.With(catalog.IsDelayed) {
		k.unsettled[r.ID] = true
	}
}

// settle brings the entries of the standby's recordings up to date, and begins the new ones up to an id, as far as it
// can without further messages.
func (k *standby) settle(ctx context.Context, upTo catalog.RecordingID) error {
	for began := true; began; {
		if err := k.settleKnown(ctx); err != nil {
			return err
		}
		if k.misplaced {
			return errAskAgain
		}
		var err error
		if began, err = k.beginNew(ctx, upTo); err != nil {
			return err
		}
	}
	return nil
}

// settleKnown deals with the unsettled recordings whose ids the standby has got to. One step may call for another.
func (k *standby) settleKnown(ctx context.Context) error {
	for len(k.unsettled) > 0 {
		next := steps{ours: k.ours()}
		ids := slices.Sorted(maps.Keys(k.unsettled))
		clear(k.unsettled)
		for _, id := range ids {
			if id > next.ours.LastRecording {
				break // beginNew takes those in order
			}
			step, needed, err := k.plan(ctx, next.ours, id, false)
			if err != nil {
				return err
			}
			if needed {
				next.add(step)
			}
			if next.isFull() {
				if err := k.takeSteps(ctx, next); err != nil {
					return err
				}
				next = steps{ours: k.ours()}
			}
		}
		if err := k.takeSteps(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

// beginNew makes one mutation that begins recordings, in order of id. So an id that the standby has passed and does not
// have is one that the source has purged. It reports whether there was any to begin.
func (k *standby) beginNew(ctx context.Context, upTo catalog.RecordingID) (began bool, err error) {
	next := steps{ours: k.ours()}
	for r := range k.theirs.Load().Recordings.After(next.ours.LastRecording) {
		if r.ID > upTo || r.Previous > next.ours.LastRecording || next.isFull() {
			break
		}
		// The day before rolls in the same mutation, so that the channel is never without its newest day.
		if before := next.ours.Recordings.Get(r.Previous); before != nil && !before.Delayed.HoldsUp() {
			roll, _, err := k.plan(ctx, next.ours, before.ID, true)
			if err != nil {
				return false, err
			}
			if roll.Adopt != nil && !roll.Adopt.Entry.Stopped {
				break // its last messages are still to come
			}
			next.add(roll)
		}
		step, _, err := k.plan(ctx, next.ours, r.ID, false)
		if err != nil {
			return false, err
		}
		next.add(step)
	}
	return len(next.list) > 0, k.takeSteps(ctx, next)
}

// plan returns the next step for a recording, complete with what only the leader's files can say.
func (k *standby) plan(
	ctx context.Context, ours *catalog.Catalog, id catalog.RecordingID, successorBegins bool,
) (step catalog.CopyStep, needed bool, err error) {
	theirs := k.theirs.Load()
	facts := rules.Copying{
		Ours: ours, Theirs: theirs, Recording: id, Now: k.mirror.Clock.ForAges(),
		Hurried: k.delays.hurried, SuccessorBegins: successorBegins,
	}
	r := ours.Recordings.Get(id)
	if r != nil {
		facts.End = k.endOf(r)
	}
	plan, planned := rules.PlanCopy(facts)
	if !planned {
		return step, false, nil
	}
	if plan.TrimTo != 0 {
		trim, err := segments.PurgeAsSourceDid(ctx, k.epoch, id, plan.TrimTo)
		if err != nil || trim != nil {
			return catalog.CopyStep{Recording: id, At: facts.End, Trim: trim}, true, err
		}
		// That is inside a segment here. It goes with whatever the source purges next.
		plan.Delayed = catalog.Delayed{}
	}
	if plan.Delayed.InColdStore {
		k.awaited = id
	}
	if plan.Delayed != (catalog.Delayed{}) {
		// One that is overdue waits for something else, and is looked at again soon.
		k.dueAt = min(k.dueAt, max(ours.Site.Due(plan.Delayed), facts.Now+batch.Time(time.Second)))
	}
	if plan.Adopt != nil && !plan.Adopt.Afresh && rules.LacksFront(r, plan.Adopt.Entry) {
		k.fronts.add(id)
	}
	if plan.Unrolled && plan.At == plan.Adopt.Entry.Start {
		plan.Adopt.Entry.Producers, err = k.producersBefore(ctx, ours, theirs.Recordings.Get(id))
	}
	return plan.CopyStep, err == nil && plan.Changes(r), err
}

// producersBefore returns the state of every producer at the start of a day that has rolled. The source has kept only
// those that wrote in it, but after a promotion any of them may go on there.
func (k *standby) producersBefore(ctx context.Context, ours *catalog.Catalog, day *catalog.Recording) ([]byte, error) {
	if own := ours.Recordings.Get(day.ID); own != nil && own.Start == day.Start && own.Tag == day.Tag {
		return own.Producers, nil
	}
	before := ours.Recordings.Get(day.Previous)
	if before == nil || before.Stopped || k.endOf(before) != day.Start {
		_, state, err := k.theirs.Load().Unrolled(day, day.Producers)
		return state, err
	}
	replica, _, err := k.epoch.Whole(ctx, before.ID)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	return replica.Log().Ending().Producers, nil
}

// takeSteps commits them, once a majority has what each one says that it has.
func (k *standby) takeSteps(ctx context.Context, next steps) error {
	if len(next.list) == 0 {
		return nil
	}
	var toSync []catalog.End
	for _, step := range next.list {
		r := next.ours.Recordings.Get(step.Recording)
		if r == nil {
			continue
		}
		end := k.endOf(r)
		if replica := k.mirror.Plane.Opened(r.ID); replica != nil && !r.Stopped {
			if err := awaitCommit(ctx, replica, end); err != nil {
				return err
			}
			k.window.forget(replica)
		}
		if stopsOrResumes(r, step) {
			toSync = append(toSync, catalog.End{Recording: r.ID, At: end})
		}
	}
	if err := k.epoch.SyncAllOnMajority(ctx, toSync); err != nil {
		return err
	}
	if err := k.commit(ctx, k.copyOf(next.ours, next.list)); err != nil {
		return err
	}
	for _, step := range next.list {
		k.noteTaken(next.ours, step)
	}
	return nil
}

// stopsOrResumes reports whether a step needs its recording synced on a majority, as a stop or an extension does.
func stopsOrResumes(r *catalog.Recording, step catalog.CopyStep) bool {
	if step.Adopt != nil {
		return !step.Adopt.Afresh && step.Adopt.Entry.Stopped != r.Stopped
	}
	return !r.Stopped && step.Trim == nil
}

// noteTaken finds what a step that is committed leaves to be done. was is the catalog before it.
func (k *standby) noteTaken(was *catalog.Catalog, step catalog.CopyStep) {
	r := was.Recordings.Get(step.Recording)
	if step.Cut != nil || step.Trim != nil {
		k.unsettled[step.Recording] = true
	}
	if step.Drop != nil && r.Rolled() {
		k.unsettled[r.Next] = true // whose front may have been waiting for this
	}
	if step.Cut != nil || step.Adopt != nil && step.Adopt.Afresh && step.Recording <= was.LastRecording {
		k.misplaced = true
	}
	if step.Cut != nil && step.Cut.Kept || step.Drop != nil && step.Drop.Keep {
		k.mirror.Log.Warn().Uint64("recording", uint64(step.Recording)).Uint64("end", uint64(step.At)).
			Msg("the source lacks some of this recording's messages, which are now set aside")
	}
	if step.Adopt == nil {
		return
	}
	// The day before may stand apart until this one is in its chain.
	theirs, ours := k.theirs.Load().Recordings.Get(step.Recording), k.ours()
	if before := ours.Recordings.Get(theirs.Previous); before != nil && before.Next != theirs.ID {
		k.unsettled[before.ID] = true
	}
}

// settleOthers follows the consumers, events and the like. It comes when all messages have, which those speak of.
func (k *standby) settleOthers(ctx context.Context, begun catalog.RecordingID) error {
	theirs := k.theirs.Load()
	if theirs == k.othersAsOf && begun <= k.ours().LastRecording {
		return nil
	}
	for update := range theirs.OtherTablesFor(k.ours(), k.othersAsOf) {
		change := catalog.Copy{Update: update}
		change.Update.Head.LastRecording = begun
		if err := k.commit(ctx, change); err != nil {
			return err
		}
	}
	k.othersAsOf = theirs
	head := theirs.SharedHead()
	head.LastRecording = begun
	if k.ours().Follows(head) {
		return nil
	}
	return k.commit(ctx, catalog.Copy{Update: catalog.Update{Head: head}})
}

// copyOf returns a change that has steps, and leaves the other tables as they are.
func (k *standby) copyOf(ours *catalog.Catalog, list []catalog.CopyStep) catalog.Copy {
	head := k.theirs.Load().SharedHead()
	head.LastRecording, head.LastEvent = ours.LastRecording, ours.LastEvent
	return catalog.Copy{Update: catalog.Update{Head: head}, Steps: list}
}

// commit waits for the outcome even if the job is stopped, since the next writer must find it settled.
func (k *standby) commit(ctx context.Context, change catalog.Copy) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	change.Since = k.since
	return k.epoch.Commit(k.epoch.Context(), catalog.Mutation{Site: &catalog.SiteChange{Copy: &change}})
}
