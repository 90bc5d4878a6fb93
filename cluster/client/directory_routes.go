package client

// This file has what the rest of the client asks the directory about its routes.

import (
	"context"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/transport"
)

// routeTo says how to reach a member of the site in use.
func (d *directory) routeTo(id catalog.MemberID) transport.Target {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.here.target(id)
}

// isDetour reports whether a target's address is not known to lead straight to its member.
func (d *directory) isDetour(to transport.Target) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.here.routes.answers[to.Address] != to.Member
}

// unproven lists the members that would be reached through another, at the addresses that they advertise.
func (d *directory) unproven() (targets []transport.Target) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, member := range d.here.routes.members {
		to := d.here.target(member.ID)
		if d.here.routes.answers[to.Address] != member.ID && to.Address != member.Address {
			to.Address = member.Address
			targets = append(targets, to)
		}
	}
	return targets
}

func (d *directory) isUnpromising(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.unpromising(address)
}

func (d *directory) isAdvertised(address string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.here.routes.advertises(address)
}

// awaitDirect gives a member that was just heard of a moment to answer itself, which would spare a relay.
func (d *directory) awaitDirect(ctx context.Context, id catalog.MemberID) {
	ctx, cancel := context.WithTimeout(ctx, roundGrace)
	defer cancel()
	_ = d.learned.Await(ctx, func() bool { return !d.isDetour(d.routeTo(id)) })
}

// hasWayAround reports whether an address has stopped answering while some other does.
func (d *directory) hasWayAround(used transport.Target) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.here.routes.answers[used.Address] == "" && len(d.here.routes.working()) > 0
}

// hasShortcut reports whether a member that is reached through another has since answered at an address of its own.
func (d *directory) hasShortcut(used transport.Target) bool {
	best := d.routeTo(used.Member)
	return best.Address != used.Address && d.isDetour(used) && !d.isDetour(best)
}
