//go:build linux

package chaos

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// kind is one sort of fault.
type kind struct {
	name   string
	weight int
	harm   check.Harm
	mounts bool
	// tried, if set, makes the kind a sickness that a round may begin with. It says which members it may
	// then strike.
	tried func(leads bool) bool
	// inject returns nil if the cluster's state leaves no target.
	inject func(*injection) (undo func())
}

var kinds = []kind{
	{name: "kill", weight: 6, inject: on(anyNode, kill)},
	{name: "kill-all", weight: 1, inject: killAll},
	{name: "terminate", weight: 2, inject: on(anyNode, terminate)},
	{name: "freeze", weight: 5, inject: on(anyNode, freeze)},
	{name: "partition", weight: 5, inject: partition},
	{name: "cut-link", weight: 2, inject: cutLink},
	{name: "one-way", weight: 4, inject: oneWay},
	{name: "cut-clients", weight: 2, inject: cutClients},
	{name: "drop-replies", weight: 2, inject: dropReplies},
	{name: "slow-link", weight: 3, inject: slowLink},
	{name: "power-loss", weight: 5, harm: check.LosesUnsynced, inject: on(anyNode, powerLoss)},
	{name: "power-loss-all", weight: 1, harm: check.LosesUnsynced, inject: powerLossAll},
	{name: "flip-segment", weight: 3, harm: check.Rots, inject: on(expendable, flipSegment)},
	{name: "rot-and-power-loss", weight: 3, harm: check.Rots, inject: on(expendable, rotAndLosePower)},
	{name: "flip-metadata", weight: 2, harm: check.Rots, inject: changing(flipMetadata)},
	{name: "full-disk", weight: 3, mounts: true, inject: on(anyNode, fullDisk)},
	{name: "failing-disk", weight: 2, harm: check.LosesUnsynced, mounts: true, inject: on(anyNode, failingDisk)},
	{name: "failing-writes", weight: 2, inject: on(anyNode, failingWrites)},
	{name: "restore", weight: 3, harm: check.LosesAll, inject: changing(restore)},
	{name: "clone", weight: 3, inject: clone},
	{name: "drop-syncs", weight: 5, harm: check.DropsSyncs, inject: dropSyncs},
	{name: "clock-jump", weight: 3, inject: clockJump},
	{name: "deaf-port", weight: 2, tried: onAnyMember, inject: deafPort},
	{name: "large-packets", weight: 2, tried: onAnyMember, inject: largePackets},
	{name: "thin-link", weight: 2, tried: onAFollower, inject: thinLink},
	{name: "forget", weight: 2, tried: onAnyMember, inject: forget},
	{name: "packet-loss", weight: 1, tried: onAnyMember, inject: packetLoss},
	{name: "stalling-disk", weight: 2, tried: onAnyMember, mounts: true, inject: on(anyNode, stallingDisk)},
	{name: "hung-disk", weight: 2, tried: onAnyMember, mounts: true, inject: on(anyNode, hungDisk)},
	{name: "no-inodes", weight: 1, tried: onAnyMember, mounts: true, inject: on(anyNode, noInodes)},
	{name: check.NoDescriptors, weight: 1, tried: onAnyMember, inject: on(anyNode, noDescriptors)},
	{name: "store-down", weight: 2, inject: troublingStore(1, coldtest.Busy)},
	{name: "store-flaky", weight: 2, inject: troublingStore(3, coldtest.Busy, coldtest.Cut, coldtest.Cut)},
	{name: "store-slow", weight: 1, inject: troublingStore(1, coldtest.Slow)},
	{name: "store-key", weight: 1, inject: expireKey},
	{name: "cut-sites", weight: 3, inject: cutSites},
	{name: "slow-sites", weight: 2, inject: slowSites},
	{name: "break-sites", weight: 2, inject: breakSites},
	{name: "switch", weight: 10, inject: switchSites},
	{name: "prefer", weight: 2, inject: prefer},
	{name: "handover", weight: 4, inject: handover},
	{name: "wipe", weight: 2, harm: check.LosesAll, inject: changing(wipe)},
	{name: "replace", weight: 2, harm: check.LosesAll, inject: changing(replace)},
}

func kindNamed(name string) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })]
}

// on makes a fault that takes one suitable member.
func on(suitable func(*node) bool, inject func(*injection, *node) func()) func(*injection) func() {
	return func(in *injection) func() {
		if n := in.take(suitable); n != nil {
			return inject(in, n)
		}
		return nil
	}
}

func kill(_ *injection, n *node) func() {
	n.Kill()
	return n.revive
}

