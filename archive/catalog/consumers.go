package catalog

import (
	"iter"
	"maps"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// Consumer is a named cursor on a channel. No two of one channel and stream share a name.
type Consumer struct {
	ID      Index    `json:"id"` // the entry that made it
	Name    string   `json:"name"`
	Channel string   `json:"channel"`
	Stream  StreamID `json:"stream"`
	// Chain is the ChainID of the recordings that Cursor is in. They may all have been purged.
	Chain  RecordingID `json:"chain"`
	Cursor Cursor      `json:"cursor"`
	// Saved is when the cursor last moved.
	Saved batch.Time `json:"saved"`
	// Generation is the entry that last opened or set it. A commit must name that, which fences earlier processes.
	// It is zero once a purge has fenced them all.
	Generation Index `json:"generation"`
	// OpenedAfter places that entry among the spans: those with a higher id began later, at whichever site.
	OpenedAfter batch.SpanID `json:"opened_after,omitempty"`
	// Holding makes retention wait for it.
	Holding bool `json:"holding,omitempty"`
	// Owner is the caller that made it, against whose limit it counts.
	Owner string `json:"owner,omitempty"`
}

// Key is the consumer's id.
func (k *Consumer) Key() uint64 { return uint64(k.ID) }

// terms lists all by which the consumer can be looked up. A nil one has none.
func (k *Consumer) terms() []term {
	if k == nil {
		return nil
	}
	terms := []term{
		consumerTerm(k.Channel, k.Name),
		{kind: byGeneration, number: uint64(k.Generation)},
		chainTerm(k.Chain),
	}
	if k.Holding {
		terms = append(terms, streamTerm(byHolding, k.Channel, k.Stream))
	}
	return terms
}

// consumerTerm is unambiguous, since a consumer's name has no control character.
func consumerTerm(channel, name string) term {
	return term{kind: byConsumer, name: name + "\x00" + channel}
}

// Consumers is a catalog's consumers. Its sequences are in order of id, and cost what they yield.
type Consumers struct {
	Table[*Consumer]
	index index
	owned map[string]int // how many each owner has
}

// Named yields the consumers of a channel that have a name. There is at most one on each stream.
func (s *Consumers) Named(channel, name string) iter.Seq[*Consumer] {
	return s.find(consumerTerm(channel, name), func(k *Consumer) bool { return k.Channel == channel && k.Name == name })
}

// On returns the consumer of a channel and stream that has a name, or nil.
func (s *Consumers) On(channel string, stream StreamID, name string) *Consumer {
	for k := range s.Named(channel, name) {
		if k.Stream == stream {
			return k
		}
	}
	return nil
}

// Opened returns the consumer that is in a generation, or nil.
func (s *Consumers) Opened(generation Index) *Consumer {
	t := term{kind: byGeneration, number: uint64(generation)}
	return first(s.find(t, func(k *Consumer) bool { return k.Generation == generation && generation != 0 }))
}

// OfChain yields the consumers whose cursors are in a chain.
func (s *Consumers) OfChain(chain RecordingID) iter.Seq[*Consumer] {
	return s.find(chainTerm(chain), func(k *Consumer) bool { return k.Chain == chain })
}

// holding yields those consumers of a channel and stream for which retention waits.
func (s *Consumers) holding(channel string, stream StreamID) iter.Seq[*Consumer] {
	t := streamTerm(byHolding, channel, stream)
	return s.find(t, func(k *Consumer) bool { return k.Channel == channel && k.Stream == stream && k.Holding })
}

func (s *Consumers) find(t term, has func(*Consumer) bool) iter.Seq[*Consumer] {
	keys, then := s.index.rows(t, oldestFirst), s.Table
	return func(yield func(*Consumer) bool) {
		for key := range keys {
			if k := then.Get(key); has(k) && !yield(k) {
				return
			}
		}
	}
}

// Put adds a consumer, or replaces the one with its id and owner. Copies that were made of s stay as they were.
// The consumer must not change afterwards.
func (s *Consumers) Put(k *Consumer) {
	old := s.Get(k.Key())
	if old == nil {
		s.count(k.Owner, 1)
	}
	s.index = s.index.update(k.Key(), old.terms(), k.terms())
	putRow(&s.Table, k)
}

// Remove takes out a consumer that s has.
func (s *Consumers) Remove(k *Consumer) {
	s.count(k.Owner, -1)
	s.index = s.index.update(k.Key(), k.terms(), nil)
	removeRow(&s.Table, k)
}

func (s *Consumers) count(owner string, step int) {
	owned := map[string]int{}
	maps.Copy(owned, s.owned)
	owned[owner] += step
	if owned[owner] == 0 {
		delete(owned, owner)
	}
	s.owned = owned
}

// consumersOf collects consumers that are in order of id.
func consumersOf(all []*Consumer) Consumers {
	if len(all) == 0 {
		return Consumers{}
	}
	s := Consumers{Table: tableOf(all), owned: map[string]int{}}
	for _, k := range all {
		s.index = s.index.update(k.Key(), nil, k.terms())
		s.owned[k.Owner]++
	}
	return s
}
