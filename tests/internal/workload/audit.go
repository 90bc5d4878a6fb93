package workload

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Audit is the end of a round, once all is healed and the load has ended.
type Audit struct {
	Lanes []*Lane
	// Feed may be nil.
	Feed   *Feed
	Random *rand.Rand
	// Client may do anything, and Members names those of its cluster.
	Client  *client.Client
	Members []string
	// Restore, if set, backs the cluster up, and returns a client of one that is made from the backup.
	Restore func() *client.Client
	Checks
}

// Checks is how a round demands things.
type Checks struct {
	// Verify has the members look for damage before their copies are read.
	Verify bool
	// Must ends the round on an error, and Eventually on one that lasts.
	Must       func(error)
	Eventually func(what string, attempt func() error)
}

// Run demands that every channel takes a message, and reads every member's copy of everything, and a restored one. It
// leaves the recordings stopped.
func (a Audit) Run(ctx context.Context) {
	c := a.Client
	for _, l := range a.Lanes {
		a.Eventually("a message on "+l.Channel, func() error { return l.PublishOne(c) })
		all, err := l.List(c)
		a.Must(err)
		l.NoteLosses(all)
		a.repair(ctx, c, all)
		a.Must(l.ReadCopies(c, all, a.Members))
	}
	fed := a.readFeed(ctx)
	if a.Restore != nil {
		restored := a.Restore()
		for _, l := range a.Lanes {
			a.Must(l.ReadRestored(c, restored))
		}
		a.Feed.ReadCopy(restored, fed, "", "the restored cluster")
	}
	for _, l := range a.Lanes {
		a.Must(l.Change(c, check.Stop, l.Recording(), 0))
	}
}

func (a Audit) readFeed(ctx context.Context) (all []client.Recording) {
	if a.Feed == nil {
		return nil
	}
	a.Eventually("the end of the feed's recordings", func() (err error) {
		all, err = a.Feed.Stopped(a.Client)
		return err
	})
	// A recording may have stopped short since the healing, and a restored cluster would be degraded by that.
	if OnlyNotedLosses(client.Status{Recordings: all}) {
		a.Must(a.Feed.AcceptLoss(ctx, a.Client))
	}
	a.Feed.NoteLosses(all)
	a.repair(ctx, a.Client, all)
	a.Must(a.Feed.NoteFinal(a.Random, all))
	for _, member := range a.Members {
		a.Feed.ReadCopy(a.Client, all, member, member)
	}
	return all
}

// repair has the members find their damage, and demands that they mend it.
func (a Checks) repair(ctx context.Context, c *client.Client, all []client.Recording) {
	if !a.Verify {
		return
	}
	for _, r := range all {
		a.Eventually(fmt.Sprint("intact copies of recording ", r.ID), func() error {
			verified, err := c.Verify(ctx, r.ID, nil)
			if err == nil && len(verified.Problems) > 0 {
				return fmt.Errorf("%q", verified.Problems)
			}
			return err
		})
	}
}
