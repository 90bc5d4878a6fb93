package catalog

import "strings"

// ClusterID is a random value made when a cluster is founded.
type ClusterID string

// MemberID is a member's name, a dot, and a random value made with its data directory. A wiped
// disk therefore never passes for the member that it once was.
type MemberID string

// Name is the part of the id that operators use.
func (id MemberID) Name() string {
	if dot := strings.LastIndexByte(string(id), '.'); dot >= 0 {
		return string(id[:dot])
	}
	return string(id)
}

// Index is an entry's place in the log of catalog mutations: in a cluster, its Raft index plus Head.IndexOffset.
type Index uint64
