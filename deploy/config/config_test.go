package config

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// TestThreeMembersStart runs the files as they are, but for their addresses and directories.
func TestThreeMembersStart(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "clusterctl")
	output(t, exec.Command("go", "build", "-o", binary, "../../cluster/cmd/clusterctl"))
	addresses := freeAddresses(t, 3)
	peers := fmt.Sprintf("n1=%s,n2=%s,n3=%s", addresses[0], addresses[1], addresses[2])
	for i, address := range addresses {
		var log bytes.Buffer
		member := exec.Command(binary, "serve", "--config", fmt.Sprintf("n%d.toml", i+1),
			"--data", t.TempDir(), "--run-dir", t.TempDir(), "--listen", address, "--peers", peers)
		member.Stderr = &log
		if err := member.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			_ = member.Process.Signal(syscall.SIGTERM)
			if err := member.Wait(); err != nil || t.Failed() {
				t.Errorf("n%d ended with %v:\n%s", i+1, err, &log)
			}
		})
	}
	ctl := func(args ...string) string {
		cmd := exec.Command(binary, append(args, "--cluster", strings.Join(addresses, ","))...)
		cmd.Stdin = strings.NewReader("hello\n")
		return output(t, cmd)
	}
	ctl("status", "--wait", "30s")
	ctl("record", "greetings")
	for _, name := range []string{"n1", "n2", "n3"} {
		if got := ctl("replay", "greetings", "--member", name); got != "hello\n" {
			t.Errorf("%s holds %q", name, got)
		}
	}
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}
