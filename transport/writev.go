package transport

import (
	"syscall"
	"unsafe"
)

// inlineParts is how many parts one inline write takes. The rest of a frame is queued.
const inlineParts = 31

// tryWrite makes one writev that cannot block, and returns how many bytes the socket took. Errors
// are left for the blocking write of the remainder to find.
//
// It builds its own vector because unix.Writev and net.Buffers move their arguments to the heap.
func tryWrite(socket syscall.RawConn, h *header, parts [][]byte) (written int) {
	var vector [1 + inlineParts]syscall.Iovec
	vector[0].Base = &h[0]
	vector[0].SetLen(headerSize)
	count := 1
	for _, part := range parts[:min(len(parts), inlineParts)] {
		if len(part) > 0 {
			vector[count].Base = &part[0]
			vector[count].SetLen(len(part))
			count++
		}
	}
	attempt := func(fd uintptr) bool {
		n, _, errno := syscall.RawSyscall(syscall.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&vector)), uintptr(count))
		if errno == 0 {
			written = int(n)
		}
		return true
	}
	_ = socket.Write(borrowed(&attempt))
	return written
}

// borrowed hides f from escape analysis, as the standard library does for itself. RawConn.Write
// only calls f and never keeps it, but the compiler cannot see that through an interface, and would
// allocate f and every buffer that it mentions. The directives keep the stack from moving while the
// address is a mere number.
//
//go:nosplit
//go:nocheckptr
//go:norace
func borrowed(f *func(uintptr) bool) func(uintptr) bool {
	address := uintptr(unsafe.Pointer(f))
	return **(**func(uintptr) bool)(unsafe.Pointer(&address))
}
