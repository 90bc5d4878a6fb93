package catalog

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// Row is what a catalog lists besides its head. Each kind is kept, stored and sent in order of its key.
type Row interface {
	*Recording | *Outcome | *Event | *Tombstone | *ObjectRow | *Consumer
	Key() uint64
}

// Key is the recording's id.
func (r *Recording) Key() uint64 { return uint64(r.ID) }

// Key is the outcome's index.
func (o *Outcome) Key() uint64 { return uint64(o.Index) }

// Key is the event's number.
func (e *Event) Key() uint64 { return uint64(e.Number) }

// Key is the tombstone's index.
func (t *Tombstone) Key() uint64 { return uint64(t.Index) }

// Table is a catalog's rows of one kind. Like Recordings, it shares what it has in common with the Table
// that it was derived from.
type Table[R Row] struct{ rows tree.Map[R] }

// Len returns the number of rows.
func (t *Table[R]) Len() int { return t.rows.Len() }

// Get returns the row with that key, or nil.
func (t *Table[R]) Get(key uint64) R {
	row, _ := t.rows.Get(tree.Key{Number: key})
	return row
}

// All yields every row, in order of key.
func (t *Table[R]) All() iter.Seq[R] { return t.from(0) }

// MarshalJSON gives a list in order of key.
func (t *Table[R]) MarshalJSON() ([]byte, error) { return json.Marshal(slices.Collect(t.All())) }

// IsZero reports whether there are no rows.
func (t *Table[R]) IsZero() bool { return t.Len() == 0 }

func (t *Table[R]) from(key uint64) iter.Seq[R] {
	rows := t.rows.From(tree.Key{Number: key})
	return func(yield func(R) bool) {
		for _, row := range rows {
			if !yield(row) {
				return
			}
		}
	}
}

// These are not methods, for the reason that package tree gives.

func putRow[R Row](t *Table[R], row R) { t.rows = tree.Put(t.rows, tree.Key{Number: row.Key()}, row) }

func removeRow[R Row](t *Table[R], row R) { t.rows = tree.Delete(t.rows, tree.Key{Number: row.Key()}) }

// ChangedRows yields the keys of the rows that were added, replaced or removed. It costs as
// Catalog.ChangedSince does.
func ChangedRows[R Row](previous, next *Table[R]) iter.Seq[uint64] {
	return differingNumbers[uint64](previous.rows, next.rows)
}

func differingNumbers[N ~uint64, V comparable](a, b tree.Map[V]) iter.Seq[N] {
	return func(yield func(N) bool) {
		for key := range tree.Difference(a, b) {
			if !yield(N(key.Number)) {
				return
			}
		}
	}
}
