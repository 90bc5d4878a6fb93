package consensus

import (
	"net"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Doubter is a connection that can find out whether it is dead, as transport.Conn.Doubt does. The node
// doubts one whose request is still unanswered when a copy on another connection has long had its answer.
type Doubter interface {
	Doubt(silentFor time.Duration)
}

// dialledConn tells streams while it owes an answer. Raft does not say which connection a request takes.
type dialledConn struct {
	net.Conn
	streams *streams
	to      catalog.MemberID
	doubter Doubter // nil if the connection is none
}

func (c *dialledConn) Write(p []byte) (int, error) {
	c.streams.mu.Lock()
	if _, asked := c.streams.waiting[c]; !asked && c.doubter != nil {
		c.streams.waiting[c] = time.Now()
	}
	c.streams.mu.Unlock()
	return c.Conn.Write(p)
}

func (c *dialledConn) Read(p []byte) (int, error) {
	defer c.stopWaiting()
	return c.Conn.Read(p)
}

func (c *dialledConn) Close() error {
	c.stopWaiting()
	return c.Conn.Close()
}

func (c *dialledConn) stopWaiting() {
	c.streams.mu.Lock()
	defer c.streams.mu.Unlock()
	delete(c.streams.waiting, c)
}

// doubt doubts the connection of the request that went to a member just after began, if it is still
// unanswered. A request from another time may only be waiting for the member's disk.
func (s *streams) doubt(to catalog.MemberID, began time.Time) {
	const within = 20 * time.Millisecond
	var earliest *dialledConn
	askedAt := began.Add(within)
	s.mu.Lock()
	for conn, at := range s.waiting {
		if conn.to == to && !at.Before(began) && at.Before(askedAt) {
			earliest, askedAt = conn, at
		}
	}
	s.mu.Unlock()
	if earliest != nil {
		earliest.doubter.Doubt(time.Since(askedAt))
	}
}
