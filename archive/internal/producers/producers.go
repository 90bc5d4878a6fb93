// Package producers remembers what each producer has stored in a recording, so that a resent batch
// is acknowledged where it already lies. The table is built from the batch headers.
package producers

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
)

const (
	// window is how many of a producer's latest batches can be found again. Clients keep fewer in flight.
	window = 64
	// maxAnonymous bounds the table. Past it, the half that has been quiet longest is forgotten.
	maxAnonymous = 2048
)

// run is messages whose sequence numbers and positions both follow each other.
type run struct {
	sequence batch.Sequence
	position batch.Position
	count    uint64
}

func (r run) next() batch.Sequence { return r.sequence + batch.Sequence(r.count) }
func (r run) end() batch.Position  { return r.position + batch.Position(r.count) }

// Table is the state of one recording's producers. The zero value is empty.
type Table struct {
	runs      map[batch.ProducerID][]run // oldest first, never empty
	anonymous int
	// Forgotten is the end of the newest batch whose producer was dropped from the table.
	Forgotten batch.Position
	// NewestNamed is the highest id of a named producer in the table.
	NewestNamed batch.ProducerID
}

// Add enters a batch that ends at end.
func (t *Table) Add(h batch.Header, end batch.Position) {
	if h.Producer == 0 {
		return
	}
	added := run{h.Sequence, h.First, uint64(end - h.First)}
	runs := t.runs[h.Producer]
	if n := len(runs); n > 0 && runs[n-1].next() == added.sequence && runs[n-1].end() == added.position {
		runs[n-1].count += added.count
		return
	}
	if len(runs) == window {
		runs = slices.Delete(runs, 0, 1)
	}
	t.put(h.Producer, append(runs, added))
	if t.anonymous > maxAnonymous {
		t.forgetQuietHalf()
	}
}

func (t *Table) put(id batch.ProducerID, runs []run) {
	if t.runs == nil {
		t.runs = map[batch.ProducerID][]run{}
	}
	if _, known := t.runs[id]; !known && !id.Named() {
		t.anonymous++
	} else if id.Named() {
		t.NewestNamed = max(t.NewestNamed, id)
	}
	t.runs[id] = runs
}

func (t *Table) newest(id batch.ProducerID) run { return t.runs[id][len(t.runs[id])-1] }

func (t *Table) quietestFirst() []batch.ProducerID {
	return slices.SortedFunc(maps.Keys(t.runs), func(a, b batch.ProducerID) int {
		return cmp.Compare(t.newest(a).end(), t.newest(b).end())
	})
}

func (t *Table) forgetQuietHalf() {
	ids := slices.DeleteFunc(t.quietestFirst(), batch.ProducerID.Named)
	for _, id := range ids[:len(ids)/2] {
		t.forget(id)
	}
}

// forget drops an anonymous producer.
func (t *Table) forget(id batch.ProducerID) {
	t.Forgotten = max(t.Forgotten, t.newest(id).end())
	delete(t.runs, id)
	t.anonymous--
}

// Next returns the sequence number after a producer's newest message, if the table knows it.
func (t *Table) Next(id batch.ProducerID) (next batch.Sequence, known bool) {
	if _, known := t.runs[id]; !known {
		return 0, false
	}
	return t.newest(id).next(), true
}

// Find returns where a resent batch lies, if it is wholly within the window.
func (t *Table) Find(h batch.Header) (batch.Position, bool) {
	for _, r := range t.runs[h.Producer] {
		if r.sequence <= h.Sequence && h.Sequence+batch.Sequence(h.Count) <= r.next() {
			return r.position + batch.Position(h.Sequence-r.sequence), true
		}
	}
	return 0, false
}

// Clip forgets messages from a position on. A producer whose whole window lies beyond it goes back
// to the window's first number.
func (t *Table) Clip(end batch.Position) {
	for id, runs := range t.runs {
		for len(runs) > 1 && runs[len(runs)-1].position >= end {
			runs = runs[:len(runs)-1]
		}
		last := &runs[len(runs)-1]
		last.count = min(last.count, uint64(max(end, last.position)-last.position))
		t.runs[id] = runs
	}
}

// Append encodes the table as uvarints: Forgotten, then for each producer in order of id, its id,
// its number of runs, and each run's sequence number, position and count.
func (t *Table) Append(data []byte) []byte {
	data = binary.AppendUvarint(data, uint64(t.Forgotten))
	for _, id := range slices.Sorted(maps.Keys(t.runs)) {
		data = binary.AppendUvarint(binary.AppendUvarint(data, uint64(id)), uint64(len(t.runs[id])))
		for _, r := range t.runs[id] {
			for _, field := range []uint64{uint64(r.sequence), uint64(r.position), r.count} {
				data = binary.AppendUvarint(data, field)
			}
		}
	}
	return data
}

var errMalformed = errors.New("malformed producer state")

// Decode reads what Append wrote. No bytes make an empty table.
func Decode(data []byte) (Table, error) {
	var t Table
	if len(data) == 0 {
		return t, nil
	}
	intact := true
	field := func() uint64 {
		value, width := binary.Uvarint(data)
		intact = intact && width > 0
		data = data[max(width, 0):]
		return value
	}
	t.Forgotten = batch.Position(field())
	for intact && len(data) > 0 {
		id, count := batch.ProducerID(field()), field()
		if count == 0 || count > window {
			return Table{}, errMalformed
		}
		runs := make([]run, count)
		for i := range runs {
			runs[i] = run{batch.Sequence(field()), batch.Position(field()), field()}
		}
		t.put(id, runs)
	}
	if !intact {
		return Table{}, errMalformed
	}
	return t, nil
}
