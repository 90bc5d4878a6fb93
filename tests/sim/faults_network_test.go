package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// This file has the faults of the network.

func (in *injection) hold(matches func(memnet.Flow) bool) (release func()) {
	return in.round.world.network.Hold(matches)
}

func betweenMembers(f memnet.Flow) bool { return f.From != clientHost && f.To != clientHost }

// isolate cuts a member off from everyone.
func isolate(in *injection, s *seat) func() { return in.hold(touching(s.node)) }

// partition parts a minority from the other members. Clients still reach both sides.
func partition(in *injection) func() {
	var side []memnet.Host
	for range 1 + in.random.IntN(max(in.site.size/2, 1)) {
		if s := in.choose(anySeat); s != nil {
			side = append(side, s.host)
		}
	}
	return in.hold(func(f memnet.Flow) bool {
		return betweenMembers(f) && slices.Contains(side, f.From) != slices.Contains(side, f.To)
	})
}

// oneWay makes a member deaf or mute to the other members.
func oneWay(in *injection, s *seat) func() {
	if in.random.IntN(2) == 0 {
		in.detail = ", deaf"
		return in.hold(func(f memnet.Flow) bool { return betweenMembers(f) && f.To == s.host })
	}
	in.detail = ", mute"
	return in.hold(func(f memnet.Flow) bool { return betweenMembers(f) && f.From == s.host })
}

// cutLink parts two members, which both still reach the others.
func cutLink(in *injection) func() {
	if len(in.site.seats) < 2 {
		return nil
	}
	a, b := touching(in.choose(anySeat).node), touching(in.choose(anySeat).node)
	return in.hold(func(f memnet.Flow) bool { return a(f) && b(f) })
}

// cutClients keeps a member's answers from the clients, and half the time their requests from it.
func cutClients(in *injection, s *seat) func() {
	own, both := touching(s.node), in.random.IntN(2) == 0
	return in.hold(func(f memnet.Flow) bool { return own(f) && (f.To == clientHost || both && f.From == clientHost) })
}

// stalling holds only those of a member's connections that were upgraded on one path.
func stalling(path string) func(*injection, *seat) func() {
	return func(in *injection, s *seat) func() {
		own := touching(s.node)
		return in.hold(func(f memnet.Flow) bool { return own(f) && strings.HasPrefix(f.Purpose, path) })
	}
}

func delay(in *injection, s *seat) func() {
	most := workload.Pick(in.random, []time.Duration{10 * time.Millisecond, 100 * time.Millisecond, time.Second})
	in.detail = " of up to " + most.String()
	return in.round.world.network.Delay(touching(s.node), most)
}

// reset breaks a member's connections: with the other members, with the clients, or all.
func reset(in *injection, s *seat) func() {
	own, which := touching(s.node), in.random.IntN(3)
	broken := in.round.world.network.Reset(func(f memnet.Flow) bool {
		return own(f) && (which == 0 || betweenMembers(f) == (which == 1))
	})
	if broken == 0 {
		return nil
	}
	return nothingToUndo
}
