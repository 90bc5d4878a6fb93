package store

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/internal/producers"
)

// ProducersUpTo returns the producer state as of the end of any batch, for catalog.Upload. Within a segment it reads
// the batches since the last upload, or else since the segment began.
func (l *Log) ProducersUpTo(end batch.Position) ([]byte, error) {
	l.mu.Lock()
	recording := l.recording
	from := recording.LocalStart()
	if at := SegmentAt(l.segments, end); at >= 0 {
		from = l.segments[at].First
	}
	l.mu.Unlock()

	state, err := l.ProducersAt(from, nil)
	uploaded := recording.Uploaded()
	if recording.Cold.ProducersAt == uploaded && from < uploaded && uploaded <= end {
		state, from, err = recording.Cold.Producers, uploaded, nil
	}
	if err != nil {
		return nil, err
	}
	table, err := producers.Decode(state)
	if err != nil {
		return nil, err
	}
	if err := l.countBatches(&table, max(from, recording.ProducersAt), end); err != nil {
		return nil, err
	}
	table.Drop(recording.ReleasedProducers())
	// The state is for a restored cluster, to which nobody is connected.
	table.Shed(func(batch.ProducerID) bool { return true })
	return table.Append(nil), nil
}

// countBatches enters a range of the log in a table.
func (l *Log) countBatches(table *producers.Table, from, end batch.Position) error {
	reader := l.NewLocalReader(catalog.Cursor{Position: from})
	defer reader.Close()
	for reader.Cursor().Position < end {
		chunk, err := reader.Next(end)
		if err != nil {
			return err
		}
		if len(chunk.Data) == 0 {
			return errMoved
		}
		for data := chunk.Data; len(data) > 0; {
			h := batch.Batch(data).Header()
			table.Add(h, min(h.End(), chunk.End))
			data = data[h.Size:]
		}
	}
	return nil
}
