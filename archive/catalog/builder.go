package catalog

import (
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// Builder puts a catalog together from rows that were stored or sent, each kind in order of key. It holds
// no more than the catalog will. Its errors say what is malformed. The zero value is ready for use.
type Builder struct {
	// Like, if set, is a catalog that may have many of the same recordings, whose memory the new one then shares.
	Like *Catalog

	recordings    tree.Builder[shelved]
	lastRecording RecordingID
	terms         []tree.Key
	counts        traitCounts
	heads         headsBuilder
	outcomes      []*Outcome
	events        []*Event
	tombstones    []*Tombstone
	objects       []*ObjectRow
	consumers     []*Consumer
}

// AddRecording adds the next recording.
func (b *Builder) AddRecording(r *Recording) error {
	if r == nil || r.ID <= b.lastRecording || len(r.Spans) == 0 {
		return fmt.Errorf("what follows recording %d is malformed", b.lastRecording)
	}
	row := shelve(r)
	if b.Like != nil {
		if known, _ := b.Like.Recordings.rows.Get(rowKey(r.ID)); known == row {
			row = known
		}
	}
	b.recordings.Add(rowKey(r.ID), row)
	b.lastRecording = r.ID
	b.terms = append(b.terms, keysOf(r.Key(), r.terms())...)
	b.counts.add(r, 1)
	b.heads.add(r)
	return nil
}

// AddOutcome adds the next outcome.
func (b *Builder) AddOutcome(o *Outcome) error { return addRow(&b.outcomes, o, "outcome") }

// AddEvent adds the next event.
func (b *Builder) AddEvent(e *Event) error { return addRow(&b.events, e, "event") }

// AddTombstone adds the next tombstone.
func (b *Builder) AddTombstone(t *Tombstone) error { return addRow(&b.tombstones, t, "tombstone") }

// AddObject adds the next object.
func (b *Builder) AddObject(o *ObjectRow) error { return addRow(&b.objects, o, "object") }

// AddConsumer adds the next consumer.
func (b *Builder) AddConsumer(k *Consumer) error { return addRow(&b.consumers, k, "consumer") }

func addRow[R Row](rows *[]R, row R, kind string) error {
	count := len(*rows)
	if row == nil || count > 0 && row.Key() <= (*rows)[count-1].Key() {
		return fmt.Errorf("%s number %d is malformed", kind, count+1)
	}
	*rows = append(*rows, row)
	return nil
}

// Catalog returns the catalog with that head. The Builder cannot be used again.
func (b *Builder) Catalog(head Head) (*Catalog, error) {
	if b.lastRecording > head.LastRecording {
		return nil, fmt.Errorf("recording %d comes after the last one", b.lastRecording)
	}
	return &Catalog{
		Head:       head,
		Recordings: Recordings{rows: b.recordings.Map(), index: indexOf(b.terms), counts: b.counts, heads: b.heads.heads()},
		Outcomes:   outcomesOf(b.outcomes),
		Events:     tableOf(b.events),
		Tombstones: TombstonesOf(b.tombstones...),
		Objects:    ObjectsOf(b.objects...),
		Consumers:  consumersOf(b.consumers),
	}, nil
}

func tableOf[R Row](rows []R) Table[R] {
	var builder tree.Builder[R]
	for _, row := range rows {
		builder.Add(tree.Key{Number: row.Key()}, row)
	}
	return Table[R]{builder.Map()}
}

func outcomesOf(outcomes []*Outcome) Outcomes {
	keys := make([]tree.Key, len(outcomes))
	for i, outcome := range outcomes {
		keys[i] = requestTerm(outcome.Request).key(outcome.Key())
	}
	return Outcomes{Table: tableOf(outcomes), byRequest: indexOf(keys)}
}

// TombstonesOf collects tombstones that are in order of index.
func TombstonesOf(stones ...*Tombstone) Tombstones {
	place := func(stone *Tombstone) tree.Key { return placeOf(stone.Channel, stone.First) }
	byPlace := slices.Clone(stones)
	slices.SortFunc(byPlace, func(a, b *Tombstone) int { return place(a).Compare(place(b)) })
	var places tree.Builder[*Tombstone]
	for _, stone := range byPlace {
		places.Add(place(stone), stone)
	}
	table := tableOf(stones)
	return Tombstones{Table: table, places: places.Map(), maybeUnused: table}
}
