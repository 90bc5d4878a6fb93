package released

import (
	"context"
	"errors"
	"os/exec"
	"testing"
)

// The upgrade test covers a build that succeeds, since it runs the result.

func wantNoHistory(t *testing.T) {
	t.Helper()
	if _, err := Build(t.Context(), t.TempDir()); !errors.Is(err, ErrNoHistory) {
		t.Fatalf("got %v, want ErrNoHistory", err)
	}
}

func TestThereIsNoHistoryWithoutGit(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	wantNoHistory(t)
}

func TestThereIsNoHistoryOutsideARepository(t *testing.T) {
	t.Chdir(t.TempDir())
	wantNoHistory(t)
}

func TestThereIsNoHistoryInARepositoryThatLacksTheCommit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	t.Chdir(t.TempDir())
	if _, err := run(t.Context(), ".", "git", "init"); err != nil {
		t.Fatal(err)
	}
	wantNoHistory(t)
}

func TestAnInterruptionIsNotTakenForAMissingHistory(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Build(ctx, t.TempDir())
	if !errors.Is(err, context.Canceled) || errors.Is(err, ErrNoHistory) {
		t.Fatalf("got %v, want only the cancellation", err)
	}
}
