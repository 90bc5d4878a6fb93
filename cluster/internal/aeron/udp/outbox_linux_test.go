package udp

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

func TestDatagramsGoOneByOneIfTheKernelWillNotSegment(t *testing.T) {
	t.Parallel()
	const size = 1024
	socket := listen(t)
	// Linux refuses to segment for a socket that sends no checksums.
	var err error
	check(t, socket.port.(*batchPort).raw.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_NO_CHECK, 1)
	}))
	check(t, err)
	peer := scriptFor(t, socket)
	datagrams := [][]byte{data(small, 0, size), data(small, size, size), data(small, 2*size, size)}
	if sent := socket.send(route{remote: peer.address()}, slices.Clone(datagrams)...); sent != len(datagrams) {
		t.Fatalf("%d datagrams were sent", sent)
	}
	for i, want := range datagrams {
		if got := peer.next(frame.TypeData); !bytes.Equal(got, want) {
			t.Fatalf("datagram %d is %x", i, got)
		}
	}
	if limit := socket.port.(*batchPort).unsegmented.Load(); limit > size {
		t.Errorf("datagrams below %d bytes are still segmented", limit)
	}
}
