// Package tree is an ordered map that never changes. A change gives a new map, which shares with the old
// one every node that the change did not touch. Two such maps are compared at the cost of what differs.
//
// Only what looks into one map is a method. Go compiles a generic type's methods again in every package that
// can reach the type, and most packages can reach a catalog.
package tree

import (
	"cmp"
	"iter"
	"slices"
)

// width is the most entries or children in one node.
const width = 32

// Key orders entries by Group, and those of one group by Number.
type Key struct{ Group, Number uint64 }

// Compare orders two keys, as cmp.Compare does.
func (k Key) Compare(other Key) int {
	if k.Group != other.Group {
		return cmp.Compare(k.Group, other.Group)
	}
	return cmp.Compare(k.Number, other.Number)
}

// Map is a B+ tree. The zero Map is empty.
type Map[V comparable] struct {
	root   *node[V]
	height int // the number of levels above the leaves
	size   int
}

// node is never empty. A leaf has a value for each key. Any other node has a child for each key, which
// is the lowest key in that child. Nodes that deletions have thinned are not merged: they take no more
// room than their entries need, and make no path longer.
type node[V comparable] struct {
	keys     []Key
	values   []V
	children []*node[V]
}

// Len returns the number of entries.
func (m Map[V]) Len() int { return m.size }

// Get returns the value of a key.
func (m Map[V]) Get(key Key) (value V, found bool) {
	n := m.root
	if n == nil {
		return value, false
	}
	for n.children != nil {
		n = n.children[n.childFor(key)]
	}
	if at, found := n.search(key); found {
		return n.values[at], true
	}
	return value, false
}

// Put returns the map with a key set to a value.
func Put[V comparable](m Map[V], key Key, value V) Map[V] {
	old, found := m.Get(key)
	switch {
	case m.root == nil:
		return Map[V]{root: &node[V]{keys: []Key{key}, values: []V{value}}, size: 1}
	case !found:
		m.size++
	case old == value:
		return m
	}
	parts := split(put(m.root, key, value))
	m.root = parts[0]
	if len(parts) > 1 {
		m.root = parentOf(parts)
		m.height++
	}
	return m
}

// Delete returns the map without a key.
func Delete[V comparable](m Map[V], key Key) Map[V] {
	if _, found := m.Get(key); !found {
		return m
	}
	if m.size == 1 {
		return Map[V]{}
	}
	m.size--
	m.root = without(m.root, key)
	for len(m.root.children) == 1 {
		m.root = m.root.children[0]
		m.height--
	}
	return m
}

// From yields the entries at or above a key, in rising order.
func (m Map[V]) From(first Key) iter.Seq2[Key, V] {
	return func(yield func(Key, V) bool) {
		if m.root != nil {
			m.root.rise(first, yield)
		}
	}
}

// DownFrom yields the entries at or below a key, in falling order.
func (m Map[V]) DownFrom(last Key) iter.Seq2[Key, V] {
	return func(yield func(Key, V) bool) {
		if m.root != nil {
			m.root.fall(last, yield)
		}
	}
}

func (n *node[V]) search(key Key) (at int, found bool) {
	return slices.BinarySearchFunc(n.keys, key, Key.Compare)
}

// countUpTo counts the node's keys that are at or below a key.
func (n *node[V]) countUpTo(key Key) int {
	at, found := n.search(key)
	if found {
		return at + 1
	}
	return at
}

func (n *node[V]) childFor(key Key) int { return max(n.countUpTo(key)-1, 0) }

// put returns a copy of the node with the entry, which may make it one too wide.
func put[V comparable](n *node[V], key Key, value V) *node[V] {
	if n.children != nil {
		at := n.childFor(key)
		return withChild(n, at, split(put(n.children[at], key, value))...)
	}
	at, found := n.search(key)
	if found {
		return &node[V]{keys: n.keys, values: spliced(n.values, at, at+1, value)}
	}
	return &node[V]{keys: spliced(n.keys, at, at, key), values: spliced(n.values, at, at, value)}
}

// without returns a copy of the node less a key that it has, which may leave it empty.
func without[V comparable](n *node[V], key Key) *node[V] {
	at := n.childFor(key)
	if n.children == nil {
		return &node[V]{keys: spliced(n.keys, at, at+1), values: spliced(n.values, at, at+1)}
	}
	child := without(n.children[at], key)
	if len(child.keys) == 0 {
		return withChild(n, at)
	}
	return withChild(n, at, child)
}

// withChild returns a copy of the node in which any number of nodes take the place of one child.
func withChild[V comparable](n *node[V], at int, nodes ...*node[V]) *node[V] {
	keys := n.keys
	if len(nodes) != 1 || nodes[0].keys[0] != keys[at] {
		keys = spliced(keys, at, at+1, lowestKeys(nodes)...)
	}
	return &node[V]{keys: keys, children: spliced(n.children, at, at+1, nodes...)}
}

// split returns the node itself, or its halves if it is too wide.
func split[V comparable](n *node[V]) []*node[V] {
	if len(n.keys) <= width {
		return []*node[V]{n}
	}
	half := len(n.keys) / 2
	if n.children != nil {
		return []*node[V]{parentOf(n.children[:half]), parentOf(n.children[half:])}
	}
	return []*node[V]{leafOf(n.keys[:half], n.values[:half]), leafOf(n.keys[half:], n.values[half:])}
}

func (n *node[V]) rise(first Key, yield func(Key, V) bool) bool {
	if n.children != nil {
		for _, child := range n.children[n.childFor(first):] {
			if !child.rise(first, yield) {
				return false
			}
		}
		return true
	}
	for at, _ := n.search(first); at < len(n.keys); at++ {
		if !yield(n.keys[at], n.values[at]) {
			return false
		}
	}
	return true
}

func (n *node[V]) fall(last Key, yield func(Key, V) bool) bool {
	for at := n.countUpTo(last) - 1; at >= 0; at-- {
		var more bool
		if n.children != nil {
			more = n.children[at].fall(last, yield)
		} else {
			more = yield(n.keys[at], n.values[at])
		}
		if !more {
			return false
		}
	}
	return true
}

func leafOf[V comparable](keys []Key, values []V) *node[V] {
	return &node[V]{keys: slices.Clone(keys), values: slices.Clone(values)}
}

func parentOf[V comparable](children []*node[V]) *node[V] {
	return &node[V]{keys: lowestKeys(children), children: slices.Clone(children)}
}

func lowestKeys[V comparable](nodes []*node[V]) []Key {
	keys := make([]Key, len(nodes))
	for i, n := range nodes {
		keys[i] = n.keys[0]
	}
	return keys
}

// spliced returns a copy of a list in which others take the place of list[from:to].
func spliced[T any](list []T, from, to int, others ...T) []T {
	return slices.Concat(list[:from], others, list[to:])
}
