//go:build linux

package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// otherSite stands in a site's flows for every member of the other.
const otherSite = "the other site"

// site is one of a round's two clusters.
type site struct {
	name    string
	size    int
	cluster *harness.Cluster
	store   *coldtest.S3
	nodes   []*node // every member that it ever had
	other   *site
	// operator lists this site alone.
	operator *client.Client
	status   atomic.Pointer[sighting]
	// change is the membership change under way, if any. There is one at a time.
	change     *injection
	wrongClock *node
}

// sighting is a status, and when it was asked for.
type sighting struct {
	client.Status
	call time.Duration
}

func (r *round) newSite(name string, size int) *site {
	s := &site{name: name, size: size, store: coldtest.NewS3(r.t)}
	options := harness.Options{Members: size, Proxied: true, Aeron: true, Unstarted: true, Client: r.keys.Root}
	options.Flags = []string{
		"--log-level", "debug", "--snapshot-every", "32", "--disk-reserve", fmt.Sprint(harness.DiskReserve),
		"--disk-timeout", harness.Patience.String(), // a busy machine is no fault
		"--election-timeout", *election,
		"--cold-store", s.store.URL, "--backup-every", "2s", "--backup-grace", "6s",
	}
	s.cluster = harness.New(r.t, options)
	s.operator = s.cluster.ClientWithTimeout(outwait)
	return s
}

// sites returns first the one that was the primary at the last healing.
func (r *round) sites() []*site { return []*site{r.site, r.other} }

func (r *round) allNodes() []*node { return slices.Concat(r.nodes, r.other.nodes) }

// present lists the nodes that belong to the cluster.
func (s *site) present() []*node {
	hasLeft := func(n *node) bool { return !slices.Contains(s.cluster.Members, n.Member) }
	return slices.DeleteFunc(slices.Clone(s.nodes), hasLeft)
}

func (s *site) names() (names []string) {
	for _, n := range s.present() {
		names = append(names, n.Name)
	}
	return names
}

// startSites returns once the second follows the first.
func (r *round) startSites() {
	harness.Start(slices.Concat(r.cluster.Members, r.other.cluster.Members)...)
	r.cluster.WaitHealthy()
	r.other.cluster.WaitHealthy()
	delay := workload.Pick(r.random, workload.StandbyDelays)
	_, err := r.other.operator.StartStandby(r.ctx, client.StandbyOptions{Source: r.cluster.Addresses(), Delay: &delay})
	r.must(err)
	for _, s := range r.sites() {
		s.status.Store(&sighting{Status: s.cluster.WaitHealthy()})
	}
}

func acrossSites(f harness.Flow) bool { return f.From == otherSite || f.To == otherSite }

// onPath imposes a fault on the connections between the sites, whichever has made them.
func (s *site) onPath(impose func(*harness.Cluster) (undo func())) (undo func()) {
	here, there := impose(s.cluster), impose(s.other.cluster)
	return func() {
		here()
		there()
	}
}

func (s *site) cutPath() (mend func()) {
	return s.onPath(func(c *harness.Cluster) func() { return c.Hold(acrossSites) })
}

func cutSites(in *injection) func() { return in.cutPath() }

func slowSites(in *injection) func() {
	return in.onPath(func(c *harness.Cluster) func() { return c.Throttle(acrossSites, 50_000) })
}

func breakSites(in *injection) func() {
	return in.onPath(func(c *harness.Cluster) func() { return c.ForgetConnections(acrossSites) })
}

// switchSites asks whichever site is the standby for a planned switch. Other faults may defeat it.
func switchSites(in *injection) func() {
	return in.background(func(ctx context.Context) {
		for _, s := range []*site{in.site, in.other} {
			if now, err := s.operator.Site(ctx); err == nil && now.Role == client.SiteStandby {
				_ = in.Promote(ctx, s.operator)
				return
			}
		}
	})
}

// loseSite ends a round with a forced promotion, and returns the lanes that were in use meanwhile.
func (r *round) loseSite(calls context.Context) []*workload.Lane {
	old, promoted := r.site, r.other
	loss := workload.SiteLoss{
		Journal: r.Journal, Checks: r.checks(), Random: r.fork(), Gap: producersGap, Calls: calls, Await: r.await,
		Old: old.operator, New: promoted.operator, NewAddresses: promoted.cluster.Addresses(),
		Both: r.dial(r.keys.Root, outwait), CutPath: old.cutPath,
		LoseSite: func() func() {
			lost := &injection{round: r, site: old, among: anyNode, random: r.fork()}
			revive := killAll(lost)
			return func() {
				revive()
				lost.release()
			}
		},
		Heal: func() {
			r.site = promoted
			r.inject(kindNamed("kill"), workload.Pick(r.random, r.sites()), anyNode)
			r.heal()
		},
	}
	return loss.Run(&r.followers)
}
