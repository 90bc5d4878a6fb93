package cluster

import "github.com/tapedeck/tapedeck/archive/batch"

// sourceView is what a leader last heard from the source of a replication.
type sourceView struct {
	end     batch.Position
	heard   bool
	live    bool
	problem string
}
