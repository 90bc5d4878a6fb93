package epoch

import (
	"sync"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// WhilePrimary makes one duty of those that change recordings. They begin once the cluster takes writes. When it
// ceases to, the epoch ends, which sends every producer away and settles where each recording ends.
func WhilePrimary(duties ...func(*Epoch)) func(*Epoch) {
	return func(e *Epoch) {
		var running sync.WaitGroup
		defer running.Wait()
		for begun := false; !e.Ended(); {
			changed := e.plane.Changed.Next()
			site := e.plane.Reconciled().Site
			// The epoch may have served producers before this duty first looked.
			ceasedInEpoch := site.Since > e.Number && (site.Role == catalog.SiteFenced || site.Rejoining)
			if !site.TakesWrites() && (begun || ceasedInEpoch) {
				e.End("the cluster takes no more writes")
			}
			if site.TakesWrites() && !begun {
				begun = true
				for _, duty := range duties {
					running.Go(func() { duty(e) })
				}
			}
			select {
			case <-changed:
			case <-e.ctx.Done():
			}
		}
	}
}