func killAll(in *injection) func() {
	var members []*harness.Member
	for n := in.take(anyNode); n != nil; n = in.take(anyNode) {
		members = append(members, n.Member)
	}
	if members == nil {
		return nil
	}
	harness.Kill(members...)
	return func() {
		for _, n := range in.held {
			n.revive()
		}
	}
}

// terminate kills a member that is not done by the end of the fault, as a service manager would.
func terminate(_ *injection, n *node) func() {
	n.Process().Signal(syscall.SIGTERM)
	return n.restart
}

func (n *node) restart() {
	n.Kill()
	n.revive()
}

func freeze(_ *injection, n *node) func() {
	n.Process().Signal(syscall.SIGSTOP)
	return n.Thaw
}

func partition(in *injection) func() {
	var side []*harness.Member
	for range 1 + in.random.IntN(max(in.size/2, 1)) {
		side = append(side, in.choose(anyNode).Member)
	}
	return in.cluster.Isolate(side...)
}

func cutLink(in *injection) func() {
	if in.size == 1 {
		return nil
	}
	return in.cluster.Cut(in.choose(anyNode).Member, in.choose(anyNode).Member)
}

// oneWay makes a member deaf or mute to the other members.
func oneWay(in *injection) func() {
	name, deaf := in.choose(anyNode).Name, in.random.IntN(2) == 0
	return in.cluster.Hold(func(f harness.Flow) bool {
		return deaf && f.To == name && f.From != harness.Clients || !deaf && f.From == name && f.To != harness.Clients
	})
}

func cutClients(in *injection) func() { return in.cluster.CutClients(in.choose(anyNode).Member) }

func dropReplies(in *injection) func() { return in.cluster.DropReplies(in.choose(anyNode).Member) }

// background runs work until the fault is undone, or the round ends.
func (in *injection) background(work func(context.Context)) (undo func()) {
	ctx, cancel := context.WithCancel(in.t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	in.t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
	}
}

// slowLink lets a member's traffic through in bursts.
func slowLink(in *injection) func() {
	name := in.choose(anyNode).Name
	return in.background(func(ctx context.Context) {
		for workload.Pause(ctx, in.random, 5*time.Millisecond) {
			release := in.cluster.Hold(func(f harness.Flow) bool { return f.From == name || f.To == name })
			workload.Pause(ctx, in.random, 200*time.Millisecond)
			release()
		}
	})
}

func powerLoss(in *injection, n *node) func() {
	in.losePower(n)
	return n.revive
}

func powerLossAll(in *injection) func() {
	undo := killAll(in)
	for _, n := range in.held {
		in.losePower(n)
	}
	return undo
}

// flipSegment damages a file under a running member, which can then meet any other fault.
func flipSegment(in *injection, n *node) func() {
	segments := n.segments()
	in.random.Shuffle(len(segments), func(i, j int) { segments[i], segments[j] = segments[j], segments[i] })
	for _, path := range segments {
		data, _ := os.ReadFile(path) // it may just have been purged
		if in.flip(path, data) {
			in.release()
			in.held = nil
			return func() {}
		}
	}
	return nil
}

// rotAndLosePower damages each recording's newest segment, whose end only the lost mark file knew.
func rotAndLosePower(in *injection, n *node) func() {
	in.losePower(n)
	newest := map[string]string{}
	for _, path := range n.segments() {
		newest[filepath.Dir(path)] = path
	}
	for _, path := range slices.Sorted(maps.Values(newest)) {
		data, err := os.ReadFile(path)
		in.must(err)
		in.flip(path, data)
	}
	return n.revive
}

// flipMetadata damages the catalog, the Raft log or an index. The member may have to rejoin.
func flipMetadata(in *injection, n *node) func() {
	n.Kill()
	paths, _ := filepath.Glob(filepath.Join(n.DataDir, workload.Pick(in.random, []string{"catalog.db", "raft/*.db", "recordings/*/*.idx"})))
	if len(paths) > 0 {
		path := workload.Pick(in.random, paths)
		data, err := os.ReadFile(path)
		if in.must(err); in.flip(path, data) {
			return n.revive
		}
	}
	n.revive()
	return nil
}

// flip inverts one bit of a file that begins with data. It aims at bytes in use, which are seldom zero.
func (in *injection) flip(path string, data []byte) (done bool) {
	if !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return false
	}
	at := in.random.IntN(len(data))
	for data[at] == 0 {
		at = in.random.IntN(len(data))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = file.WriteAt([]byte{data[at] ^ 1<<in.random.IntN(8)}, int64(at))
	in.must(err)
	in.fault.Kind += fmt.Sprintf(" at byte %d of %s/%s", at, filepath.Base(filepath.Dir(path)), filepath.Base(path))
	return true
}

