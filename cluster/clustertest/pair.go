package clustertest

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// Pair is two sites: a primary, and a standby that copies it. Their own clients list one site, and the pair's both.
type Pair struct {
	t                testing.TB
	primary, standby *Cluster
	addresses        []string
	client           *client.Client
}

// StartPair starts two clusters, and returns once the second is a live standby of the first. The options are for
// both, except that only the first gets the cold store.
func StartPair(t testing.TB, options Options) *Pair {
	t.Helper()
	p := &Pair{t: t, primary: Start(t, options)}
	options.ColdStore = ""
	p.standby = Start(t, options)
	p.addresses = slices.Concat(p.primary.Addresses(), p.standby.Addresses())
	p.Rejoin()
	p.client = p.NewClient(client.Options{Timeout: p.primary.timeout})
	return p
}

// Primary returns the site that takes the writes.
func (p *Pair) Primary() *Cluster { return p.primary }

// Standby returns the other site. After ForceSwitch that is the old primary, which copies nothing until Rejoin.
func (p *Pair) Standby() *Cluster { return p.standby }

// Addresses returns the HOST:PORT of each member of both sites.
func (p *Pair) Addresses() []string { return slices.Clone(p.addresses) }

// Client returns a client that lists both sites, the same one each time. It is closed when the test ends.
func (p *Pair) Client() *client.Client { return p.client }

// NewClient returns another client of both sites, with options of its own. It is closed when the test ends.
func (p *Pair) NewClient(options client.Options) *client.Client {
	p.t.Helper()
	return newClient(p.t, p.addresses, options)
}

// Switch is the planned switch, as by "clusterctl standby promote". It returns once the old primary is a live standby.
func (p *Pair) Switch() client.Promotion {
	p.t.Helper()
	promotion := p.promote(p.standby.observer.Promote)
	p.waitLive()
	return promotion
}

// ForceSwitch has the standby take over with what it has, as "clusterctl standby promote --force" does. Kill the
// primary first. To be sure of a loss, kill the standby before the last writes, and restart it
// once the primary is dead.
func (p *Pair) ForceSwitch() client.Promotion {
	p.t.Helper()
	return p.promote(p.standby.observer.ForcePromote)
}

func (p *Pair) promote(call func(context.Context) (client.Promotion, error)) client.Promotion {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), p.standby.timeout)
	defer cancel()
	promotion, err := call(ctx)
	if err != nil {
		p.t.Fatalf("clustertest: promote the standby: %v", err)
	}
	p.primary, p.standby = p.standby, p.primary
	return promotion
}

// Rejoin makes the old primary a standby after ForceSwitch, and returns what it has set aside once it is live. Restart
// it first.
func (p *Pair) Rejoin() []client.SetAside {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), p.standby.timeout)
	defer cancel()
	p.standby.Leader()
	if _, err := p.standby.observer.StartStandby(ctx, client.StandbyOptions{Source: p.primary.Addresses()}); err != nil {
		p.t.Fatalf("clustertest: start the standby: %v", err)
	}
	return p.waitLive().SetAside
}

func (p *Pair) waitLive() (site client.Site) {
	p.t.Helper()
	p.await("the standby to be live", func(ctx context.Context) (err error) {
		site, err = p.standby.observer.Site(ctx)
		if err == nil && site.State != client.StandbyLive {
			return fmt.Errorf("its role is %s, its state %q and its problem %q", site.Role, site.State, site.Problem)
		}
		return err
	})
	return site
}

// WaitCopied waits until the standby has all the recordings and messages that the primary had before the call.
func (p *Pair) WaitCopied() {
	p.t.Helper()
	var wanted []client.Recording
	p.await("the primary's recordings", func(ctx context.Context) (err error) {
		wanted, err = p.primary.observer.List(ctx, client.Filter{})
		return err
	})
	for _, original := range wanted {
		p.await(fmt.Sprint("the standby to copy recording ", original.ID), func(ctx context.Context) error {
			copied, err := p.standby.observer.Describe(ctx, original.ID)
			if err == nil && copied.End < original.End {
				return fmt.Errorf("it has %d of %d messages", copied.End, original.End)
			}
			return err
		})
	}
}

// await repeats a check until it passes.
func (p *Pair) await(what string, check func(context.Context) error) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), p.primary.timeout)
	defer cancel()
	var lastSeen error
	for {
		p.primary.failIfAnyHasFailed()
		p.standby.failIfAnyHasFailed()
		err := check(ctx)
		if err == nil {
			return
		}
		if lastSeen == nil || ctx.Err() == nil {
			lastSeen = err
		}
		if !wait.Sleep(ctx, pollEvery) {
			p.t.Fatalf("clustertest: waited %v for %s; %v", p.primary.timeout, what, lastSeen)
		}
	}
}
