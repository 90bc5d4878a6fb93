package sim

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// This file has the faults that strike a member's process or its machine.

func killOne(_ *injection, s *seat) func() {
	kill(s.node)
	return s.start
}

func killAtCall(in *injection, s *seat) func() {
	in.haltAtCall(s, false)
	return killOne(in, s)
}

func killAll(in *injection) func() {
	if !in.takeUpTo(len(in.site.seats), 2) {
		return nil
	}
	kill(nodesOf(in.held)...)
	return in.startHeld
}

// stop kills a member that is not done by the end of the fault, as a service manager would.
func stop(_ *injection, s *seat) func() {
	s.process.stop()
	return s.restart
}

func (n *node) restart() {
	kill(n)
	n.start()
}

func powerLoss(in *injection, s *seat) func() {
	losePower(in.random, s.node)
	return s.start
}

func powerLossAtCall(in *injection, s *seat) func() {
	in.haltAtCall(s, true)
	return powerLoss(in, s)
}

func powerLossMajority(in *injection) func() {
	majority := in.site.size/2 + 1
	if !in.takeUpTo(majority, majority) {
		return nil
	}
	losePower(in.random, nodesOf(in.held)...)
	return in.startHeld
}

// powerLossAll needs every member, so it first ends the faults that have one.
func powerLossAll(in *injection) func() {
	in.round.endWhere(func(other *injection) bool { return other.site == in.site && len(other.held) > 0 })
	if !in.takeUpTo(len(in.site.seats), in.site.size) {
		return nil
	}
	losePower(in.random, nodesOf(in.held)...)
	return in.startHeld
}

// takeUpTo takes so many members, and reports whether there were enough.
func (in *injection) takeUpTo(most, least int) bool {
	for range most {
		in.take(anySeat)
	}
	return len(in.held) >= least
}

func (in *injection) startHeld() {
	for _, s := range in.held {
		s.start()
	}
}

// haltAtCall halts a process just before one of its next changes to the disk, most often one
// of its next syncs. Any other fault finds a member waiting, never between two such steps. If the
// member is too idle for that, it returns with the process still running.
func (in *injection) haltAtCall(s *seat, silently bool) {
	p, halted := s.process, make(chan crashfs.Op, 1)
	onlySyncs := in.random.IntN(3) > 0
	var left atomic.Int32
	left.Store(1 + in.random.Int32N(4))
	p.onDiskCall.Store(new(func(op crashfs.Op) {
		counts := op == crashfs.Sync || op.Changes() && !onlySyncs
		if !counts || left.Add(-1) != 0 {
			return
		}
		// A real call takes time, in which the other goroutines send what they have.
		for range 20 {
			runtime.Gosched()
		}
		p.halt(silently)
		halted <- op
	}))
	select {
	case op := <-halted:
		in.detail = " before " + string(op)
	case <-time.After(400 * ms):
		in.detail = " while idle"
	}
}

// handover asks for one, which other faults may defeat. It impairs no member.
func handover(in *injection) func() {
	s := in.choose(func(s *seat) bool { return s.running() && !s.leads() })
	if s == nil {
		return nil
	}
	in.targets, in.detail = nil, " to "+s.name
	return in.ask(func(ctx context.Context) error {
		_, err := in.site.operator.TransferLeader(ctx, s.name)
		return err
	})
}

// ask makes an operator's call while the fault lasts. The fault counts only if the call succeeds.
func (in *injection) ask(call func(context.Context) error) (undo func()) {
	ctx, cancel := context.WithCancel(in.round.t.Context())
	var asking sync.WaitGroup
	asking.Go(func() { in.void = call(ctx) != nil })
	return func() {
		cancel()
		asking.Wait()
	}
}

// clockJump sets a member's wall clock off, and back again. It is the same member all through a
// round, since two wrong clocks of three are a majority.
func clockJump(in *injection) func() {
	site := in.site
	s := in.choose(func(s *seat) bool { return cmp.Or(site.wrongClock, s) == s && s.skew.Load() == 0 })
	if s == nil || site.size == 1 {
		return nil
	}
	site.wrongClock = s
	skew := workload.Pick(in.random, []time.Duration{time.Second, time.Hour, 400 * 24 * time.Hour})
	if in.random.IntN(2) == 0 {
		skew = -skew
	}
	in.detail = " by " + skew.String()
	s.skew.Store(int64(skew))
	return func() { s.skew.Store(0) }
}
