package plane

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Import appends batches from another cluster, which keep their positions and times. It returns
// before they are committed.
func (s *Replica) Import(group []batch.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	size := 0
	for _, b := range group {
		size += len(b)
	}
	switch first := group[0].Header().First; {
	case s.lead == nil || s.lead.sealed || !s.recording.Replicating():
		return errNotLeading
	case first != s.log.End():
		return fault.New(fault.Unavailable, "recording %d ends at position %d, not at %d", s.id, s.log.End(), first)
	}
	if err := s.plane.admit(size); err != nil {
		return err
	}
	defer s.advance()
	s.log.Restamp(group)
	return s.spread(group, size)
}

// spread sends freshly stamped batches to the followers, and writes them.
func (s *Replica) spread(group []batch.Batch, size int) error {
	for _, r := range s.lead.followers {
		r.offer(group, size, group[0].Header().First, group[len(group)-1].Header().End())
	}
	if err := s.append(group); err != nil {
		// Followers may hold these batches, so their positions cannot be given out again in this span.
		s.endLead()
		s.plane.disk.measure()
		s.plane.WriteFailed(fmt.Errorf("write recording %d: %w", s.id, err))
		return errNotLeading
	}
	return nil
}
