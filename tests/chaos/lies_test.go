//go:build linux

package chaos

import (
	"errors"
	"os"
	"slices"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// This file has the faults in which a directory is not what its member left there.

const exitCopy = 79

// backup is a copy of a member's directory.
type backup struct {
	dir string
	of  catalog.MemberID
}

// copyDirectory takes a snapshot of a member that is running.
func (in *injection) copyDirectory(n *node) string {
	dir := in.t.TempDir()
	n.Freeze()
	defer n.Thaw()
	in.must(os.CopyFS(dir, os.DirFS(n.DataDir)))
	return dir
}

// restore puts back a backup from the fault's beginning, or from an earlier one's.
func restore(in *injection, n *node) func() {
	if n.mayExit == n.Process() || !n.hasCatalog() {
		return nil
	}
	if n.backup.of != n.ID() || in.random.IntN(2) == 0 {
		n.backup = backup{in.copyDirectory(n), n.ID()}
	}
	return func() {
		n.Kill()
		in.must(errors.Join(os.RemoveAll(n.DataDir), os.CopyFS(n.DataDir, os.DirFS(n.backup.dir))))
		if in.random.IntN(2) == 0 {
			in.must(os.RemoveAll(n.RunDir))
		}
		n.syncDisk()
		n.revive()
	}
}

// clone starts a copy beside its original. That must be in reach, or the copy would rightly take its seat.
func clone(in *injection) func() {
	inTheNetwork := func(other *injection) bool { return len(other.held) == 0 }
	if in.change != nil || slices.ContainsFunc(in.active, inTheNetwork) {
		return nil
	}
	n := in.take(func(n *node) bool {
		_, err := n.View()
		return n.mayExit != n.Process() && err == nil
	})
	if n == nil {
		return nil
	}
	args := []string{"serve", "--name", n.Name, "--data", in.copyDirectory(n), "--run-dir", in.t.TempDir(), "--listen", "127.0.0.1:0"}
	if got := harness.Spawn(in.t, harness.Command{Args: append(args, n.credentials...)}).Wait(); got.Code != exitCopy {
		in.t.Errorf("a copy of %s gave %+v", n.Name, got)
	}
	return func() {}
}
