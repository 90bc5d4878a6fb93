package crashfs

import (
	"maps"
	"slices"
)

// node is a file or a directory: as it is, and as it was when last synced.
type node struct {
	data, syncedData       []byte
	entries, syncedEntries map[string]*node // nil for a file
	moved                  bool             // from one directory to another
	// shared is how many bytes at the front of data are syncedData's memory too. So a sync copies
	// nothing, and neither does an append after it.
	shared int

	// Only a Disk sets these.
	id       uint64
	realPath string // where the content is instead, for a file of bbolt's
}

func newDirectory() *node {
	return &node{entries: map[string]*node{}, syncedEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

func (n *node) sync() {
	if n.isDir() {
		n.syncedEntries = maps.Clone(n.entries)
		return
	}
	n.syncedData, n.shared = slices.Clip(n.data), len(n.data)
}

// unshare must come before a change from the offset on.
func (n *node) unshare(offset int) {
	if offset < n.shared {
		n.data, n.shared = slices.Clone(n.data), 0
	}
}

func (n *node) resize(size int) {
	n.unshare(size)
	n.data = append(n.data, make([]byte, max(size-len(n.data), 0))...)[:size]
}

func (n *node) write(offset int, data []byte) {
	n.unshare(offset)
	n.resize(max(len(n.data), offset+len(data)))
	copy(n.data[offset:], data)
}
