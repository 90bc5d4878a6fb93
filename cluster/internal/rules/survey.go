package rules

import (
	"maps"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// farBehind is how many bytes a new leader would rather not copy while producers wait.
const farBehind = 64 << 20

// Fenced lists the active recordings that have not started in the catalog's epoch. Nothing is
// appended to them until its leader has taken them over.
func Fenced(c *catalog.Catalog) (fenced []*catalog.Recording) {
	for r := range c.Recordings.Active() {
		if IsFenced(c, r) {
			fenced = append(fenced, r)
		}
	}
	return fenced
}

// IsFenced reports whether a recording is active and has not started in the catalog's epoch.
func IsFenced(c *catalog.Catalog, r *catalog.Recording) bool { return !r.Stopped && !c.Running(r) }

// Survey is what each member that has answered a new leader holds of the fenced recordings.
type Survey map[catalog.MemberID]map[catalog.RecordingID]api.Holding

// Add takes in one member's answer.
func (s Survey) Add(member catalog.MemberID, holdings []api.Holding) {
	s[member] = map[catalog.RecordingID]api.Holding{}
	for _, h := range holdings {
		s[member][h.Recording] = h
	}
}

// Answered reports whether a member is in the survey.
func (s Survey) Answered(member catalog.MemberID) bool { return s[member] != nil }

// Tails returns what the members hold of one recording, in the order of their ids.
func (s Survey) Tails(id catalog.RecordingID) (tails []Tail) {
	for _, member := range slices.Sorted(maps.Keys(s)) {
		if h, reported := s[member][id]; reported {
			tails = append(tails, Tail{
				Member: member, End: h.Held, Commit: h.Commit, Suspect: h.Suspect, Unsure: h.Unsure, Damage: h.Damage,
			})
		}
	}
	return tails
}

// WantsMore reports whether further answers could help a recording to start: its end is in doubt,
// or nobody has an intact copy up to there, or somebody would have to copy a great deal.
func (s Survey) WantsMore(r *catalog.Recording) bool {
	target, certain := Target(r, s.Tails(r.ID))
	intactCopy := false
	fewestBytes := int64(math.MaxInt64)
	for _, holdings := range s {
		h := holdings[r.ID]
		fewestBytes = min(fewestBytes, h.Bytes)
		if h.Held >= target && !h.Damaged() {
			intactCopy = true
		}
	}
	longCopy := s.mostBytes(r.ID)-fewestBytes > farBehind
	return !certain || !intactCopy || longCopy
}

func (s Survey) mostBytes(id catalog.RecordingID) (most int64) {
	for _, holdings := range s {
		most = max(most, holdings[id].Bytes)
	}
	return most
}
