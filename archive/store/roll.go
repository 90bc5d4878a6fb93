package store

import (
	"iter"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Ending is what the successor of a log that rolls must know of it.
type Ending struct {
	// Producers is the producer state as of the log's end.
	Producers []byte
	// Newest is the time of the last message, or zero if the log has none.
	Newest batch.Time
	Bytes  int64
}

// RecallProducers brings those producers' whole windows into memory. It may read index files, so a roll does it
// before appends cease too.
func (l *Log) RecallProducers(ids iter.Seq[batch.ProducerID]) {
	for id := range ids {
		l.recall(id)
	}
}

// Ending describes a log that takes no more appends.
func (l *Log) Ending() Ending {
	bytes := l.HistoryBytes()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.tail.Producers.Drop(l.recording.ReleasedProducers())
	return Ending{
		Producers: l.tail.Producers.Append(nil),
		Newest:    max(l.tail.Last().Time, l.recording.ColdNewest),
		Bytes:     bytes,
	}
}
