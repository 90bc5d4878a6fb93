package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// A membership change must not take away the only good copy of anything. majorityHolds sees to what
// the members report. This file has the two cases that their reports do not show.

// ownCheck is a reading of all of the leader's segments, in search of damage that nobody knows of.
type ownCheck struct{ done atomic.Bool }

func (e *epoch) leavesOnlyTheLeader(change catalog.Change) bool {
	remaining := votersAfter(idsOf(e.quorum), change.Add, change.Remove)
	return len(e.quorum) > 1 && slices.Equal(remaining, []catalog.MemberID{e.id()})
}

func (e *epoch) checkOwnCopy() *ownCheck {
	check := &ownCheck{}
	e.workers.Go(func() {
		e.plane.CheckEverything(e.ctx)
		check.done.Store(e.ctx.Err() == nil)
	})
	return check
}

// detachedFiles is the first positions of one member's detached segments. No newcomer copies those.
type detachedFiles map[catalog.RecordingID][]batch.Position

func (m *member) ownDetached(ctx context.Context, request asOf) (detachedFiles, error) {
	c, err := m.plane.Await(ctx, request.Index)
	if err != nil {
		return nil, err
	}
	_ = m.plane.Sweep() // the plane tries again, and reports a failure
	files := detachedFiles{}
	for _, r := range withDetached(c) {
		log, err := m.logAsOf(ctx, 0, r.ID)
		if err == nil {
			files[r.ID], err = log.Detached()
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func withDetached(c *catalog.Catalog) []*catalog.Recording {
	return slices.DeleteFunc(slices.Clone(c.Recordings), func(r *catalog.Recording) bool { return r.DeletedBelow == r.Start })
}

// detachedHolders is who has which detached segments.
type detachedHolders struct {
	recordings []*catalog.Recording
	files      map[catalog.MemberID]detachedFiles // of the members that answered
}

func (e *epoch) gatherDetached(ctx context.Context) detachedHolders {
	c := e.store.Applied()
	holders := detachedHolders{withDetached(c), map[catalog.MemberID]detachedFiles{}}
	if len(holders.recordings) == 0 {
		return holders
	}
	for a := range poll(ctx, e.member, e.raft.Servers(), peerTimeout, api.DetachedPath, e.ownDetached, asOf{c.Index}) {
		if a.err == nil {
			holders.files[a.from.ID] = a.out
		}
	}
	return holders
}

// onlyWith returns a recording with a detached segment that only the leaving member has, or may have.
// One that is down holds nothing up: it has to be replaceable, and its disk is not touched.
func (h detachedHolders) onlyWith(leaving catalog.MemberID, found reports) (id catalog.RecordingID, sole bool) {
	if !found.up(leaving) {
		return 0, false
	}
	theirs, answered := h.files[leaving]
	for _, r := range h.recordings {
		elsewhere := map[batch.Position]bool{}
		for member, files := range h.files {
			for _, first := range files[r.ID] {
				elsewhere[first] = elsewhere[first] || member != leaving
			}
		}
		if !answered && len(elsewhere) == 0 || slices.ContainsFunc(theirs[r.ID], func(first batch.Position) bool { return !elsewhere[first] }) {
			return r.ID, true
		}
	}
	return 0, false
}

func adviseOnDetached(leaving catalog.MemberID, id catalog.RecordingID) string {
	return fmt.Sprintf("only %s has the detached segments of recording %d; attach them, move them out of its detached folder, "+
		"or delete them with \"clusterctl segments delete-detached\"", leaving.Name(), id)
}
