package store

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
)

// rewriteStep moves a file's content to another name and adds to it, so running it twice would show.
func rewriteStep(from, to string) formatStep {
	return formatStep{from + " to " + to, func(fsys vfs.FS, dir string) error {
		content, err := vfs.ReadFile(fsys, filepath.Join(dir, from))
		if errors.Is(err, fs.ErrNotExist) {
			return fsys.SyncDir(dir)
		} else if err == nil {
			err = vfs.ReplaceFile(fsys, filepath.Join(dir, to), append(content, to...))
		}
		if err != nil {
			return err
		}
		return errors.Join(fsys.RemoveAll(filepath.Join(dir, from)), fsys.SyncDir(dir))
	}}
}

var (
	testSteps  = []formatStep{rewriteStep("a", "b"), rewriteStep("b", "a")}
	unmigrated = crashfs.Image{formatFile: "tapedeck 1\n", "a": "a"}
	migrated   = crashfs.Image{formatFile: "tapedeck 3\n", "a": "aba"}
)

func finishMigration(t *testing.T, image crashfs.Image) {
	t.Helper()
	dir := dirWith(t, image)
	if image["a"] != "a" && checkFormat(vfs.OS(), dir) == nil {
		t.Fatalf("the release before would open %q", image)
	}
	_, err := migrate(vfs.OS(), dir, testSteps, false)
	must(t, err)
	if got := filesIn(t, dir); !maps.Equal(got, migrated) {
		t.Fatalf("%q became %q", image, got)
	}
}

func TestMigrationSurvivesACrashOrAnErrorAtEveryCall(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for failing := 1; ; failing++ {
		dir, calls := dirWith(t, unmigrated), 0
		fsys, err := crashfs.New(dir)
		must(t, err)
		fsys.Before = func(crashfs.Op, string) error {
			if calls++; calls != failing {
				return nil
			}
			for _, loss := range []crashfs.Loss{crashfs.Nothing, crashfs.Everything, crashfs.Holes, crashfs.Some, crashfs.Some} {
				finishMigration(t, fsys.Crash(loss, random))
			}
			return syscall.EIO
		}
		if _, err = migrate(fsys, dir, testSteps, false); calls < failing {
			if got := fsys.Crash(crashfs.Everything, nil); err != nil || !maps.Equal(got, migrated) {
				t.Fatalf("a whole run made only %q durable: %v", got, err)
			}
			return
		}
		if !errors.Is(err, syscall.EIO) {
			t.Fatalf("the error of call %d became %v", failing, err)
		}
		finishMigration(t, fsys.Crash(crashfs.Nothing, nil))
	}
}

func TestDryRunAndRepeatedMigrationWriteNothing(t *testing.T) {
	for _, c := range []struct {
		image  crashfs.Image
		dryRun bool
		steps  []string
	}{{unmigrated, true, []string{"a to b", "b to a"}}, {migrated, false, nil}} {
		dir := dirWith(t, c.image)
		plan, err := migrate(vfs.OS(), dir, testSteps, c.dryRun)
		entries, _ := vfs.OS().ReadDir(dir)
		if err != nil || !slices.Equal(plan.Steps, c.steps) || !maps.Equal(filesIn(t, dir), c.image) || len(entries) != len(c.image) {
			t.Errorf("%s: planned %+v, %v", strings.TrimSpace(c.image[formatFile]), plan, err)
		}
	}
}
