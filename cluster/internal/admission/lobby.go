package admission

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// lobby holds the sockets for which no handler is running. Until its request has arrived, a member's
// socket looks like any other, so refusing new ones would let silent clients shut the members out.
type lobby struct {
	size        int
	descriptors *Descriptors

	mu      sync.Mutex
	waiting list.List                  // of net.Conn, the longest wait first
	places  map[net.Conn]*list.Element // of every socket that net/http owns
}

func newLobby(size int, descriptors *Descriptors) *lobby {
	l := &lobby{size: size, descriptors: descriptors, places: map[net.Conn]*list.Element{}}
	descriptors.mu.Lock()
	defer descriptors.mu.Unlock()
	descriptors.lobby = l
	return l
}

func (l *lobby) track(socket net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch state {
	case http.StateNew:
		l.enter(socket)
	case http.StateHijacked, http.StateClosed:
		l.waiting.Remove(l.places[socket])
		delete(l.places, socket)
	default:
	}
}

// leave takes a socket out until back is called.
func (l *lobby) leave(socket net.Conn) (back func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting.Remove(l.places[socket])
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if _, owned := l.places[socket]; owned {
			l.enter(socket)
		}
	}
}

// enter adds a socket. The caller holds mu.
func (l *lobby) enter(socket net.Conn) {
	l.places[socket] = l.waiting.PushBack(socket)
	l.trim()
}

// trim closes sockets until the rest fit, and reports whether it closed any. The caller holds mu.
func (l *lobby) trim() (closed bool) {
	for l.waiting.Len() > l.size || l.descriptors.crowded(l.waiting.Len()) {
		l.closeOldest()
		closed = true
	}
	return closed
}

// makeRoom is trim for a limit that may have been lowered. If insisting, it closes a socket even if all fit.
func (l *lobby) makeRoom(insisting bool) (closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	closed = l.trim()
	if closed || !insisting || l.waiting.Len() == 0 {
		return closed
	}
	l.closeOldest()
	return true
}

// closeOldest closes the socket that has waited longest. The caller holds mu.
func (l *lobby) closeOldest() {
	oldest := l.waiting.Remove(l.waiting.Front()).(net.Conn)
	if secure, ok := oldest.(*tls.Conn); ok {
		oldest = secure.NetConn() // closing a TLS connection writes to it, which could block
	}
	_ = oldest.Close()
}
