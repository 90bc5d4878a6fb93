package consensus

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// streams is Raft's stream layer. Every connection is closed when ctx ends, which is what keeps a
// frozen peer from holding up a shutdown.
type streams struct {
	ctx         context.Context
	self        raftstate.Server
	dial        func(context.Context, raftstate.Server) (net.Conn, error)
	dialTimeout time.Duration
	inbound     chan net.Conn

	mu      sync.Mutex
	heard   map[catalog.MemberID]string // the address that each member last gave as its own
	waiting map[*dialledConn]time.Time  // the connections that owe an answer, and since when
}

// dialError is a failure on a fresh connection, as opposed to one that had gone stale in the pool.
type dialError struct{ error }

// Dial falls back on the address that the member itself gave.
func (s *streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	to := serverAt(address)
	conn, err := s.dialOnce(to)
	if err == nil {
		return conn, nil
	}
	s.mu.Lock()
	heard := s.heard[to.ID]
	s.mu.Unlock()
	if heard != "" && heard != to.Address {
		if conn, err := s.dialOnce(raftstate.Server{ID: to.ID, Address: heard}); err == nil {
			return conn, nil
		}
	}
	return nil, dialError{err}
}

func (s *streams) dialOnce(to raftstate.Server) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, s.dialTimeout)
	defer cancel()
	conn, err := s.dial(ctx, to)
	if err != nil {
		return nil, err
	}
	dialled := &dialledConn{Conn: s.own(conn), streams: s, to: to.ID}
	dialled.doubter, _ = conn.(Doubter)
	return dialled, nil
}

func (s *streams) noteAddress(member raftstate.Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[member.ID] = member.Address
}

func (s *streams) offer(conn net.Conn) {
	conn = s.own(conn)
	go func() {
		select {
		case s.inbound <- conn:
		case <-s.ctx.Done():
		}
	}()
}

func (s *streams) Accept() (net.Conn, error) {
	select {
	case conn := <-s.inbound:
		return conn, nil
	case <-s.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (*streams) Close() error { return nil }

func (s *streams) Addr() net.Addr { return streamAddress(raftAddress(s.self)) }

type streamAddress string

func (streamAddress) Network() string { return "tapedeck" }

func (a streamAddress) String() string { return string(a) }

func (s *streams) own(conn net.Conn) net.Conn {
	closeOnce := sync.OnceValue(conn.Close)
	return &ownedConn{conn, closeOnce, context.AfterFunc(s.ctx, func() { _ = closeOnce() })}
}

type ownedConn struct {
	net.Conn
	closeOnce func() error
	disown    func() bool
}

func (c *ownedConn) Close() error {
	c.disown()
	return c.closeOnce()
}
