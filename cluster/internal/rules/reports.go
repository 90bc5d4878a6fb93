package rules

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// Reports holds the report of every member that is up.
type Reports map[catalog.MemberID]api.Report

// Up reports whether a member has answered.
func (found Reports) Up(id catalog.MemberID) bool {
	_, answered := found[id]
	return answered
}

// NewestIndex is the furthest that any member has got in the catalog.
func (found Reports) NewestIndex() (newest catalog.Index) {
	for _, report := range found {
		newest = max(newest, report.Index)
	}
	return newest
}

func (found Reports) whichAreUp(ids []catalog.MemberID) []catalog.MemberID {
	return slices.DeleteFunc(slices.Clone(ids), func(id catalog.MemberID) bool { return !found.Up(id) })
}

// holdsWhole reports whether a member is up and has an undamaged copy of a stopped recording.
func (found Reports) holdsWhole(id catalog.MemberID, r *catalog.Recording) bool {
	if !found.Up(id) {
		return false
	}
	h, listed := found[id].Holding(r.ID)
	if !listed {
		return found[id].Unlisted == 0 // a report leaves out the stopped recordings that are in good order
	}
	return h.Held >= r.Stop && !h.Damaged()
}

// Live reports whether a member follows the leader and is current in every recording that is not
// fenced. A fenced one has no live stream to follow. It may be behind in time all the same.
func Live(c *catalog.Catalog, report api.PlaneReport) bool {
	for _, h := range report.Holdings {
		r, err := c.Recording(h.Recording)
		if err == nil && !h.Current && !IsFenced(c, r) {
			return false
		}
	}
	return report.Following && report.Unlisted == 0
}

// Suspect reports whether a member may have lost messages that it acknowledged, or knows of damage.
func Suspect(report api.PlaneReport) bool {
	return slices.ContainsFunc(report.Holdings, func(h api.Holding) bool { return h.Suspect || h.Damaged() })
}
