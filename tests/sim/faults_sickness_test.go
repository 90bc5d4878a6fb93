package sim

import (
	"context"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// This file has the faults that leave a member sick, but not dead.

// deafPort loses what is sent to a member's port, while the connections that it makes itself work. Half of
// the time nothing leaves that port either, as when TCP stops for want of acknowledgements.
func deafPort(in *injection, s *seat) func() {
	mute := in.random.IntN(2) == 0
	if mute {
		in.detail = ", and mute"
	}
	return in.hold(func(f memnet.Flow) bool {
		return !f.Datagram && (f.ToPort && f.To == s.host || mute && !f.ToPort && f.From == s.host)
	})
}

func largePacketsTo(in *injection, s *seat) func() {
	return in.round.world.network.HoldLarge(func(f memnet.Flow) bool { return f.To == s.host })
}

func largePacketsFrom(in *injection, s *seat) func() {
	return in.round.world.network.HoldLarge(func(f memnet.Flow) bool { return f.From == s.host })
}

// slowLink carries less to a member than the producers send.
func slowLink(in *injection, s *seat) func() {
	rate := workload.Pick(in.random, []int{10_000, 30_000, 60_000})
	in.detail = fmt.Sprintf(" of %d bytes a second", rate)
	return in.round.world.network.Throttle(func(f memnet.Flow) bool { return f.To == s.host }, rate)
}

// forgetPeers has a firewall forget a member's connections with the other members.
func forgetPeers(in *injection, s *seat) func() {
	own := touching(s.node)
	return in.round.world.network.Forget(func(f memnet.Flow) bool { return own(f) && betweenMembers(f) })
}

// forgetClients has a firewall forget the clients' connections with a member.
func forgetClients(in *injection, s *seat) func() {
	return in.round.world.network.Forget(func(f memnet.Flow) bool { return f.From == clientHost && f.To == s.host })
}

// forgetAll has a firewall forget every connection. That impairs no member more than the others.
func forgetAll(in *injection) func() {
	return in.round.world.network.Forget(func(memnet.Flow) bool { return true })
}

func packetLoss(in *injection, s *seat) func() {
	return in.round.world.network.Lose(touching(s.node), 0.01)
}

func heavyPacketLoss(in *injection, s *seat) func() {
	return in.round.world.network.Lose(touching(s.node), 0.15)
}

// onQuickDisk makes a fault that slows a disk down. Any other fault may strike the member meanwhile.
func onQuickDisk(takes func(*injection) func() time.Duration) func(*injection) func() {
	return func(in *injection) func() {
		s := in.choose(func(s *seat) bool { return s.slowness.Load() == nil })
		if s == nil {
			return nil
		}
		onlySyncs := in.random.IntN(2) == 0
		if onlySyncs {
			in.detail = ", in syncs"
		}
		return s.slowDown(onlySyncs, takes(in))
	}
}

func hungDisk(*injection) func() time.Duration { return always(time.Hour) }

func stallingDisk(in *injection) func() time.Duration {
	hangs := workload.Pick(in.random, []time.Duration{300 * ms, time.Second, 3 * time.Second})
	in.detail += fmt.Sprintf(", for %v at a time", hangs)
	return stallingFrom(time.Now(), hangs, 50*ms)
}

// noDescriptors fails every call of the member's that needs a new one.
func noDescriptors(in *injection, s *seat) func() {
	in.round.world.hadSlowDisk = true // the member waits for a descriptor
	freeFiles, freeSockets := s.disk.UseUpDescriptors(), in.round.world.network.UseUpDescriptors(s.host)
	return func() {
		freeFiles()
		freeSockets()
	}
}

func noInodes(in *injection, s *seat) func() {
	in.noRoom = true
	return s.disk.UseUpInodes()
}

// prefer sets or clears the preferred leader. The choice outlasts the fault, so leadership moves by itself
// at some later time. It impairs no member.
func prefer(in *injection) func() {
	s, operator := in.choose(anySeat), in.site.operator
	in.targets = nil
	if in.random.IntN(3) == 0 {
		in.detail = " nobody"
		return in.ask(operator.ClearPreferredLeader)
	}
	in.detail = " " + s.name
	return in.ask(func(ctx context.Context) error {
		_, err := operator.PreferLeader(ctx, s.name)
		return err
	})
}