// fullDisk leaves less than the reserve, or nothing at all. Only the second may stop the member.
func fullDisk(in *injection, n *node) func() {
	if in.random.IntN(2) == 0 {
		return n.disk.Fill(harness.DiskReserve * 3 / 4)
	}
	in.fault.NoRoom = true
	free := n.disk.Fill(0)
	return func() {
		free()
		n.excuse()
	}
}

// excuse lets the member's process exit, now or later, because its writes have failed.
func (n *node) excuse() {
	n.mayExit = n.Process()
}

// failingDisk holds the member still for the shutdown. Otherwise ext4 may report success for a sync
// that races it and lose the data, which is a disk that lies and not one that fails.
func failingDisk(_ *injection, n *node) func() {
	n.Freeze()
	n.disk.Fail()
	n.Thaw()
	return func() {
		n.Kill()
		n.disk.Remount()
		n.revive()
	}
}

// failingWrites has the kernel refuse the member's writes beyond an offset, in every file.
func failingWrites(in *injection, n *node) func() {
	lift := n.limit(unix.RLIMIT_FSIZE, in.random.Uint64N(workload.SegmentSize))
	if lift == nil {
		return nil
	}
	return func() {
		lift()
		n.excuse()
	}
}

// limit lowers one of the kernel's limits on the member's process. It returns nil if the member was
// leaving, and has left.
func (n *node) limit(resource int, most uint64) (lift func()) {
	pid, before := n.Process().Pid(), unix.Rlimit{}
	if unix.Prlimit(pid, resource, nil, &before) != nil ||
		unix.Prlimit(pid, resource, &unix.Rlimit{Cur: most, Max: before.Max}, nil) != nil {
		return nil
	}
	return func() {
		if n.Running() {
			_ = unix.Prlimit(pid, resource, &before, nil)
		}
	}
}

// clockJump sets a member's wall clock off, and back again. It is the same member all through a
// round, since two wrong clocks of three are a majority.
func clockJump(in *injection) func() {
	n := in.choose(func(n *node) bool { return in.wrongClock == nil || in.wrongClock == n })
	if n == nil || in.size == 1 {
		return nil
	}
	in.wrongClock = n
	skew := workload.Pick(in.random, []time.Duration{time.Second, time.Hour, 400 * 24 * time.Hour})
	if in.random.IntN(2) == 0 {
		skew = -skew
	}
	in.must(os.WriteFile(n.clockFile(), []byte(skew.String()), 0o600))
	return func() { in.must(os.RemoveAll(n.clockFile())) }
}

func handover(in *injection) func() {
	n := in.choose(func(n *node) bool { return n.Name != in.status.Load().Leader })
	if n == nil {
		return nil
	}
	name, c := n.Name, in.operator
	return in.background(func(ctx context.Context) { _, _ = c.TransferLeader(ctx, name) }) // other faults may defeat it
}

// changing makes a fault that may cost an expendable member its seat.
func changing(inject func(*injection, *node) func()) func(*injection) func() {
	return func(in *injection) (undo func()) {
		if in.change == nil {
			if undo = on(expendable, inject)(in); undo != nil {
				in.change = in
			}
		}
		return undo
	}
}

func wipe(_ *injection, n *node) func() {
	n.Wipe()
	return n.revive
}

// replace joins a newcomer for the seat of a member that is alive, or dead for good.
func replace(in *injection, old *node) func() {
	c := in.cluster
	if old.leaving, old.expendable = true, false; in.random.IntN(2) == 0 {
		c.Forget(old.Member)
	}
	heir := in.adopt(in.site, c.Add(fmt.Sprint("n", len(in.nodes)+1), "--join", strings.Join(c.Addresses(), ","), "--replace", old.Name))
	heir.expendable = true
	heir.Spawn()
	return func() {}
}

// finishChange notes that the membership change is over, once the voters are the members that stay.
func (s *site) finishChange(active []*injection) {
	status := s.status.Load()
	if s.change == nil || slices.Contains(active, s.change) || status.call < s.change.until {
		return
	}
	if status.Changing || status.Leader == "" || len(status.Members) != s.size {
		return
	}
	for _, n := range s.present() {
		if n.leaving && n.taken || !n.leaving && !slices.ContainsFunc(status.Members, func(m client.Member) bool {
			return m.ID == n.ID() && m.Role != client.RoleLearner && (m.State != client.MemberDown || !slices.Contains(s.change.held, n))
		}) {
			return
		}
	}
	for _, n := range s.present() {
		if n.leaving {
			s.cluster.Forget(n.Member)
		}
	}
	s.change.ended()
	s.change = nil
}
