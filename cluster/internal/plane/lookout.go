package plane

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Lookout tells a leader which members keep up with it, without asking them. It is for one goroutine, and
// the zero value is ready to use.
type Lookout struct {
	commits map[catalog.RecordingID]batch.Position // at the last look
	keptUp  map[*link]bool                         // for each link of the last look
}

// Sighting is how a member that has a stream from this leader was found.
type Sighting struct {
	// Trailing means that it has not acknowledged all that was committed at the last look, or is no voter.
	Trailing bool
	// Arriving means that it has not been seen to keep up since its stream began. So it is new or has been
	// away, unlike a member that kept up once and has turned out too slow.
	Arriving bool
}

// Look describes every member that has a stream from this one. It takes each replica's lock.
func (o *Lookout) Look(p *Plane) map[catalog.MemberID]Sighting {
	c := p.Reconciled()
	trailing := map[catalog.MemberID]bool{}
	lacking := map[catalog.MemberID]bool{} // some of what is committed now
	commits := map[catalog.RecordingID]batch.Position{}
	p.eachLocked(func(r *Replica) {
		if r.lead == nil {
			return
		}
		commits[r.id] = r.commit
		due := min(max(o.commits[r.id], r.lead.span.First), r.commit)
		for i, voter := range r.lead.span.Voters {
			if r.lead.matched[i] < due {
				trailing[voter] = true
			}
			if r.lead.matched[i] < r.commit {
				lacking[voter] = true
			}
		}
	})

	allStarted := len(rules.Fenced(c)) == 0
	sightings := map[catalog.MemberID]Sighting{}
	keptUp := map[*link]bool{}
	for _, l := range p.allLinks() {
		trails := trailing[l.member] || !slices.Contains(c.Epoch.Voters, l.member)
		// The last look may have come before all that a new stream's member has missed, so it proves nothing.
		// But lacking nothing does. A slow voter may have no other chance, if a load begins on an idle cluster.
		keptUpBefore, seenBefore := o.keptUp[l]
		level := allStarted && !lacking[l.member]
		keptUp[l] = keptUpBefore || !trails && (seenBefore || level)
		sightings[l.member] = Sighting{Trailing: trails, Arriving: !keptUp[l]}
	}
	o.commits, o.keptUp = commits, keptUp
	return sightings
}
