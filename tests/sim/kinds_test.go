package sim

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// kind is one sort of fault.
type kind struct {
	name   string
	weight int
	harm   check.Harm
	// grey faults leave a member half working, so no progress is demanded while one lasts.
	grey bool
	// changes means that it may cost a member its seat. An episode has at most one such fault.
	changes bool
	// twoSites means that it needs a standby.
	twoSites bool
	// instant faults have nothing to undo.
	instant bool
	// onLeader and onFollower, unless zero, give the kind a trial on such a member. They are the longest
	// that it may then hold up a producer or a reader.
	onLeader, onFollower time.Duration
	// inject returns nil if the cluster's state leaves no target.
	inject func(*injection) (undo func())
}

var kinds = []kind{
	{name: "kill", weight: 6, inject: taking(anySeat, killOne)},
	{name: "kill-at-call", weight: 3, inject: taking(anySeat, killAtCall)},
	{name: "kill-all", weight: 1, inject: killAll},
	{name: "stop", weight: 3, inject: taking(anySeat, stop)},
	{name: "power-loss", weight: 3, harm: check.LosesUnsynced, inject: taking(anySeat, powerLoss)},
	{name: "power-loss-at-call", weight: 3, harm: check.LosesUnsynced, inject: taking(anySeat, powerLossAtCall)},
	{name: "power-loss-majority", weight: 1, harm: check.LosesUnsynced, inject: powerLossMajority},
	{name: "power-loss-all", weight: 1, harm: check.LosesUnsynced, inject: powerLossAll},

	{name: "isolate", weight: 4, inject: choosing(isolate)},
	{name: "partition", weight: 5, inject: partition},
	{name: "one-way", weight: 4, inject: choosing(oneWay)},
	{name: "cut-link", weight: 3, grey: true, inject: cutLink},
	{name: "cut-clients", weight: 2, grey: true, inject: choosing(cutClients)},
	{name: "stall-raft", weight: 2, grey: true, inject: choosing(stalling("/v1/peer/raft"))},
	{name: "stall-live-data", weight: 2, grey: true, inject: choosing(stalling("/v1/peer/follow"))},
	{name: "delay", weight: 4, grey: true, inject: choosing(delay)},
	{name: "reset", weight: 5, instant: true, inject: choosing(reset)},

	{name: "deaf-port", weight: 2, onLeader: goal, onFollower: goal, inject: choosing(deafPort)},
	{name: "large-packets-to", weight: 1, onLeader: goal, onFollower: goal, inject: choosing(largePacketsTo)},
	{name: "large-packets-from", weight: 1, onLeader: goal, onFollower: goal, inject: choosing(largePacketsFrom)},
	{name: "slow-link", weight: 2, onFollower: goal, inject: choosing(slowLink)},
	{name: "forget-peers", weight: 1, onLeader: goal, onFollower: goal, inject: choosing(forgetPeers)},
	{name: "forget-clients", weight: 1, onLeader: goal, onFollower: goal, inject: choosing(forgetClients)},
	{name: "forget-all", weight: 1, onLeader: goal, inject: forgetAll},
	// Random losses can hold one message up on two paths in turn, and each path is given up by its own timer.
	{name: "packet-loss", weight: 1, onLeader: 2 * goal, onFollower: 2 * goal, inject: choosing(packetLoss)},
	{name: "heavy-packet-loss", weight: 1, grey: true, inject: choosing(heavyPacketLoss)},
	{name: "stalling-disk", weight: 2, onLeader: goal, onFollower: goal, inject: onQuickDisk(stallingDisk)},
	{name: "hung-disk", weight: 2, onLeader: goal, onFollower: goal, inject: onQuickDisk(hungDisk)},
	{name: check.NoDescriptors, weight: 1, onLeader: goal, onFollower: goal, inject: taking(anySeat, noDescriptors)},
	{name: "no-inodes", weight: 1, onLeader: goal, onFollower: goal, inject: taking(anySeat, noInodes)},

	{name: "prefer", weight: 2, inject: prefer},
	{name: "handover", weight: 5, inject: handover},
	{name: "clock-jump", weight: 2, inject: clockJump},
	{name: "full-disk", weight: 3, inject: taking(anySeat, fullDisk)},

	{name: "store-down", weight: 2, grey: true, inject: troublingStore(storeDown)},
	{name: "store-hung", weight: 1, grey: true, onLeader: goal, inject: troublingStore(storeHung)},
	{name: "store-slow", weight: 2, inject: troublingStore(storeSlow)},
	{name: "store-flaky", weight: 2, grey: true, inject: troublingStore(storeFlaky)},

	{name: "cut-sites", weight: 3, twoSites: true, inject: cutSites},
	{name: "slow-sites", weight: 2, twoSites: true, inject: slowSites},
	{name: "break-sites", weight: 2, twoSites: true, inject: breakSites},
	{name: "switch", weight: 4, twoSites: true, inject: switchSites},

	{name: "replace", weight: 2, harm: check.LosesAll, changes: true, inject: taking(expendable, replace)},
	{name: "wipe", weight: 2, harm: check.LosesAll, changes: true, inject: taking(expendable, wipe)},
	{name: "restore", weight: 2, harm: check.LosesAll, changes: true, inject: taking(expendable, restore)},
	{name: "copy-directory", weight: 1, harm: check.LosesAll, changes: true, inject: taking(expendable, copyDirectory)},
	{name: "rot-segment", weight: 2, harm: check.Rots, instant: true, inject: rotSegment},
	{name: "rot-and-power-loss", weight: 1, harm: check.Rots, inject: taking(expendable, rotAndLosePower)},
	{name: "rot-metadata", weight: 1, harm: check.LosesAll, changes: true, inject: taking(expendable, rotMetadata)},
}

func kindNamed(name string) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.name == name })]
}

// taking makes a fault that has one suitable member's process and disk to itself.
func taking(suitable func(*seat) bool, inject func(*injection, *seat) func()) func(*injection) func() {
	return func(in *injection) func() {
		if s := in.take(suitable); s != nil {
			return inject(in, s)
		}
		return nil
	}
}

// choosing makes a fault around any one member.
func choosing(inject func(*injection, *seat) func()) func(*injection) func() {
	return func(in *injection) func() { return inject(in, in.choose(anySeat)) }
}

func nothingToUndo() {}
