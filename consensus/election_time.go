package consensus

import (
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// writesInAnElection is what a candidate and then its voters must store, one write after another, with
// some to spare.
const writesInAnElection = 8

// electionTime is how long a candidate waits for its votes, given how long its last few writes took. On
// disks too slow for the usual timeout, every election would otherwise be given up just before it was won.
// The quickest write counts, so that one stall does not slow the next election.
func electionTime(writes []time.Duration, usual, longest time.Duration) time.Duration {
	needed := writesInAnElection * slices.Min(writes)
	return max(usual, min(needed, longest))
}

// fitElectionTime is called after each write to the store.
func (n *Node) fitElectionTime(writes []time.Duration) {
	wanted := electionTime(writes, n.config.Timeout, 2*n.network.rpcTimeout)
	n.reload(func(settings *raft.ReloadableConfig) { settings.ElectionTimeout = wanted })
}
