package rules

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// DetachedFiles is the detached segments of each member that has said which it has. No newcomer copies
// those, so a membership change must see to it that their only holder does not leave.
type DetachedFiles map[catalog.MemberID]api.Detached

// WithDetached lists the recordings that have detached segments which nobody has given up.
func WithDetached(c *catalog.Catalog) []*catalog.Recording {
	return slices.Collect(c.Recordings.With(catalog.HasDetached))
}

// adviseOnDetached is empty unless the leaving member has a detached segment that no other has, or
// may have one.
func (m Members) adviseOnDetached(leaving catalog.MemberID) string {
	if leaving == "" || m.wipedInPlace(leaving) {
		return ""
	}
	const command = "clusterctl segments delete-detached"
	for _, r := range WithDetached(m.Catalog) {
		elsewhere := m.Detached.heldByOthers(leaving, r.ID)
		nowhereElse := func(first batch.Position) bool { return !elsewhere[first] }
		theirs, answered := m.Detached[leaving]
		switch {
		case answered && slices.ContainsFunc(theirs[r.ID], nowhereElse):
			return fmt.Sprintf("only %s has the detached segments of recording %d; attach them, "+
				"move them out of its detached folder, or delete them with %q", leaving.Name(), r.ID, command)
		case !answered && slices.ContainsFunc(oldestDetached(r), nowhereElse):
			return fmt.Sprintf("%s does not answer, and may be the only member with the detached segments of "+
				"recording %d; bring it back, or, if you have copied them or can do without, run \"%s %d\"",
				leaving.Name(), r.ID, command, r.ID)
		}
	}
	return ""
}

// wipedInPlace reports whether a member is being replaced by itself, at its own address. Its files are
// then gone already or are the newcomer's, so keeping its seat would save nothing.
func (m Members) wipedInPlace(leaving catalog.MemberID) bool {
	change := m.Catalog.Change
	if change == nil || change.Remove != leaving {
		return false
	}
	seat, _ := m.Seats.Find(leaving)
	return change.Add.Name() == leaving.Name() && change.Address == seat.Address
}

// adviseOnKeptSeat is empty unless a change's leaving member has lost its vote, and keeps its seat only
// for its detached segments. No other change can begin until an operator has followed the advice.
func (m Members) adviseOnKeptSeat(change *catalog.Change) string {
	seat, seated := m.Seats.Find(change.Remove)
	if !seated || seat.Voter {
		return ""
	}
	return m.adviseOnDetached(change.Remove)
}

func (files DetachedFiles) heldByOthers(leaving catalog.MemberID, id catalog.RecordingID) map[batch.Position]bool {
	held := map[batch.Position]bool{}
	for member, theirs := range files {
		if member == leaving {
			continue
		}
		for _, first := range theirs[id] {
			held[first] = true
		}
	}
	return held
}

// oldestDetached returns the first segment of each detached stretch, which is all that the catalog
// tells of their files. A member that has it was there for that detach, and so for the later ones.
func oldestDetached(r *catalog.Recording) (firsts []batch.Position) {
	for _, stretch := range r.Detached() {
		if stretch.First < stretch.End {
			firsts = append(firsts, stretch.First)
		}
	}
	return firsts
}
