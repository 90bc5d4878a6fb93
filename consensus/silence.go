package consensus

import (
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The library looks for a silent leader only at random ticks, and so finds one up to three timeouts late. The node
// therefore times the silence itself. A leader that a majority has not heard for a timeout has lost its lease, and
// steps down if it still runs, so acting on that at once deposes no leader that would have stayed.

// contact is when this member last heard from a leader.
type contact struct {
	mu     sync.Mutex // held over nothing else
	term   uint64     // of that leader
	due    time.Time  // when it will have been silent for a timeout
	silent bool
	timer  *time.Timer // runs out at due; nil before the first contact
	over   bool        // the node has stopped
}

// Silent reports whether the leader of a term has been heard, and has then sent nothing for a timeout.
func (n *Node) Silent(term raftstate.Term) bool {
	c := &n.contact
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.silent && c.term == uint64(term)
}

// noteContact is called when a leader's request arrives, so that waiting for this member's disk does not count.
func (n *Node) noteContact(term uint64) {
	c := &n.contact
	c.mu.Lock()
	defer c.mu.Unlock()
	if term >= c.term {
		c.term = term
		n.listenAfresh()
	}
}

// listenAfresh gives the leader a whole timeout from now. It needs contact.mu.
func (n *Node) listenAfresh() {
	c := &n.contact
	c.silent = false
	c.due = time.Now().Add(n.config.Timeout)
	switch {
	case c.over:
	case c.timer == nil:
		c.timer = time.AfterFunc(n.config.Timeout, n.judgeSilence)
	default:
		c.timer.Reset(n.config.Timeout)
	}
}

// judgeSilence is called when the leader's time has run out.
func (n *Node) judgeSilence() {
	c := &n.contact
	c.mu.Lock()
	late := time.Since(c.due)
	switch {
	case late < 0: // the leader has just been heard
	case late > n.heartbeatEvery():
		n.listenAfresh() // this process was paused, and the leader's heartbeats may be waiting to be read
	default:
		c.silent = true
	}
	silent := c.silent
	c.mu.Unlock()
	if silent {
		n.notify()
	}
}

// letCampaignsGoFirst holds a pre-vote back if the library's timer has happened to run out just as the silence was
// announced. Another member may be about to Campaign, and two candidates would split the vote.
func (n *Node) letCampaignsGoFirst() {
	n.contact.mu.Lock()
	overdue := time.Since(n.contact.due)
	n.contact.mu.Unlock()
	if overdue < 0 {
		return
	}
	select {
	case <-time.After(n.heartbeatEvery() - overdue):
	case <-n.ctx.Done():
	}
}

func (n *Node) stopListening() {
	c := &n.contact
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = true
	if c.timer != nil {
		c.timer.Stop()
	}
}
