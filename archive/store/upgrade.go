package store

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
)

// unfinishedLine follows the version in FORMAT while the step to that version is under way. So the
// release before refuses the directory as newer, and this one as unmigrated.
const unfinishedLine = "migrating\n"

// formatStep takes a directory to the next format. Its run must finish the job from any state that
// a crash in an earlier run can leave, and sync all that it changed.
type formatStep struct {
	summary string
	run     func(fsys vfs.FS, dir string) error
}

// formatSteps[n] leads from format n+1.
var formatSteps [formatVersion - 1]formatStep

// Migration is what Upgrade did, or would do.
type Migration struct {
	From int `json:"from"`
	To   int `json:"to"`
	// Steps says what each step does. It is empty if the directory was in the newest format.
	Steps []string `json:"steps"`
}

// Upgrade brings a directory that no process has open to this release's format. After a crash or an
// error, run it again. A dry run, or one with nothing to do, writes nothing.
func Upgrade(dir string, dryRun bool) (Migration, error) {
	return migrate(vfs.OS(), dir, formatSteps[:], dryRun)
}

func migrate(fsys vfs.FS, dir string, steps []formatStep, dryRun bool) (Migration, error) {
	unlock, err := lockIdle(dir, unix.LOCK_SH)
	if err != nil {
		return Migration{}, err
	}
	plan, err := planMigration(fsys, dir, steps)
	unlock()
	if err != nil || dryRun || plan.From == plan.To {
		return plan, err
	}
	lock, err := lockDir(fsys, dir)
	if err != nil {
		return Migration{}, err
	}
	defer lock.Close()
	plan, err = planMigration(fsys, dir, steps)
	if err != nil { // another run may have come between the locks
		return plan, err
	}
	path := filepath.Join(dir, formatFile)
	for version := plan.From; version < plan.To; version++ {
		line := fmt.Sprintf(formatLine, version+1)
		err = vfs.ReplaceFile(fsys, path, []byte(line+unfinishedLine))
		if err == nil {
			err = steps[version-1].run(fsys, dir)
		}
		if err == nil {
			err = vfs.ReplaceFile(fsys, path, []byte(line))
		}
		if err != nil {
			return plan, fmt.Errorf("migrate %s to format %d: %w; remove the cause and run it again",
				dir, version+1, err)
		}
	}
	return plan, nil
}

func planMigration(fsys vfs.FS, dir string, steps []formatStep) (Migration, error) {
	format, err := readFormat(fsys, dir, len(steps)+1)
	if err != nil {
		return Migration{}, err
	}
	plan := Migration{From: format.version, To: len(steps) + 1, Steps: []string{}}
	if format.unfinished {
		plan.From--
	}
	for _, step := range steps[plan.From-1:] {
		plan.Steps = append(plan.Steps, step.summary)
	}
	return plan, nil
}

// directoryFormat is the content of FORMAT.
type directoryFormat struct {
	version    int
	unfinished bool
}

// readFormat refuses a version above newest. Without the file, its error is fault.NotFound.
func readFormat(fsys vfs.FS, dir string, newest int) (format directoryFormat, err error) {
	path := filepath.Join(dir, formatFile)
	content, err := vfs.ReadFile(fsys, path)
	if errors.Is(err, fs.ErrNotExist) {
		return format, fault.New(fault.NotFound,
			"%s is not a Tapedeck data directory, since it has no %s file; check the path", dir, formatFile)
	} else if err != nil {
		return format, fmt.Errorf("read the data directory: %w", err)
	}
	format.unfinished = strings.Contains(string(content), strings.TrimSpace(unfinishedLine))
	_, err = fmt.Sscanf(string(content), formatLine, &format.version)
	stepToFirst := format.version == 1 && format.unfinished // no step leads there
	if err != nil || format.version < 1 || stepToFirst {
		return format, fault.New(fault.Damaged,
			"%s does not name a Tapedeck format; check the data directory's path, or restore the file from a peer",
			path)
	}
	if format.version > newest {
		return format, fault.New(fault.NewerFormat,
			"the data directory %s has format version %d and this release reads %d; run a later release",
			dir, format.version, newest)
	}
	return format, nil
}

func errUnmigrated(dir string) error {
	return fault.New(fault.Conflict,
		"the data directory %s is in an earlier format; run \"clusterctl archive migrate\" on it", dir)
}
