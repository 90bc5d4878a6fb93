package consensus

import (
	"errors"
	"time"
)

// reluctantTimeouts is how many timeouts a reluctant member leaves to the others. Their timers run
// out within three.
const reluctantTimeouts = 4

var errReluctant = errors.New("this member lets the others stand for election first")

// holdsBack reports whether the node should ask for no pre-vote yet. See Config.Reluctant.
func (n *Node) holdsBack() bool {
	if n.config.Reluctant == nil || !n.config.Reluctant() {
		return false
	}
	leaderless := time.Since(n.opened)
	if r := n.raft.Load(); r != nil {
		// Raft also counts the end of its own leadership as a contact.
		leaderless = min(leaderless, time.Since(r.LastContact()))
	}
	return leaderless <= reluctantTimeouts*n.config.Timeout
}
