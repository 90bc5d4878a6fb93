package transport

import (
	"net"
	"syscall"
	"unsafe"
)

// inlineParts is how many parts one inline write takes. The rest of a frame is queued.
const inlineParts = 31

// tryWrite makes one writev of front and the parts that cannot block, and returns how many bytes the
// socket took. A stream that is no bare socket takes none. Errors are left for the blocking write of the
// remainder to find.
//
// It builds its own vector because unix.Writev and net.Buffers move their arguments to the heap.
func tryWrite(stream net.Conn, front []byte, parts [][]byte) (written int) {
	var vector [1 + inlineParts]syscall.Iovec
	vector[0].Base = unsafe.SliceData(front)
	vector[0].SetLen(len(front))
	count := 1
	for _, part := range parts[:min(len(parts), inlineParts)] {
		if len(part) > 0 {
			vector[count].Base = &part[0]
			vector[count].SetLen(len(part))
			count++
		}
	}
	writev := func(fd uintptr) (done bool) {
		n, _, errno := syscall.RawSyscall(syscall.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&vector)), uintptr(count))
		if errno == 0 {
			written = int(n)
		}
		return true
	}

	// Each case asks its own type for the RawConn. The compiler then knows which Write is called, sees
	// that it does not keep writev, and leaves the vector and the caller's buffers on the stack. Through
	// a stored RawConn, every frame would allocate. TestPostAndReadDoNotAllocate guards this.
	switch socket := stream.(type) {
	case *net.TCPConn:
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Write(writev)
		}
	case *net.UnixConn:
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Write(writev)
		}
	}
	return written
}
