package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/transport/loopback"
)

// TestThreeMembersStart runs the files as they are, but for their addresses and paths.
func TestThreeMembersStart(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "clusterctl")
	output(t, exec.Command("go", "build", "-o", binary, "../../cluster/cmd/clusterctl"))
	certs := t.TempDir()
	for _, line := range []string{"init", "member n1 10.0.0.1", "member n2 10.0.0.2", "member n3 10.0.0.3", "token ops --role admin"} {
		output(t, exec.Command(binary, append(strings.Fields("certs "+line), "--dir", certs)...))
	}
	var addresses []string
	for range 3 {
		addresses = append(addresses, loopback.ReserveFor(t).String())
	}
	peers := fmt.Sprintf("n1=%s,n2=%s,n3=%s", addresses[0], addresses[1], addresses[2])
	for i, address := range addresses {
		var log bytes.Buffer
		name := fmt.Sprintf("n%d.toml", i+1)
		text, err := os.ReadFile(name)
		config := filepath.Join(t.TempDir(), name)
		if err := errors.Join(err, os.WriteFile(config, bytes.ReplaceAll(text, []byte("/etc/tapedeck"), []byte(certs)), 0o600)); err != nil {
			t.Fatal(err)
		}
		member := exec.Command(binary, "serve", "--config", config,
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
		cmd := exec.Command(binary, append(args, "--cluster", strings.Join(addresses, ","),
			"--tls-ca", filepath.Join(certs, "ca.crt"), "--token-file", filepath.Join(certs, "ops.token"))...)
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
