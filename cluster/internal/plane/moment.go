package plane

import "github.com/tapedeck/tapedeck/archive/catalog"

// mostReadings bounds the search for a moment at which all stands still. A reading takes microseconds, so the first
// or second nearly always finds one.
const mostReadings = 1000

// CommitsAtOnce returns the commit position of each recording that is active in c. Those only rise, so if two readings
// of them all agree, they were all so at once, and no producer has had to wait for that.
func (p *Plane) CommitsAtOnce(c *catalog.Catalog) []catalog.End {
	var commits []catalog.End
	var recordings []*catalog.Recording
	var replicas []*Replica
	for r := range c.Recordings.Active() {
		if replica := p.Opened(r.ID); replica != nil {
			commits = append(commits, catalog.End{Recording: r.ID, At: r.Settled()})
			recordings = append(recordings, r)
			replicas = append(replicas, replica)
		}
	}
	for readings, moved := 0, true; moved && readings < mostReadings; readings++ {
		moved = readings == 0
		for i, replica := range replicas {
			view := replica.View()
			inSameSpan := view.Recording != nil && view.Recording.LastSpan().ID == recordings[i].LastSpan().ID
			if inSameSpan && view.Commit > commits[i].At {
				commits[i].At, moved = view.Commit, true
			}
		}
	}
	return commits
}

// Target is the catalog that the files match, or are being brought to.
func (p *Plane) Target() *catalog.Catalog { return p.target.Load() }

// Moment is CommitsAtOnce with a catalog that was current at that moment.
func (p *Plane) Moment() (c *catalog.Catalog, commits []catalog.End) {
	const mostTries = 8
	for range mostTries {
		c = p.Reconciled()
		commits = p.CommitsAtOnce(c)
		if p.Target() == c {
			break
		}
	}
	return c, commits
}
