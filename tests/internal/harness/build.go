package harness

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	presentBinary  = sync.OnceValues(build)
	releasedBinary = sync.OnceValues(func() (string, error) {
		if buildDir == "" {
			return "", errNoMain
		}
		return released.Build(context.Background(), buildDir)
	})
)

// Binary is the path of the present tree's clusterctl. It has the race detector if the test has.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := presentBinary()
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

func build() (string, error) {
	if buildDir == "" {
		return "", errNoMain
	}
	module, err := process.Output(exec.Command("go", "env", "GOMOD"))
	if err != nil {
		return "", err
	}
	root, binary := filepath.Dir(strings.TrimSpace(string(module))), filepath.Join(buildDir, "clusterctl")
	// Listing the sources makes "go test" drop its cached result when one of them changes.
	for _, dir := range []string{"archive", "cluster", "consensus", "replay", "transport"} {
		_ = filepath.WalkDir(filepath.Join(root, dir), func(string, fs.DirEntry, error) error { return nil })
	}
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", Race), "-buildvcs=false", "-ldflags=-w",
		"-o", binary, "./cluster/cmd/clusterctl")
	cmd.Dir = root
	if _, err := process.Output(cmd); err != nil {
		return "", fmt.Errorf("build clusterctl: %w", err)
	}
	return binary, nil
}
