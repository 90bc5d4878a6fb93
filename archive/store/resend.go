package store

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// NextSequence returns the number after the newest message that a producer has in the log.
func (l *Log) NextSequence(producer batch.ProducerID) batch.Sequence {
	l.mu.Lock()
	defer l.mu.Unlock()
	next, _ := l.tail.Producers.Next(producer)
	return next
}

// NewestClaim returns the catalog entry by which every named producer in the log had got its name.
func (l *Log) NewestClaim() catalog.Index {
	l.mu.Lock()
	defer l.mu.Unlock()
	return catalog.Index(l.tail.Producers.NewestNamed)
}

// FindResent reports whether the log already holds a producer's batch, and where. An earlier copy
// could lie no lower than since; catalog.Unbounded says that none was sent. A batch that can
// neither be found nor appended is an error.
func (l *Log) FindResent(h batch.Header, since batch.Position) (first batch.Position, stored bool, err error) {
	first, stored, err = l.findInMemory(h, since)
	if err != nil && h.Sequence < l.NextSequence(h.Producer) {
		l.recall(h.Producer)
		return l.findInMemory(h, since)
	}
	return first, stored, err
}

func (l *Log) findInMemory(h batch.Header, since batch.Position) (first batch.Position, stored bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	table := &l.tail.Producers
	next, known := table.Next(h.Producer)
	switch {
	case h.Producer == 0:
		return 0, false, nil
	case !known && !h.Producer.Named():
		if table.Forgotten > since {
			return 0, false, fault.New(fault.OutcomeUnknown,
				"too many other producers have written since this one sent its messages; "+
					"replay from position %d to see which were stored", since).At(since)
		}
		return 0, false, nil
	case h.Sequence == next:
		return 0, false, nil
	case h.Sequence > next:
		return 0, false, fault.New(fault.Conflict, "the producer sent number %d where %d comes next; send from there",
			h.Sequence, next)
	}
	first, stored = table.Find(h)
	if !stored {
		err = fault.New(fault.Conflict, "the producer's numbers below %d are already stored; send from there", next)
	}
	return first, stored, err
}
