package catalog

import (
	"encoding/json"
	"iter"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// Recordings is a catalog's recordings. It never changes, and shares with the Recordings that it was derived
// from all that they have in common. Its sequences are in order of id unless they say otherwise, and cost
// what they yield.
//
// An active recording keeps its pointer until it changes. A stopped one may have a new pointer at each
// lookup, so ask Catalog.ChangedSince what has changed.
type Recordings struct {
	rows   tree.Map[shelved]
	index  index
	counts traitCounts
	heads  streamHeads
}

func rowKey(id RecordingID) tree.Key { return tree.Key{Number: uint64(id)} }

// Len returns the number of recordings.
func (s *Recordings) Len() int { return s.rows.Len() }

// Count returns the number of recordings with a trait.
func (s *Recordings) Count(trait Trait) int { return s.counts[trait] }

// Contains reports whether there is a recording with that id.
func (s *Recordings) Contains(id RecordingID) bool {
	_, found := s.rows.Get(rowKey(id))
	return found
}

// Get returns the recording with that id, or nil.
func (s *Recordings) Get(id RecordingID) *Recording {
	row, _ := s.rows.Get(rowKey(id))
	return row.recording()
}

// All yields every recording.
func (s *Recordings) All() iter.Seq[*Recording] { return s.walk(oldestFirst) }

// Scope is a part of a catalog's recordings, and their order. The zero value is all, in order of id.
type Scope struct {
	Channel     string // if it is not empty
	CopiesOnly  bool
	NewestDays  bool // leave out the days that have rolled
	After       RecordingID
	NewestFirst bool
}

// Within yields the recordings of a scope.
func (s *Recordings) Within(scope Scope) iter.Seq[*Recording] {
	o := above(scope.After)
	if scope.NewestFirst {
		o = newestFirst
	}
	candidates := s.walk(o)
	switch {
	case scope.Channel != "" && scope.NewestDays:
		candidates = s.find(term{kind: byNewestDay, name: scope.Channel}, o)
	case scope.Channel != "":
		candidates = s.find(term{kind: byChannel, name: scope.Channel}, o)
	case scope.CopiesOnly:
		candidates = s.find(term{kind: byTrait, number: uint64(IsCopy)}, o)
	}
	return func(yield func(*Recording) bool) {
		for r := range candidates {
			wanted := (!scope.CopiesOnly || r.Has(IsCopy)) && (!scope.NewestDays || !r.Rolled())
			if r.ID <= scope.After || wanted && !yield(r) {
				return
			}
		}
	}
}

// After yields the recordings with an id above the given one.
func (s *Recordings) After(id RecordingID) iter.Seq[*Recording] { return s.walk(above(id)) }

// Backward yields every recording, the highest id first.
func (s *Recordings) Backward() iter.Seq[*Recording] { return s.walk(newestFirst) }

// Active yields the recordings that are not stopped.
func (s *Recordings) Active() iter.Seq[*Recording] { return s.With(IsActive) }

// With yields the recordings that have a trait.
func (s *Recordings) With(trait Trait) iter.Seq[*Recording] {
	return s.find(term{kind: byTrait, number: uint64(trait)}, oldestFirst)
}

// OfChannel yields the recordings of a channel, on whichever stream.
func (s *Recordings) OfChannel(channel string) iter.Seq[*Recording] {
	return s.find(term{kind: byChannel, name: channel}, oldestFirst)
}

// NewestDaysOf yields the last day of each of a channel's chains, on whichever stream.
func (s *Recordings) NewestDaysOf(channel string) iter.Seq[*Recording] {
	return s.find(term{kind: byNewestDay, name: channel}, oldestFirst)
}

// NewestCopyOf returns the recording with the highest id that is a copy of that one, or nil.
func (s *Recordings) NewestCopyOf(cluster ClusterID, id RecordingID) *Recording {
	return first(s.find(term{kind: bySource, name: string(cluster), number: uint64(id)}, newestFirst))
}

// MovedFrom yields the recordings that have a Move out of that one.
func (s *Recordings) MovedFrom(id RecordingID) iter.Seq[*Recording] {
	return s.find(term{kind: byMoveFrom, number: uint64(id)}, oldestFirst)
}

func above(id RecordingID) order {
	return order{from: max(uint64(id)+1, uint64(id))} // no recording has the highest id, where the sum wraps
}

func (s *Recordings) walk(o order) iter.Seq[*Recording] {
	rows := walk(s.rows, tree.Key{Number: o.from}, o.falling)
	return func(yield func(*Recording) bool) {
		for _, row := range rows {
			if !yield(row.recording()) {
				return
			}
		}
	}
}

func (s *Recordings) find(t term, o order) iter.Seq[*Recording] {
	ids, then := s.index.rows(t, o), Recordings{rows: s.rows}
	return func(yield func(*Recording) bool) {
		for id := range ids {
			if r := then.Get(RecordingID(id)); r.answersTo(t) && !yield(r) {
				return
			}
		}
	}
}

// Put adds a recording, or replaces the one with its id. Copies that were made of s stay as they were.
// The recording must not change afterwards.
func (s *Recordings) Put(r *Recording) {
	old := s.Get(r.ID)
	s.rows = tree.Put(s.rows, rowKey(r.ID), shelve(r))
	s.reindex(r.ID, old, r)
}

func (s *Recordings) remove(id RecordingID) {
	old := s.Get(id)
	s.rows = tree.Delete(s.rows, rowKey(id))
	s.reindex(id, old, nil)
}

// reindex is for a recording that has just been replaced by next, or removed if that is nil.
func (s *Recordings) reindex(id RecordingID, old, next *Recording) {
	s.index = s.index.update(uint64(id), old.terms(), next.terms())
	s.counts.add(old, -1)
	s.counts.add(next, 1)
	s.moveHeads(old, next)
}

// rewriteAll changes a copy of every recording. The change must leave their terms as they are.
func (s *Recordings) rewriteAll(change func(*Recording)) {
	var rows tree.Builder[shelved]
	for shared := range s.All() {
		own := *shared
		change(&own)
		rows.Add(rowKey(own.ID), shelve(&own))
	}
	s.rows = rows.Map()
}

// ChangedSince yields, in order, the ids of the recordings that were added, changed or purged between a
// previous catalog, which may be nil, and c. If one was derived from the other, it costs what differs.
// Otherwise it reads both whole, and may also yield recordings that are alike in both.
func (c *Catalog) ChangedSince(previous *Catalog) iter.Seq[RecordingID] {
	if previous == nil {
		previous = &Catalog{}
	}
	return differingNumbers[RecordingID](previous.Recordings.rows, c.Recordings.rows)
}

// RecordingsOf collects recordings.
func RecordingsOf(all ...*Recording) (s Recordings) {
	for _, r := range all {
		s.Put(r)
	}
	return s
}

// MarshalJSON gives a list in order of id.
func (s *Recordings) MarshalJSON() ([]byte, error) { return json.Marshal(slices.Collect(s.All())) }

// IsZero reports whether there are no recordings.
func (s *Recordings) IsZero() bool { return s.Len() == 0 }
