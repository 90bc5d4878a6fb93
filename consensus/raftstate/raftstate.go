// Package raftstate has what a Raft node knows, as plain values. It is apart from package consensus so
// that code which only decides need not import a network or a disk. It carries no promise.
package raftstate

import "github.com/tapedeck/tapedeck/archive/catalog"

// Term is a Raft term. It has at most one leader.
type Term uint64

// State is what a node knows of the election.
type State struct {
	Term    Term `json:"term"`
	Leading bool `json:"leading"`
	// Leader is zero if none is known.
	Leader Server `json:"leader"`
	// LastTerm and LastIndex are where the local log ends.
	LastTerm  Term          `json:"last_term"`
	LastIndex catalog.Index `json:"last_index"`
}

// Memory returns the part of the state that is stored.
func (s State) Memory() Memory {
	return Memory{Term: s.Term, Log: LogEnd{Term: s.LastTerm, Index: s.LastIndex}}
}

// Memory is what a member's Raft state says of the elections and the log.
type Memory struct {
	Term Term   `json:"term"`
	Log  LogEnd `json:"log"`
}

// LogEnd is where a Raft log ends.
type LogEnd struct {
	Term  Term          `json:"term"`
	Index catalog.Index `json:"index"`
}

// Before reports whether a member with this log is less up to date than one with the other.
func (e LogEnd) Before(other LogEnd) bool {
	if e.Term != other.Term {
		return e.Term < other.Term
	}
	return e.Index < other.Index
}
