package plane

import (
	"context"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Import appends batches from another cluster, which keep their positions and times, and on a standby all their
// bytes. It returns before they are committed, and keeps to a pace like any producer. If it fails, the first of them
// may have been appended.
func (r *Replica) Import(ctx context.Context, allowance *Allowance, group []batch.Batch) error {
	for len(group) > 0 {
		count := r.plane.awaitTurn(ctx, nil, allowance, group)
		if err := r.importNow(group[:count]); err != nil {
			return err
		}
		group = group[count:]
	}
	return nil
}

// importNow appends all of the batches or none. It takes r.mu.
func (r *Replica) importNow(group []batch.Batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lead == nil || r.lead.sealed || !r.recording.Replicating() && r.recording.Relay == nil {
		return errNotLeading
	}
	first := group[0].Header().First
	if end := r.log.End(); first != end {
		return fault.New(fault.Unavailable, "recording %d ends at position %d, not at %d", r.id, end, first)
	}
	if err := r.fitImported(group); err != nil {
		return err
	}
	size := totalSize(group)
	if err := r.plane.admit(size); err != nil {
		return err
	}
	err := r.spread(group, arrival{at: time.Now(), bytes: size})
	r.advance()
	return err
}

// fitImported makes the batches ready to be appended, or refuses them. It needs r.mu.
func (r *Replica) fitImported(group []batch.Batch) error {
	if r.recording.Relay != nil {
		return r.log.FitCopies(group)
	}
	if err := r.checkLongest(group); err != nil {
		return err
	}
	r.log.Restamp(group)
	return nil
}
