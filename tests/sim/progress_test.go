package sim

import (
	"fmt"
	"time"
)

// demandProgress keeps the present faults going until every channel has taken a new message. It
// demands nothing unless they leave a sound majority.
func (r *round) demandProgress() {
	if !r.majorityIsSound() {
		return
	}
	r.world.logf("demanding progress")
	since := r.Now()
	r.world.eventually("progress while a minority's faults last", 10*time.Millisecond, func() error {
		r.supervise()
		for _, l := range r.lanes {
			if !l.TookSince(since) {
				return fmt.Errorf("%s has taken no message since %v", l.Channel, since)
			}
		}
		return nil
	})
	r.tally.Progress++
}

// majorityIsSound reports whether there are faults, none of them grey, and only a minority of the
// members is under one or may have lost data.
func (r *round) majorityIsSound() bool {
	impaired := map[*seat]bool{}
	for _, in := range r.active {
		if in.kind.grey {
			return false
		}
		for _, s := range in.targets {
			impaired[s] = true
		}
	}
	for _, s := range r.seats {
		if s.harmed || s.rotten || s.leaving {
			impaired[s] = true
		}
	}
	return len(r.active) > 0 && len(impaired) <= r.size/2
}
