package transport

import (
	"crypto/tls"
	"io"
	"net"
	"sync"

	"github.com/tapedeck/tapedeck/archive/fault"
)

const (
	// recordBytes is the most that one TLS record carries.
	recordBytes = 16 << 10
	// strideBytes is how much is encrypted for one write of the socket, and so about the most that a
	// connection holds while its peer does not read. The frame of a full batch fits.
	strideBytes = 272 << 10
	// strideRoom holds a stride's records, with their headers and tags.
	strideRoom = strideBytes + 8<<10
	// maxGathered is reached only by a peer that asks for new keys without end, and never reads the answers.
	maxGathered = 2 * strideRoom
)

// ListenTLS is tls.NewListener for connections that may be upgraded to frames.
func ListenTLS(bare net.Listener, config *tls.Config) net.Listener {
	return tls.NewListener(underlayListener{bare}, config)
}

type underlayListener struct{ net.Listener }

func (l underlayListener) Accept() (net.Conn, error) {
	bare, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &underlay{Conn: bare}, nil
}

// underlay lies between crypto/tls and a socket. By itself, crypto/tls makes a system call for each record,
// and may block in any of them.
//
// The handshake and HTTP pass straight through. Once the connection carries frames, crypto/tls only computes:
// it reads what a secureStream has put here, and writes to memory, from where the secureStream sends it.
type underlay struct {
	net.Conn
	framed bool // set once, while nobody reads or writes

	// Only the reading goroutine uses these.
	arrived []byte    // records that crypto/tls is yet to be given
	source  io.Reader // if set, the next Read may wait for the socket through it
	starved bool      // a Read has found nothing to give

	// The reading goroutine writes too, when crypto/tls answers a key update or sends an alert. Such a record
	// leaves with the next frame or the farewell, which is soon enough for TLS.
	mu       sync.Mutex
	gathered *stride // nil while there are no records
	eager    bool    // the next record has none to wait for, so it is offered to the socket at once
}

func (u *underlay) Read(p []byte) (int, error) {
	switch {
	case !u.framed:
		return u.Conn.Read(p)
	case len(u.arrived) > 0:
		n := copy(p, u.arrived)
		u.arrived = u.arrived[n:]
		return n, nil
	case u.source != nil:
		source := u.source
		u.source = nil
		return source.Read(p)
	}
	u.starved = true
	return 0, starvedError{}
}

// starvedError passes for a timeout, which is the one kind of error after which crypto/tls can read on.
type starvedError struct{}

func (starvedError) Error() string   { return "no more TLS records have arrived" }
func (starvedError) Timeout() bool   { return true }
func (starvedError) Temporary() bool { return true }

func (u *underlay) Write(p []byte) (int, error) {
	if !u.framed {
		return u.Conn.Write(p)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	left := p
	if u.eager && u.gathered == nil {
		left = p[tryWrite(u.Conn, p, nil):]
	}
	u.eager = false
	if len(left) == 0 {
		return len(p), nil
	}
	if u.gathered == nil {
		u.gathered = newStride()
	}
	if len(u.gathered.data)+len(left) > maxGathered {
		return 0, fault.New(fault.Limit, "the peer keeps asking for new TLS keys, and does not read the answers")
	}
	u.gathered.data = append(u.gathered.data, left...)
	return len(p), nil
}

// hurry spares the next record the gathering. All records that were taken must have been written.
func (u *underlay) hurry() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.eager = true
}

// take returns the records that have gathered, or nil. The caller releases them.
func (u *underlay) take() *stride {
	u.mu.Lock()
	defer u.mu.Unlock()
	records := u.gathered
	u.gathered = nil
	u.eager = false
	return records
}

// stride is a pooled buffer. A connection has one only in the middle of a write.
type stride struct{ data []byte }

var strides = sync.Pool{New: func() any { return &stride{data: make([]byte, 0, strideRoom)} }}

func newStride() *stride { return strides.Get().(*stride) }

func (s *stride) release() {
	s.data = s.data[:0]
	strides.Put(s)
}
