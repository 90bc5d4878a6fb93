package mirror

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Batches bring their own Aeron positions along. This file brings what only the source's catalog has: the
// descriptor, the padding after the last message, and the exposure of a native recording.

// followAeron brings the copy's Aeron entry up to the source's.
func (k *copier) followAeron(ctx context.Context, theirs model.Recording, ours *plane.Replica) error {
	if theirs.Aeron == nil || k.mirror.Store.Applied().Format() < catalog.Format2 {
		return nil
	}
	view := ours.View()
	commit := catalog.Mark{Position: view.Commit}
	if view.Recording.HasFrames() {
		var err error
		if commit, err = ours.ByteEnd(); err != nil {
			return err
		}
	}
	entry := rules.AeronForCopy(view.Recording, commit, theirs)
	if entry == nil {
		return nil
	}
	return k.note(ctx, catalog.ReplicationNote{Aeron: entry})
}

// finishAeron is followAeron for a copy that has all the messages that were asked for.
func (k *copier) finishAeron(ctx context.Context, ours *plane.Replica) error {
	if !k.terms.Aeron {
		return nil
	}
	if end := ours.Log().End(); !ours.View().Recording.Stopped {
		if err := ours.AwaitCommit(ctx, end); err != nil {
			return err
		}
	}
	s, err := k.dial(ctx)
	if err != nil {
		return err
	}
	defer s.close()
	theirs, err := s.client.Describe(ctx, k.terms.Recording)
	if hopeless(err) {
		return nil // the copy is whole without it
	}
	if err != nil {
		return fromSource(err)
	}
	return k.followAeron(ctx, theirs, ours)
}

// checkTakesFrames refuses a destination of Aeron frames that the source's could not continue. Whether their last
// messages agree is checked as for any copy.
func checkTakesFrames(ours *catalog.Recording, there catalog.ClusterID, theirs model.Recording) error {
	if !ours.HasFrames() {
		return nil
	}
	fits := rules.HasFrames(theirs) && theirs.Aeron.Geometry() == ours.Aeron.Geometry
	if stop, known := ours.AeronStop(); fits && known && ours.Stop == theirs.Aeron.FloorPosition {
		// They share no message that could be compared, so only the positions can tell.
		fits = stop <= theirs.Aeron.Floor || ours.IsCopyOf(there, theirs.ID)
	}
	if !fits {
		return fault.New(fault.Conflict,
			"recording %d holds the frames of another Aeron stream than the source's; replicate with --new", ours.ID)
	}
	return nil
}

// activeInTheWay returns an active recording beside which a copy could not become active too, or nil.
func activeInTheWay(c *catalog.Catalog, channel string, stream catalog.StreamID, frames bool) *catalog.Recording {
	active := c.Active(channel, stream)
	if active != nil && frames && active.TakesFrames() {
		return nil // each Aeron publisher has a recording of its own
	}
	return active
}
