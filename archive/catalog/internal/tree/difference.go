package tree

import "iter"

// Difference yields, in rising order, the keys that only one of two maps has or whose values differ.
// It does not look inside the nodes that they share.
func Difference[V comparable](a, b Map[V]) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		ours, theirs := unsharedLeaves(a, b)
		left, right := cursor[V]{leaves: ours}, cursor[V]{leaves: theirs}
		for !left.done() || !right.done() {
			var key Key
			differs := true
			switch {
			case right.done(), !left.done() && left.key().Compare(right.key()) < 0:
				key, _ = left.take()
			case left.done(), left.key() != right.key():
				key, _ = right.take()
			default:
				var one, other V
				key, one = left.take()
				_, other = right.take()
				differs = one != other
			}
			if differs && !yield(key) {
				return
			}
		}
	}
}

// unsharedLeaves goes down both trees a level at a time, and leaves behind the nodes that both have.
func unsharedLeaves[V comparable](a, b Map[V]) (ours, theirs []*node[V]) {
	for level := max(a.height, b.height); level >= 0; level-- {
		ours, theirs = withoutShared(below(a, ours, level), below(b, theirs, level))
	}
	return ours, theirs
}

// below returns the nodes of a level, given those of the level above that are of interest.
func below[V comparable](m Map[V], parents []*node[V], level int) (nodes []*node[V]) {
	if level == m.height && m.root != nil {
		return []*node[V]{m.root}
	}
	for _, parent := range parents {
		nodes = append(nodes, parent.children...)
	}
	return nodes
}

// withoutShared takes two lists of nodes in order of key.
func withoutShared[V comparable](a, b []*node[V]) (onlyA, onlyB []*node[V]) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] == b[0]:
			a, b = a[1:], b[1:]
		case a[0].keys[0].Compare(b[0].keys[0]) < 0:
			onlyA, a = append(onlyA, a[0]), a[1:]
		default:
			onlyB, b = append(onlyB, b[0]), b[1:]
		}
	}
	return append(onlyA, a...), append(onlyB, b...)
}

// cursor reads the entries of a list of leaves.
type cursor[V comparable] struct {
	leaves []*node[V]
	at     int
}

func (c *cursor[V]) done() bool { return len(c.leaves) == 0 }
func (c *cursor[V]) key() Key   { return c.leaves[0].keys[c.at] }

func (c *cursor[V]) take() (Key, V) {
	leaf, at := c.leaves[0], c.at
	c.at++
	if c.at == len(leaf.keys) {
		c.leaves, c.at = c.leaves[1:], 0
	}
	return leaf.keys[at], leaf.values[at]
}
