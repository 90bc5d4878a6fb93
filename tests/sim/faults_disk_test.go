package sim

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing/synctest"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// This file has the faults that strike a member's data.

// fullDisk leaves less than the reserve, or nothing at all. Only the second may stop the member.
func fullDisk(in *injection, s *seat) func() {
	if in.random.IntN(2) == 0 {
		in.detail = ", within the reserve"
		s.disk.Fill(diskReserve * 3 / 4)
		return s.disk.Unfill
	}
	s.disk.Fill(0)
	in.noRoom = true
	s.starved = s.process
	return s.disk.Unfill
}

// replace joins a newcomer for the seat of a member that is alive, or dead for good.
func replace(in *injection, old *seat) func() {
	heir := &seat{node: in.round.world.addNode(in.site), expendable: true}
	heir.config.Replace, heir.config.Join = old.name, in.site.addresses()
	in.site.seats = append(in.site.seats, heir)
	old.leaving, old.expendable = true, false
	in.detail = " with " + heir.name
	if in.random.IntN(2) == 0 {
		in.detail += ", dead"
		kill(old.node)
		in.held = nil // so it stays taken, and nobody starts it
	}
	heir.start()
	return nothingToUndo
}

func wipe(_ *injection, s *seat) func() {
	kill(s.node)
	s.disk.Restore(dataDir, &crashfs.Backup{})
	s.backup = nil
	return s.start
}

// takeBackup copies the directory of a member that is running, as a snapshot of its volume would.
func (in *injection) takeBackup(s *seat) *crashfs.Backup {
	synctest.Wait() // nobody is in the middle of a write
	backup, err := s.disk.Backup(dataDir)
	in.round.world.must(err)
	return backup
}

// restore puts back a backup from the fault's beginning, or from an earlier one's.
func restore(in *injection, s *seat) func() {
	if in.random.IntN(2) == 0 || s.backup == nil {
		s.backup = in.takeBackup(s)
	}
	reboots := in.random.IntN(2) == 0
	return func() {
		kill(s.node)
		if reboots {
			losePower(in.random, s.node)
		}
		s.disk.Restore(dataDir, s.backup)
		s.start()
	}
}

// copyDirectory moves a member to a copy of its directory, which lacks nothing.
func copyDirectory(in *injection, s *seat) func() {
	kill(s.node)
	s.disk.Restore(dataDir, in.takeBackup(s))
	return s.start
}

// files lists those in the data directory that end in a suffix, each recording's in order.
func (n *node) files(suffix string) []string {
	return slices.DeleteFunc(n.disk.Files(dataDir), func(path string) bool {
		return !strings.HasSuffix(path, suffix) || strings.Contains(path, "set-aside")
	})
}

// flip damages one of the files, and reports whether there was anything to damage.
func (in *injection) flip(s *seat, paths ...string) bool {
	if len(paths) == 0 {
		return false
	}
	path := workload.Pick(in.random, paths)
	offset, err := s.disk.FlipBit(path, in.random)
	if err != nil {
		return false // it is blank, or was just purged
	}
	in.detail += fmt.Sprintf(" at byte %d of %s", offset, path)
	return true
}

// rotSegment damages a file whatever else is happening to its member.
func rotSegment(in *injection) func() {
	if s := in.choose(expendable); s != nil && in.flip(s, s.files(".seg")...) {
		return nothingToUndo
	}
	return nil
}

// rotAndLosePower damages each recording's newest segment, whose end only the lost mark file knew.
func rotAndLosePower(in *injection, s *seat) func() {
	losePower(in.random, s.node)
	segments := s.files(".seg")
	for i, path := range segments {
		if i == len(segments)-1 || filepath.Dir(segments[i+1]) != filepath.Dir(path) {
			in.flip(s, path)
		}
	}
	return s.start
}

// rotMetadata damages the catalog, the Raft state or an index. The member may have to rejoin.
func rotMetadata(in *injection, s *seat) func() {
	paths := s.files(workload.Pick(in.random, []string{"catalog.db", "raft/raft.db", ".snap", ".idx"}))
	if len(paths) == 0 {
		return nil
	}
	kill(s.node)
	in.flip(s, paths...)
	s.backup = nil
	return s.start
}
