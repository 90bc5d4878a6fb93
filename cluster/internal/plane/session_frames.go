package plane

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
)

// checkKind refuses a batch with a trailer in any recording but one that takes Aeron frames, which only cluster
// format 2 has. Such a recording takes no other, since the publisher has its own use for the byte positions.
func checkKind(recording *catalog.Recording, b batch.Batch) error {
	switch {
	case b.HasTrailer() && !recording.TakesFrames():
		return fault.New(fault.Conflict, "recording %d is not being made from an Aeron stream, and so takes no batch "+
			"with a trailer; publish plain messages", recording.ID)
	case !b.HasTrailer() && recording.TakesFrames():
		return recording.CheckTakesMessages()
	case b.HasTrailer():
		if err := layout.Check(recording.Aeron.Geometry, b); err != nil {
			return fault.New(fault.Invalid, "%v", err)
		}
	}
	return nil
}

// fitFrames refuses batches unless each carries on from the byte position where the one before it ends. The first
// may leave out padding that is committed as the tail. A native producer's batches are replaced by such ones. It
// needs r.mu.
func (r *Replica) fitFrames(group []batch.Batch) error {
	search := byteSearch{replica: r, recording: r.recording, aeron: r.recording.Aeron}
	end := r.log.End()
	messagesEnd, err := search.byteAt(end)
	if err != nil {
		return err
	}
	tail, _ := search.aeron.ByteAt(end)
	tail = max(tail, messagesEnd)
	if search.aeron.Native {
		for i, b := range group {
			group[i], tail = layout.WithTrailer(search.aeron.Geometry, b, tail)
		}
		return nil
	}
	for _, b := range group {
		// checkKind has seen that neither can fail.
		begin, next, _ := layout.Bounds(b)
		firstFrame, _ := layout.FirstFrame(search.aeron.Geometry, b)
		if begin < messagesEnd || begin > tail || firstFrame < tail {
			return fault.New(fault.Conflict, "recording %d ends at the byte position %d, and cannot go on with frames "+
				"from %d; send from its end", r.id, tail, begin).At(end)
		}
		messagesEnd, tail = next, next
	}
	return nil
}

// noteFrames remembers where stamped batches end, so that neither the next one nor a question about the commit
// position needs a read. It needs r.mu.
func (r *Replica) noteFrames(group []batch.Batch) {
	for _, b := range group {
		_, end, _ := layout.Bounds(b)
		r.landmarks.add(r.recording, catalog.Mark{Position: b.Header().End(), Byte: end})
	}
}
