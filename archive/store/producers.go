package store

import (
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/sidecar"
)

// An index file has the newest run of every producer, and otherwise only the runs of its own segment. So a
// producer's window lies in a chain of files, which recall follows if a resend asks for it.

// inMemoryBytes is how far back in the log a busy table keeps whole windows without the files' help.
const inMemoryBytes = 64 << 20

// shedsProducers is false while a release that expects whole windows may read the files or the catalog.
func (l *Log) shedsProducers() bool {
	c := l.store.Applied()
	return c != nil && c.Format() >= catalog.Format2
}

// encode returns the content of a state's index file.
func (l *Log) encode(state *sidecar.State) []byte {
	saved := *state
	if l.shedsProducers() {
		saved.Producers = state.Producers.Thinned(state.Base)
	}
	return saved.Encode()
}

// shedProducers takes out of memory what the catalog has let go, and what the index files can bring back.
// The caller holds mu.
func (l *Log) shedProducers() {
	if !l.shedsProducers() {
		return
	}
	table := &l.tail.Producers
	table.Drop(l.recording.ReleasedProducers())
	if atStart, err := emptyState(l.recording); err == nil {
		table.ShedAs(&atStart.Producers, l.recording.ProducersAt)
	}
	var bytes int64
	for _, segment := range slices.Backward(l.segments) {
		bytes += segment.Size
		if bytes >= inMemoryBytes {
			*table = table.Thinned(segment.First)
			return
		}
	}
}

// recall completes a producer's window from the index files, as far as they can be read.
func (l *Log) recall(producer batch.ProducerID) {
	for progressed := true; progressed; {
		l.mu.Lock()
		at, wanted := l.tail.Producers.Wanted(producer)
		end := l.recording.LocalStart()
		if segment := SegmentAt(l.segments, at); segment >= 0 {
			end = l.segmentEnd(segment)
		}
		inNewestSegment := at >= l.tail.Base
		layout := l.layout
		l.mu.Unlock()
		if !wanted || inNewestSegment {
			return
		}
		earlier, err := l.stateBefore(end)
		l.mu.Lock()
		progressed = err == nil && layout == l.layout && l.tail.Producers.Recall(producer, &earlier.Producers)
		l.mu.Unlock()
	}
}

// LastWritten returns the position after a producer's newest message, unless the log knows of none.
func (l *Log) LastWritten(producer batch.ProducerID) (end batch.Position, wrote bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.tail.Producers.End(producer)
}

// ProducersAt returns the producer state as of a segment's first position, for catalog.Detach. It keeps
// little of the producers that have written nothing since and are absent. A nil absent keeps them all.
func (l *Log) ProducersAt(first batch.Position, absent func(batch.ProducerID) bool) ([]byte, error) {
	state, err := l.stateBefore(first)
	if err != nil {
		return nil, err
	}
	table := &state.Producers
	l.mu.Lock()
	defer l.mu.Unlock()
	table.Drop(l.recording.ReleasedProducers())
	table.RecallAll(&l.tail.Producers)
	if absent != nil && l.shedsProducers() {
		table.Shed(func(id batch.ProducerID) bool {
			end, _ := l.tail.Producers.End(id)
			return end <= first && absent(id)
		})
	}
	return table.Append(nil), nil
}
