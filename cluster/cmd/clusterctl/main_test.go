package main

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

var loopback = regexp.MustCompile(`127\.0\.0\.1:\d+`)

func TestDemo(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "clusterctl")
	if out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Run("passes its check", func(t *testing.T) {
		demo := demoIn(t, binary)
		out, err := demo.CombinedOutput()
		if err != nil || !strings.Contains(string(out), "DEGRADED") || !strings.Contains(string(out), "n4 has all") || !strings.Contains(string(out), "\nOK: ") {
			t.Fatalf("%v\n%s", err, out)
		}
		expectGone(t, string(out))
		expectEmpty(t, demo.Dir)
	})
	t.Run("cleans up when interrupted", func(t *testing.T) {
		demo := demoIn(t, binary)
		expectGone(t, signalUnderLoad(t, demo, syscall.SIGINT))
		expectEmpty(t, demo.Dir)
		if code := demo.ProcessState.ExitCode(); code != 130 {
			t.Errorf("it exited %d", code)
		}
	})
	t.Run("takes its members along when killed", func(t *testing.T) {
		expectGone(t, signalUnderLoad(t, demoIn(t, binary), syscall.SIGKILL))
	})
}

// demoIn prepares a demo outside the checkout, with a variable that its members must not inherit.
func demoIn(t *testing.T, binary string) *exec.Cmd {
	demo := exec.CommandContext(t.Context(), binary, "demo")
	demo.Dir = t.TempDir()
	demo.Env = append(os.Environ(), "TMPDIR="+demo.Dir, "TAPEDECK_CONFIG=missing.toml")
	return demo
}

func signalUnderLoad(t *testing.T, demo *exec.Cmd, signal os.Signal) (out string) {
	stdout, err := demo.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	// Members inherit this pipe, so it ends only when the last of them has.
	family, inherited, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer family.Close()
	demo.ExtraFiles = []*os.File{inherited}
	if err := errors.Join(demo.Start(), inherited.Close()); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stdout); !strings.Contains(out, "Recording") && lines.Scan(); {
		out += lines.Text() + "\n"
	}
	runDirs, _ := filepath.Glob(filepath.Join(demo.Dir, "tapedeck-*"))
	for _, dir := range runDirs { // a killed demo cannot remove its run directory
		t.Cleanup(func() { _ = os.RemoveAll(filepath.Join("/dev/shm", filepath.Base(dir))) })
	}
	if err := demo.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
	if err := demo.Wait(); err == nil || !strings.Contains(out, "Recording") {
		t.Fatalf("it ended with %v after\n%s", err, out)
	}
	_ = family.SetReadDeadline(time.Now().Add(30 * time.Second))
	if _, err := io.ReadAll(family); err != nil {
		t.Fatalf("a member outlives the demo: %v", err)
	}
	return out
}

// expectGone waits for every port that the demo named to be free.
func expectGone(t *testing.T, out string) {
	addresses := loopback.FindAllString(out, -1)
	if len(addresses) < 3 {
		t.Fatalf("too few addresses in\n%s", out)
	}
	for deadline := time.Now().Add(30 * time.Second); len(addresses) > 0; time.Sleep(10 * time.Millisecond) {
		if listener, err := net.Listen("tcp", addresses[0]); err == nil {
			listener.Close()
			addresses = addresses[1:]
		} else if time.Now().After(deadline) {
			t.Fatalf("a member is still running: %v", err)
		}
	}
}

func expectEmpty(t *testing.T, dir string) {
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
