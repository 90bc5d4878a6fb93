package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tapedeck/tapedeck/tests/internal/process"
	"github.com/tapedeck/tapedeck/tests/internal/released"
)

// buildDir holds the programs. Main makes it and removes it.
var buildDir string

var errNoMain = errors.New("TestMain must call harness.Main")

// Each program is built on first use, and once for all the tests of a package.
var (
	plainBinary    = sync.OnceValues(func() (string, error) { return build(false) })
	racedBinary    = sync.OnceValues(func() (string, error) { return build(true) })
	releasedBinary = sync.OnceValues(func() (string, error) {
		if buildDir == "" {
			return "", errNoMain
		}
		return released.Build(context.Background(), buildDir)
	})
)

// racedTests has the names of the running tests that called DetectRaces.
var racedTests sync.Map

// DetectRaces gives a top-level test and its subtests a clusterctl that is built with the race detector, if
// TAPEDECK_TEST_RACE asks for that, as "make test" does. Such members take more CPU, so only a few broad tests
// call it. Tests that are themselves built with the detector all get such members.
func DetectRaces(t *testing.T) {
	if os.Getenv("TAPEDECK_TEST_RACE") != "" {
		racedTests.Store(t.Name(), true)
		t.Cleanup(func() { racedTests.Delete(t.Name()) })
	}
}

// Binary is the path of the present tree's clusterctl.
func Binary(t testing.TB) string {
	t.Helper()
	topLevel, _, _ := strings.Cut(t.Name(), "/")
	binary := plainBinary
	if _, asked := racedTests.Load(topLevel); asked || Race {
		binary = racedBinary
	}
	path, err := binary()
	Must(t, err)
	return path
}

// ReleasedBinary is the path of the last release's clusterctl. It skips the test if the git history is not there.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	path, err := releasedBinary()
	if errors.Is(err, released.ErrNoHistory) {
		t.Skip(err)
	}
	Must(t, err)
	return path
}

func build(race bool) (string, error) {
	if buildDir == "" {
		return "", errNoMain
	}
	module, err := process.Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	root, binary := filepath.Dir(strings.TrimSpace(string(module))), filepath.Join(buildDir, "clusterctl")
	if race {
		binary = filepath.Join(buildDir, "race", "clusterctl")
	}
	// Listing the sources makes "go test" drop its cached result when one of them changes.
	for _, dir := range []string{"archive", "cluster", "consensus", "replay", "transport"} {
		_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
	}
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-ldflags=-w",
		"-o", binary, "./cluster/cmd/clusterctl")
	cmd.Dir = root
	if _, err := process.Output(cmd); err != nil {
		return "", fmt.Errorf("build clusterctl: %w", err)
	}
	return binary, nil
}
