package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Import appends batches from another cluster, which keep their positions and times. It returns
// before they are committed. It takes r.mu.
func (r *Replica) Import(group []batch.Batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead == nil || r.lead.sealed || !r.recording.Replicating() {
		return errNotLeading
	}
	first := group[0].Header().First
	if end := r.log.End(); first != end {
		return fault.New(fault.Unavailable, "recording %d ends at position %d, not at %d", r.id, end, first)
	}
	size := totalSize(group)
	if err := r.plane.admit(size); err != nil {
		return err
	}
	r.log.Restamp(group)
	err := r.spread(group, size)
	r.advance()
	return err
}
