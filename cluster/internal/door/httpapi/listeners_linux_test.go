package httpapi

import (
	"errors"
	"net"
	"path/filepath"
	"syscall"
	"testing"
)

func TestOnlyADeadProcessLosesItsSocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	owner, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	address := &syscall.SockaddrUnix{Name: path}
	if err := errors.Join(syscall.Bind(owner, address), syscall.Listen(owner, 0)); err != nil {
		t.Fatal(err)
	}
	// The first try fills the backlog, so the second is turned away although the owner lives.
	for _, state := range []string{"an idle", "a busy"} {
		if _, err := ListenUnix(path); !errors.Is(err, syscall.EADDRINUSE) {
			t.Fatalf("listening on %s owner's socket gave %v", state, err)
		}
	}
	if _, err := net.Dial("unix", path); !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("the backlog is not full: %v", err)
	}

	if err := syscall.Close(owner); err != nil {
		t.Fatal(err)
	}
	socket, err := ListenUnix(path)
	if err != nil {
		t.Fatal(err)
	}
	_ = socket.Close()
}
