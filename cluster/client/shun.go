package client

import (
	"maps"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

// shunFor is how long a member that has failed a reader, or has ceased to lead, is every reader's last choice.
const shunFor = 10 * time.Second

func (d *directory) shun(member catalog.MemberID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shunned[member] = time.Now()
}

// putShunnedLast keeps the order of the others. The member that has failed most recently ends up at the back.
func (d *directory) putShunnedLast(targets []transport.Target) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.shunned, func(_ catalog.MemberID, at time.Time) bool { return time.Since(at) > shunFor })
	slices.SortStableFunc(targets, func(a, b transport.Target) int {
		return d.shunned[a.Member].Compare(d.shunned[b.Member])
	})
}
