//go:build linux

package chaos

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// stageVariable tells the second copy of the test binary whether it may mount.
const stageVariable = "CHAOS_STAGE"

// keepVariable names the folder for the evidence of a failure, which must outlive the run.
const keepVariable = "CHAOS_KEEP"

func mayMount() bool { return os.Getenv(stageVariable) == "mounts" }

// TestMain runs the tests in a second process, which as root has a mount namespace of its own. So
// however that one ends, its mounts go with it, and this one removes its members and files.
func TestMain(m *testing.M) {
	if os.Getenv(stageVariable) != "" {
		harness.Main(m)
	}
	if err := supervise(); err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func supervise() error {
	runtime.LockOSThread() // Pdeathsig follows the thread
	dir, err := os.MkdirTemp("", "tapedeck-chaos-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	changes, err := productOverlay(dir)
	if err != nil {
		return err
	}
	start := func(stage string, unshare uintptr) (*exec.Cmd, error) {
		cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), stageVariable+"="+stage, "TMPDIR="+dir, keepVariable+"="+os.TempDir(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -overlay="+changes)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM, Unshareflags: unshare}
		return cmd, cmd.Start()
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, interrupts...)
	cmd, err := start("mounts", syscall.CLONE_NEWNS)
	if errors.Is(err, syscall.EPERM) {
		cmd, err = start("plain", 0)
	}
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }()
	go func() { _ = cmd.Process.Signal(<-signals) }()
	return cmd.Wait()
}

var interrupts = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
