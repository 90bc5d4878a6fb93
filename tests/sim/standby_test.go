package sim

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
	"github.com/tapedeck/tapedeck/tests/sim/internal/memnet"
)

// This file has the second site, and the faults that need two.

func (r *round) addStandby() {
	standby := r.found(r.world.addSite("B", workload.Pick(r.random, []int{1, 3, 3})))
	r.world.startAll()
	options := client.StandbyOptions{Source: r.addresses(), Delay: new(workload.Pick(r.random, workload.StandbyDelays))}
	_, err := standby.operator.StartStandby(r.calls, options)
	r.world.must(err)
	r.standby = standby
	r.heal()
}

// acrossSites matches what the members of either site send to those of the other.
func (r *round) acrossSites() func(memnet.Flow) bool {
	from, to := hostsOf(r.machines), hostsOf(r.standby.machines)
	return func(f memnet.Flow) bool {
		return slices.Contains(from, f.From) && slices.Contains(to, f.To) ||
			slices.Contains(to, f.From) && slices.Contains(from, f.To)
	}
}

func hostsOf(nodes []*node) (hosts []memnet.Host) {
	for _, n := range nodes {
		hosts = append(hosts, n.host)
	}
	return hosts
}

// cutSites parts the sites, in both directions or in one. It impairs no member.
func cutSites(in *injection) func() {
	across := in.round.acrossSites()
	if in.random.IntN(2) == 0 {
		return in.hold(across)
	}
	in.detail = ", from " + in.site.name
	mute := hostsOf(in.site.machines)
	return in.hold(func(f memnet.Flow) bool { return across(f) && slices.Contains(mute, f.From) })
}

func slowSites(in *injection) func() {
	if in.random.IntN(2) == 0 {
		in.detail = ", thin"
		return in.round.world.network.Throttle(in.round.acrossSites(), 30_000)
	}
	return in.round.world.network.Delay(in.round.acrossSites(), 200*ms)
}

func breakSites(in *injection) func() {
	network, across := in.round.world.network, in.round.acrossSites()
	if in.random.IntN(2) == 0 {
		in.detail = ", silently"
		return network.Forget(across)
	}
	network.Reset(across)
	return nothingToUndo
}

// switchSites asks the standby for a planned switch, which the faults that follow meet at any step. The call may fail,
// and the switch then either goes through or leaves all as it was.
func switchSites(in *injection) func() {
	r := in.round
	if r.switching {
		return nil
	}
	r.switching = true
	promoted := r.standby.operator
	in.detail = " to " + r.standby.name
	return in.ask(func(ctx context.Context) error {
		err := r.Promote(ctx, promoted)
		r.world.logf("the promotion has returned: %v", err)
		return err
	})
}

// switchUnderFire strikes either site within the round trips that a switch takes.
func (s script) switchUnderFire() {
	if s.standby == nil {
		return
	}
	s.begin(nil, "switch")
	for range 1 + s.random.IntN(2) {
		s.pass(upTo(s.random, 10*ms, 40*ms, 100*ms))
		struck := workload.Pick(s.random, s.sites())
		s.begin(slices.Clone(struck.seats), "kill", "kill", "kill-at-call", "isolate", "kill-all", "power-loss", "cut-sites")
	}
	s.fadeOut()
}

// loseSite ends a round with a forced promotion, and returns the lanes that were in use meanwhile.
func (r *round) loseSite() []*workload.Lane {
	old, promoted := r.site, r.standby
	loss := workload.SiteLoss{
		Journal: r.Journal, Checks: r.checks(), Random: r.fork(), Gap: producersGap, Calls: r.calls, Await: r.await,
		Old: old.operator, New: promoted.operator, NewAddresses: promoted.addresses(),
		Both: r.world.clientOf(nodesOf(r.allSeats()), outwait),
		CutPath: func() func() {
			r.world.logf("the path between the sites is cut")
			return r.world.network.Hold(r.acrossSites())
		},
		LoseSite: func() func() { return r.takeAway(old) },
		Heal: func() {
			r.site, r.standby = promoted, old
			s := script{r, r.fork()}
			for range 3 {
				s.pass(upTo(s.random, 10*ms, 100*ms))
				s.begin(slices.Clone(workload.Pick(s.random, r.sites()).seats), "kill", "kill-at-call", "isolate", "cut-sites")
				s.fadeOut()
			}
			s.pass(upTo(s.random, 300*ms))
			r.heal()
		},
	}
	return loss.Run(&r.followers)
}

// takeAway kills a site's members, or else cuts them off from everyone but each other.
func (r *round) takeAway(lost *site) (bringBack func()) {
	fault := check.Fault{Interval: r.Since(r.Now()), Kind: "site-loss", Members: lost.names()}
	r.With(func(h *check.History) { h.Faults = append(h.Faults, fault) })
	r.world.logf("site %s is lost", lost.name)
	// What is on its way to a client arrives before the fork begins.
	defer time.Sleep(5 * ms)
	if r.random.IntN(2) == 0 {
		inside := hostsOf(lost.machines)
		return r.world.network.Hold(func(f memnet.Flow) bool {
			return slices.Contains(inside, f.From) != slices.Contains(inside, f.To)
		})
	}
	kill(nodesOf(lost.seats)...)
	return func() {
		for _, s := range lost.seats {
			s.start()
		}
	}
}
