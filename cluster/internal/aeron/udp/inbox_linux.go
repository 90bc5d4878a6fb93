package udp

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const inboxSlots = 32

// inbox is the memory for one recvmmsg. A socket borrows one only while it has something to read.
type inbox struct {
	messages  [inboxSlots]message
	vectors   [inboxSlots]unix.Iovec
	sources   [inboxSlots]socketAddress
	ancillary [inboxSlots]ancillary
	// The slots are staggered, since at a power of two apart they would all compete for the same cache lines.
	slots [inboxSlots][longestDatagram + 1472]byte
}

var inboxes = sync.Pool{New: func() any {
	in := new(inbox)
	for i := range in.messages {
		in.vectors[i].Base = &in.slots[i][0]
		in.vectors[i].SetLen(longestDatagram)
		header := &in.messages[i].header
		header.Name = &in.sources[i][0]
		header.Iov = &in.vectors[i]
		header.SetIovlen(1)
		header.Control = &in.ancillary[i].bytes()[0]
		in.reset(i)
	}
	return in
}}

// reset restores the lengths that the kernel overwrites.
func (in *inbox) reset(i int) {
	in.messages[i].header.Namelen = unix.SizeofSockaddrInet6
	in.messages[i].header.SetControllen(len(in.ancillary[i].bytes()))
}

// serve passes on what arrives, until the port is closed.
func (p *batchPort) serve(s *Socket) {
	onDatagram := s.onDatagram
	var drained bool
	readBatch := func(fd uintptr) {
		in := inboxes.Get().(*inbox)
		defer inboxes.Put(in)
		n, errno := transfer(unix.SYS_RECVMMSG, fd, in.messages[:])
		for i := range n {
			in.deliver(i, onDatagram)
			in.reset(i)
		}
		if n > 0 {
			s.afterBatch()
		}
		// A short batch has emptied the socket, so the goroutine can park without asking again.
		drained = n < inboxSlots && (errno == 0 || errno == unix.EAGAIN)
	}
	var closed bool
	read := func(uintptr) (readAgain bool) {
		if closed = p.raw.Control(readBatch) != nil; closed || !drained {
			return true
		}
		napping := s.traffic.callsForNap(s.now)
		p.muteBell(napping)
		if napping {
			time.Sleep(nap)
		}
		return napping
	}
	for !closed && p.rawBell.Read(read) == nil {
	}
}

// deliver passes on one slot, in which the kernel may have joined several datagrams of equal size.
func (in *inbox) deliver(i int, onDatagram func([]byte, route)) {
	rest := in.slots[i][:in.messages[i].length]
	from := route{remote: in.sources[i].get()}
	size := len(rest)
	for notes := in.ancillary[i].bytes()[:in.messages[i].header.Controllen]; len(notes) >= unix.SizeofCmsghdr; {
		header, data, remainder, err := unix.ParseOneSocketControlMessage(notes)
		if err != nil {
			break
		}
		switch {
		case header.Level == unix.SOL_UDP && header.Type == unix.UDP_GRO:
			size = max(int(binary.NativeEndian.Uint32(data)), 1)
		case header.Level == unix.SOL_IP && header.Type == unix.IP_PKTINFO:
			from.local = netip.AddrFrom4([4]byte(data[4:]))
		case header.Level == unix.SOL_IPV6 && header.Type == unix.IPV6_PKTINFO:
			from.local = netip.AddrFrom16([16]byte(data))
		}
		notes = remainder
	}
	for len(rest) > size {
		onDatagram(rest[:size], from)
		rest = rest[size:]
	}
	onDatagram(rest, from)
}
