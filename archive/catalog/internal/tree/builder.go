package tree

import "slices"

// Builder makes a Map from entries in rising order, with full nodes and without the copies that Put makes.
type Builder[V comparable] struct {
	leaves []*node[V]
	size   int
}

// Add appends an entry, whose key must be above all that were added before.
func (b *Builder[V]) Add(key Key, value V) {
	if b.size%width == 0 {
		b.leaves = append(b.leaves, &node[V]{keys: make([]Key, 0, width), values: make([]V, 0, width)})
	}
	leaf := b.leaves[len(b.leaves)-1]
	leaf.keys = append(leaf.keys, key)
	leaf.values = append(leaf.values, value)
	b.size++
}

// Map returns the map. Nothing may be added afterwards.
func (b *Builder[V]) Map() Map[V] {
	if b.size == 0 {
		return Map[V]{}
	}
	level, height := b.leaves, 0
	for ; len(level) > 1; height++ {
		var parents []*node[V]
		for children := range slices.Chunk(level, width) {
			parents = append(parents, parentOf(children))
		}
		level = parents
	}
	return Map[V]{root: level[0], height: height, size: b.size}
}
