package sim

import (
	"context"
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

// TestMain builds the tests again with the changes that productOverlay makes, and runs those.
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
	changes, err := productOverlay(dir)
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

var syncImport = regexp.MustCompile(`(?m)^(\t|import )"sync"$`)

const importSeam = `import ("github.com/tapedeck/tapedeck/tests/sim/seam";`

// seams are the lines that the simulation's build changes.
var seams = []overlay.Seam{
	// Every write of Raft's, which bbolt makes to a real file, waits for the simulated disk.
	{File: "consensus/store.go", Old: "err := do()\n", New: "_ = s.fs.Allocate(s.dir, 0); err := do()\n"},
	{File: "transport/inprocess.go", Old: "import (", New: importSeam},
	{File: "transport/inprocess.go", Old: "\t*net.UnixConn", New: "\tseam.UnixConn"},
	{File: "transport/inprocess.go", Old: "descriptors, err := socketPair()", New: "a, b := seam.Pair(); " +
		"return inProcess{a, ownAddress(address)}, inProcess{b, ownAddress(address)}, nil; var descriptors [2]int"},
	{File: "transport/dialer.go", Old: "import (", New: importSeam},
	{File: "transport/dialer.go", Old: "route.dial(ctx)", New: "route.dial(seam.ForStream(ctx, path))"},
	{File: "transport/dialer.go", Old: "r.RequestURI = ", New: "seam.Request(d.From, r.URL.Path); r.RequestURI = "},
}

// productOverlay gives the product the locks of package durable, and the seams. Every line keeps its number.
func productOverlay(dir string) (path string, err error) {
	files, err := overlay.Sources("../../archive", "../../cluster", "../../consensus", "../../replay", "../../transport")
	if err != nil {
		return "", err
	}
	for path, source := range files {
		files[path] = syncImport.ReplaceAll(source, []byte(`${1}sync "github.com/tapedeck/tapedeck/tests/sim/durable"`))
	}
	if err := files.Cut("../..", seams...); err != nil {
		return "", err
	}
	return files.Write(dir)
}
