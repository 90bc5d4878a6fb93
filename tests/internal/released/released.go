// Package released builds the clusterctl of the last release from the git history, so that tests and
// benchmarks can run it beside the present one.
package released

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/tapedeck/tapedeck/tests/internal/process"
)

// Commit is the last release. Change it when the next one is made.
const Commit = "6cda6d40c01993df1531a4f47d3073408a8a64ce"

// ErrNoHistory means that Commit cannot be had here: git is not installed, the sources are not in a
// repository, or the repository lacks the commit, as a shallow clone does.
var ErrNoHistory = errors.New("the released commit is not in the git history here")

// Build writes the released clusterctl into dir, without the race detector, and returns its path.
// It reads the repository that holds the working directory, and changes nothing in it.
func Build(ctx context.Context, dir string) (string, error) {
	repository, err := findRepository(ctx)
	if err != nil {
		return "", err
	}
	binary, err := filepath.Abs(filepath.Join(dir, "clusterctl-released"))
	if err != nil {
		return "", err
	}
	sources, err := os.MkdirTemp("", "tapedeck-released-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(sources)

	if err := unpack(ctx, repository, sources); err != nil {
		return "", fmt.Errorf("unpack the released sources: %w", err)
	}
	// The sources are in a new folder each time. With -trimpath, Go's build cache serves them all the same.
	_, err = run(ctx, sources, "go", "build", "-race=false", "-trimpath", "-buildvcs=false",
		"-o", binary, "./cluster/cmd/clusterctl")
	if err != nil {
		return "", fmt.Errorf("build the released clusterctl: %w", err)
	}
	return binary, nil
}

// findRepository returns the top folder of the repository, if that has Commit.
func findRepository(ctx context.Context) (string, error) {
	top, err := run(ctx, ".", "git", "rev-parse", "--show-toplevel")
	if err == nil {
		_, err = run(ctx, ".", "git", "cat-file", "-e", Commit+"^{commit}")
	}
	switch {
	case ctx.Err() != nil:
		// A git that was interrupted says nothing about the history.
		return "", ctx.Err()
	case err != nil:
		return "", fmt.Errorf("%w: %w", ErrNoHistory, err)
	default:
		return strings.TrimSpace(string(top)), nil
	}
}

// unpack writes the files of Commit into dir.
func unpack(ctx context.Context, repository, dir string) error {
	zipped, err := run(ctx, repository, "git", "archive", "--format=zip", "-0", Commit)
	if err != nil {
		return err
	}
	files, err := zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}

// run returns a program's standard output, or an error with what the program complained of.
func run(ctx context.Context, dir, program string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = dir
	// A developer's Go workspace names the present sources, which must have no part in the build.
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	return process.Output(cmd)
}
