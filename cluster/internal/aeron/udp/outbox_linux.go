package udp

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What the kernel will cut into datagrams in one go.
const (
	maxSegments       = 64
	maxSegmentedBytes = 65507
)

// outbox is the memory for one sendmmsg.
type outbox struct {
	messages  [datagramsPerSend]message
	counts    [datagramsPerSend]int // of the datagrams in each message
	ancillary [datagramsPerSend]ancillary
	vectors   [datagramsPerSend]unix.Iovec
	address   socketAddress

	// call sends the first filled messages. It is made once, since a closure for each send would be allocated.
	call   func(fd uintptr)
	filled int
	taken  int
	errno  syscall.Errno
}

var outboxes = sync.Pool{New: func() any {
	out := new(outbox)
	out.call = func(fd uintptr) { out.taken, out.errno = transfer(unix.SYS_SENDMMSG, fd, out.messages[:out.filled]) }
	return out
}}

// send returns how many of at most datagramsPerSend datagrams the kernel had room for. One that it refuses for any
// other reason counts as lost on the way, which the protocol repairs.
func (p *batchPort) send(to route, datagrams [][]byte) (sent int) {
	out := outboxes.Get().(*outbox)
	defer outboxes.Put(out)
	for sent < len(datagrams) {
		out.fill(p, to, datagrams[sent:])
		if p.raw.Control(out.call) != nil {
			return len(datagrams)
		}
		cannotSegment := out.errno == unix.EINVAL || out.errno == unix.EMSGSIZE || out.errno == unix.EIO
		switch {
		case out.errno == 0:
			for _, count := range out.counts[:out.taken] {
				sent += count
			}
		case out.errno == unix.EAGAIN || out.errno == unix.ENOBUFS:
			return sent
		case cannotSegment && out.counts[0] > 1:
			// The datagrams are longer than the path's MTU, or the device cannot do it.
			p.unsegmented.Store(int32(len(datagrams[sent])))
		default:
			sent += out.counts[0]
		}
	}
	return sent
}

func (out *outbox) fill(p *batchPort, to route, datagrams [][]byte) {
	addressLength := out.address.set(to.remote, p.v6)
	unsegmented := int(p.unsegmented.Load())
	vectors := out.vectors[:0]
	for out.filled = 0; len(datagrams) > 0; out.filled++ {
		count := 1
		if len(datagrams[0]) < unsegmented {
			count = segments(datagrams)
		}
		firstVector := len(vectors)
		vectors = appendVectors(vectors, datagrams[:count])

		notes := out.ancillary[out.filled].bytes()[:0]
		if count > 1 {
			notes = appendSegmentSize(notes, len(datagrams[0]))
		}
		if to.local.IsValid() {
			notes = appendSource(notes, to.local)
		}

		header := &out.messages[out.filled].header
		*header = unix.Msghdr{Name: &out.address[0], Namelen: addressLength, Iov: &vectors[firstVector]}
		header.SetIovlen(len(vectors) - firstVector)
		header.Control = unsafe.SliceData(notes)
		header.SetControllen(len(notes))
		out.counts[out.filled] = count
		datagrams = datagrams[count:]
	}
}

// segments returns how many datagrams can cross the kernel as one: all of one size, but for a shorter last.
func segments(datagrams [][]byte) (count int) {
	size, total := len(datagrams[0]), 0
	for _, datagram := range datagrams {
		total += len(datagram)
		if len(datagram) > size || total > maxSegmentedBytes || count == maxSegments {
			break
		}
		count++
		if len(datagram) < size {
			break
		}
	}
	return count
}

// appendVectors gives datagrams that adjoin in memory one vector, which the kernel copies faster.
func appendVectors(vectors []unix.Iovec, datagrams [][]byte) []unix.Iovec {
	var joined []byte
	for _, datagram := range datagrams {
		adjoins := cap(joined) >= len(joined)+len(datagram) && &joined[:len(joined)+1][len(joined)] == &datagram[0]
		if adjoins {
			joined = joined[:len(joined)+len(datagram)]
		} else {
			joined = datagram
			vectors = append(vectors, unix.Iovec{Base: &joined[0]})
		}
		vectors[len(vectors)-1].SetLen(len(joined))
	}
	return vectors
}

func appendSegmentSize(notes []byte, size int) []byte {
	notes, data := appendNote(notes, unix.SOL_UDP, unix.UDP_SEGMENT, 2)
	binary.NativeEndian.PutUint16(data, uint16(size))
	return notes
}

func appendSource(notes []byte, source netip.Addr) []byte {
	if source.Is4() {
		notes, data := appendNote(notes, unix.SOL_IP, unix.IP_PKTINFO, unix.SizeofInet4Pktinfo)
		*(*[4]byte)(data[4:]) = source.As4()
		return notes
	}
	notes, data := appendNote(notes, unix.SOL_IPV6, unix.IPV6_PKTINFO, unix.SizeofInet6Pktinfo)
	*(*[16]byte)(data) = source.As16()
	return notes
}

// appendNote adds a control message, and returns the zeroed room for its data.
func appendNote(notes []byte, level, kind int32, length int) (all, data []byte) {
	all = notes[:len(notes)+unix.CmsgSpace(length)]
	note := all[len(notes):]
	clear(note)
	header := (*unix.Cmsghdr)(unsafe.Pointer(&note[0]))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(length))
	return all, note[unix.CmsgLen(0):]
}
