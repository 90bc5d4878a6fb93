//go:build linux

package chaos

import (
	"context"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// This file has the faults that leave a member sick, but not dead.

func deafPort(in *injection) func() { return in.cluster.DeafenPort(in.choose(anyNode).Member) }

func largePackets(in *injection) func() {
	m := in.choose(anyNode).Member
	if in.random.IntN(2) == 0 {
		in.fault.Kind += " to"
		return in.cluster.HoldLarge(harness.To(m))
	}
	in.fault.Kind += " from"
	return in.cluster.HoldLarge(harness.From(m))
}

// thinLink carries far less to a member than the producers send.
func thinLink(in *injection) func() {
	return in.cluster.Throttle(harness.To(in.choose(anyNode).Member), 20_000)
}

// forget has a firewall forget a member's connections: with the other members, with the clients, or all.
func forget(in *injection) func() {
	own := harness.Touching(in.choose(anyNode).Member)
	which := workload.Pick(in.random, []string{"peers", "clients", "all"})
	in.fault.Kind += " " + which
	return in.cluster.ForgetConnections(func(f harness.Flow) bool {
		return own(f) && (which == "all" || harness.BetweenMembers(f) == (which == "peers"))
	})
}

// packetLoss loses few packets, since the proxy stalls for each in turn where TCP would mend many at once.
func packetLoss(in *injection) func() {
	return in.cluster.LosePackets(harness.Touching(in.choose(anyNode).Member), 0.01)
}

func stallingDisk(_ *injection, n *node) func() {
	n.freeDisk = n.disk.KeepStalling(3*time.Second, 50*time.Millisecond)
	return n.freeDisk
}

func hungDisk(_ *injection, n *node) func() {
	n.freeDisk = n.disk.Hang()
	return n.freeDisk
}

func noInodes(in *injection, n *node) func() {
	in.fault.NoRoom = true
	return n.disk.UseUpInodes()
}

// noDescriptors leaves the member those that it has open, and lets it open no other.
func noDescriptors(_ *injection, n *node) func() { return n.limit(unix.RLIMIT_NOFILE, 0) }

// prefer sets or clears the preferred leader. The choice outlasts the fault.
func prefer(in *injection) func() {
	name, c := in.choose(anyNode).Name, in.operator
	// Other faults may defeat either call.
	if in.random.IntN(3) == 0 {
		in.fault.Kind += " no longer"
		return in.background(func(ctx context.Context) { _ = c.ClearPreferredLeader(ctx) })
	}
	return in.background(func(ctx context.Context) { _, _ = c.PreferLeader(ctx, name) })
}
