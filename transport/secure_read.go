package transport

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
)

// headroom is more than the largest TLS record, with its header, padding and tag.
const headroom = recordBytes + 3<<10

// secureStream is a TLS connection that carries frames. It moves many records in each system call, and reaches
// the socket in the same ways as a plain connection does. One goroutine may read it, and one write it.
type secureStream struct {
	net.Conn // the same as tls, for its addresses and deadlines
	tls      *tls.Conn
	below    *underlay
	socket   io.ReadWriter

	// exhausted means that crypto/tls holds no more than a part of one record. Only the reading goroutine uses it.
	exhausted bool
	// filled means that the last Read had no room for more records, although it returned less than it was asked for.
	filled bool
	// small is where the writer puts a small frame together. After a wake-up the processor's caches are cold,
	// and reaching a pooled buffer would take longer than the encryption.
	small [512]byte
}

// newSecureStream returns nil unless the stream is TLS over an underlay.
func newSecureStream(stream net.Conn) *secureStream {
	secure, isTLS := stream.(*tls.Conn)
	if !isTLS {
		return nil
	}
	below, hasUnderlay := secure.NetConn().(*underlay)
	if !hasUnderlay {
		return nil
	}
	below.framed = true
	return &secureStream{Conn: secure, tls: secure, below: below, socket: quietly(below.Conn)}
}

// Read returns all that has arrived and fits in p. It reads the socket only until it has something to return.
func (s *secureStream) Read(p []byte) (n int, err error) {
	s.filled = false
	for n == 0 && err == nil && len(p) > 0 {
		switch {
		case !s.exhausted:
			n, err = s.decrypt(p)
		case len(p) > 2*headroom:
			n, err = s.readAhead(p)
		default:
			n, err = s.readLittle(p)
		}
	}
	return n, err
}

// readLittle lets crypto/tls read the socket once, into its own buffer.
func (s *secureStream) readLittle(p []byte) (int, error) {
	s.below.source = s.socket
	n, err := s.decrypt(p)
	s.below.source = nil
	return n, err
}

// readAhead reads many records at once into p itself, and decrypts them towards its front, so it needs no
// buffer of its own. A record shrinks when it is decrypted, so the output cannot overtake the input. The
// headroom is for the one record of which crypto/tls may hold a part already.
func (s *secureStream) readAhead(p []byte) (int, error) {
	records := p[headroom:]
	count, err := s.socket.Read(records)
	if count == 0 && errors.Is(err, io.EOF) {
		return s.readLittle(p) // crypto/tls knows whether the stream has ended within a record
	}
	if count == 0 {
		return 0, err
	}
	s.filled = count == len(records)
	s.below.arrived = records[:count]
	n, err := s.decrypt(p)
	s.below.arrived = nil
	return n, err
}

// decrypt fills p with what crypto/tls can make of the records that it has and is given.
func (s *secureStream) decrypt(p []byte) (n int, err error) {
	s.below.starved = false
	for n < len(p) && err == nil {
		var count int
		count, err = s.tls.Read(p[n:])
		n += count
	}
	s.exhausted = s.below.starved
	if s.exhausted {
		return n, nil
	}
	return n, err
}
