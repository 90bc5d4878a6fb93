package catalog

import (
	"iter"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// streamHeads holds the highest id of each channel and stream. With it, going through the channels costs the
// same however many recordings each has had.
type streamHeads = tree.Map[struct{}]

// Heads yields, for each channel and stream, its recording with the highest id if that is above the given one.
func (s *Recordings) Heads(after RecordingID) iter.Seq[*Recording] { return s.walkHeads(above(after)) }

// HeadsBackward yields the same recordings as Heads, the highest id first.
func (s *Recordings) HeadsBackward() iter.Seq[*Recording] { return s.walkHeads(newestFirst) }

// BackwardWith yields the recordings that have a trait, the highest id first.
func (s *Recordings) BackwardWith(trait Trait) iter.Seq[*Recording] {
	return s.find(term{kind: byTrait, number: uint64(trait)}, newestFirst)
}

func (s *Recordings) walkHeads(o order) iter.Seq[*Recording] {
	heads, then := walk(s.heads, tree.Key{Number: o.from}, o.falling), Recordings{rows: s.rows}
	return func(yield func(*Recording) bool) {
		for key := range heads {
			if !yield(then.Get(RecordingID(key.Number))) {
				return
			}
		}
	}
}

// moveHeads is for a recording that has just been replaced. Either side is nil if it was added or removed.
func (s *Recordings) moveHeads(old, next *Recording) {
	if old != nil && next != nil && old.ownStream() == next.ownStream() {
		return
	}
	if old != nil {
		s.heads = tree.Delete(s.heads, rowKey(old.ID))
		s.findHead(old.ownStream())
	}
	if next != nil {
		s.findHead(next.ownStream())
	}
}

// findHead enters a stream's newest recording in place of the one before it, which alone can have been its head.
func (s *Recordings) findHead(stream term) {
	found := false
	for r := range s.find(stream, newestFirst) {
		if found {
			s.heads = tree.Delete(s.heads, rowKey(r.ID))
			return
		}
		s.heads, found = tree.Put(s.heads, rowKey(r.ID), struct{}{}), true
	}
}

func (r *Recording) ownStream() term { return streamTerm(byStream, r.Channel, r.Stream) }

// headsBuilder is given recordings in order of id. The zero value is ready for use.
type headsBuilder struct{ newest map[term]RecordingID }

func (b *headsBuilder) add(r *Recording) {
	if b.newest == nil {
		b.newest = map[term]RecordingID{}
	}
	b.newest[r.ownStream()] = r.ID
}

func (b *headsBuilder) heads() streamHeads {
	var heads tree.Builder[struct{}]
	for _, id := range slices.Sorted(maps.Values(b.newest)) {
		heads.Add(rowKey(id), struct{}{})
	}
	return heads.Map()
}
