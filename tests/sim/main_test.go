package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/overlay"
	programs "github.com/tapedeck/tapedeck/tests/internal/process"
)

// rebuiltVariable is set for the test binary in which disks can take time.
const rebuiltVariable = "SIM_REBUILT"

// TestMain builds the tests again with the two changes that slowDiskOverlay makes, and runs those.
func TestMain(m *testing.M) {
	if os.Getenv(rebuiltVariable) != "" {
		os.Exit(m.Run())
	}
	if err := rebuildAndRun(); err != nil {
		fmt.Fprintln(os.Stderr, "sim:", err)
		os.Exit(1)
	}
}

func rebuildAndRun() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := os.MkdirTemp("", "tapedeck-sim-build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	changes, err := slowDiskOverlay(dir)
	if err != nil {
		return err
	}
	binary := filepath.Join(dir, "sim.test")
	info, _ := debug.ReadBuildInfo() // a test always has it
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	build := exec.CommandContext(ctx, "go", "test", "-c", "-o", binary, "-overlay", changes, "-vet=off",
		"-ldflags=-w", fmt.Sprintf("-race=%t", race))
	if _, err := programs.Output(build); err != nil {
		return err
	}
	tests := exec.CommandContext(ctx, binary, os.Args[1:]...)
	// A round's heap is small, so collecting it seldom saves time.
	tests.Env = slices.Concat([]string{"GOGC=400"}, os.Environ(), []string{rebuiltVariable + "=1"})
	if race {
		// Go 1.26 gives all of a bubble's timers one context in the race detector, which crashes if two threads
		// use it at once. Races are still found on one thread, since the detector goes by order and not by time.
		tests.Env = append(tests.Env, "GOMAXPROCS=1")
	}
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	return tests.Run()
}

var (
	syncImport = regexp.MustCompile(`(?m)^(\t|import )"sync"$`)
	// raftWrite is the place in consensus/store.go that every write of Raft's goes through.
	raftWrite = []byte("err := do()\n")
)

// slowDiskOverlay gives the product the locks of package durable. It also has Raft's writes, which bbolt
// makes to a real file, wait for the simulated disk. Every line keeps its number.
func slowDiskOverlay(dir string) (path string, err error) {
	files, err := overlay.Sources("../../archive", "../../cluster", "../../consensus", "../../replay", "../../transport")
	if err != nil {
		return "", err
	}
	raftWaits := false
	for path, source := range files {
		source = syncImport.ReplaceAll(source, []byte(`${1}sync "github.com/tapedeck/tapedeck/tests/sim/durable"`))
		if filepath.Base(filepath.Dir(path)) == "consensus" && bytes.Contains(source, raftWrite) {
			waiting := append([]byte("_ = s.fs.Allocate(s.dir, 0); "), raftWrite...)
			source, raftWaits = bytes.Replace(source, raftWrite, waiting, 1), true
		}
		files[path] = source
	}
	if !raftWaits {
		return "", errors.New("package consensus has changed how it writes; adjust raftWrite in main_test.go")
	}
	return files.Write(dir)
}
