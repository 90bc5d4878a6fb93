package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// BindProducers refuses messages that are too long for a geometry until release is called, as an exposed
// recording always does. It returns the log's end, after which that holds. It takes r.mu.
func (r *Replica) BindProducers(g catalog.Geometry) (end batch.Position, release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.boundTo = &g
	return r.log.End(), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.boundTo = nil
	}
}

// longestMessage is the limit that Aeron's readers set on the recording's producers. It needs r.mu.
func (r *Replica) longestMessage() int {
	switch a := r.recording.Aeron; {
	case a != nil && (a.Exposed || a.Native):
		return frame.MaxMessage(a.Geometry)
	case r.boundTo != nil:
		return frame.MaxMessage(*r.boundTo)
	}
	return batch.MaxMessageSize
}

// checkLongest refuses batches with a message over that limit. It needs r.mu.
func (r *Replica) checkLongest(group []batch.Batch) error {
	limit := r.longestMessage()
	for _, b := range group {
		if len(b) <= limit {
			continue
		}
		if largest, _ := b.Largest(); largest > limit {
			return fault.New(fault.TooLarge, "recording %d is exposed to Aeron clients, whose terms take no message "+
				"over %d bytes, and this one has %d; split it, or start another recording", r.id, limit, largest)
		}
	}
	return nil
}
