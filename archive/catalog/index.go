package catalog

import (
	"hash/maphash"
	"iter"
	"math"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog/internal/tree"
)

// term is something by which rows are looked up, such as a channel's name.
type term struct {
	kind   termKind
	name   string
	number uint64
}

type termKind uint8

const (
	byTrait         termKind = iota // number is the trait
	byChannel                       // name is the channel
	byStream                        // name is the channel, and number the stream
	byActiveChannel                 // as byChannel, for the active recordings alone
	byActiveStream                  // as byStream, for the active recordings alone
	byNewestDay                     // as byChannel, for the recordings that have not rolled
	byClaim                         // name is the producer's
	bySource                        // name is the cluster that is copied from, and number its recording
	bySourceChain                   // as bySource, with its chain, for the copy's newest day
	byMoveFrom                      // number is the recording that gave segments
	bySubscription                  // number is the one that receives the recording now
	byAeronStream                   // number is the stream, of a recording that Aeron clients can see
	byChain                         // number is the chain, of a recording that has rolled or comes of a roll
	byChainTag                      // number is the tag, of the newest such recording of a chain
	byConsumer                      // name is a consumer's and its channel's
	byGeneration                    // number is a consumer's generation
	byHolding                       // as byStream, for a consumer for which retention waits
	bySpareDay                      // number is the chain, of a day that has both files and objects
	byRequest                       // name is the request's id, of an outcome
)

func streamTerm(kind termKind, channel string, stream StreamID) term {
	return term{kind: kind, name: channel, number: uint64(stream)}
}

// termSeed differs from one process to the next, which changes no answer: rows come in order of their numbers.
var termSeed = maphash.MakeSeed()

func (t term) key(row uint64) tree.Key {
	return tree.Key{Group: maphash.Comparable(termSeed, t), Number: row}
}

// index finds the numbers of the rows that have a term. To be small it keeps only a hash of each term,
// so whoever looks up a row must check that it has the term.
type index struct{ entries tree.Map[struct{}] }

// keysOf returns the entries of one row, in order.
func keysOf(row uint64, terms []term) []tree.Key {
	keys := make([]tree.Key, len(terms))
	for i, t := range terms {
		keys[i] = t.key(row)
	}
	slices.SortFunc(keys, tree.Key.Compare)
	return slices.Compact(keys)
}

// indexOf makes an index from the entries of all rows, in any order.
func indexOf(keys []tree.Key) index {
	slices.SortFunc(keys, tree.Key.Compare)
	var builder tree.Builder[struct{}]
	for _, key := range keys {
		builder.Add(key, struct{}{})
	}
	return index{builder.Map()}
}

// update returns the index after a row's terms have changed.
func (x index) update(row uint64, before, after []term) index {
	kept := keysOf(row, after)
	for _, key := range keysOf(row, before) {
		if _, stays := slices.BinarySearchFunc(kept, key, tree.Key.Compare); !stays {
			x.entries = tree.Delete(x.entries, key)
		}
	}
	for _, key := range kept {
		x.entries = tree.Put(x.entries, key, struct{}{})
	}
	return x
}

// order says where a lookup begins, and which way it goes from there.
type order struct {
	from    uint64
	falling bool
}

var (
	oldestFirst = order{}
	newestFirst = order{from: math.MaxUint64, falling: true}
)

// rows yields the numbers of the rows that may have a term.
func (x index) rows(t term, o order) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		start := t.key(o.from)
		for key := range walk(x.entries, start, o.falling) {
			if key.Group != start.Group || !yield(key.Number) {
				return
			}
		}
	}
}

func walk[V comparable](m tree.Map[V], from tree.Key, falling bool) iter.Seq2[tree.Key, V] {
	if falling {
		return m.DownFrom(from)
	}
	return m.From(from)
}

// first returns the first value that a sequence yields, or nil.
func first[V any](values iter.Seq[*V]) *V {
	for value := range values {
		return value
	}
	return nil
}
