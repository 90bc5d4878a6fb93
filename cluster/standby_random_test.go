package cluster_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

var (
	standbySeed  = flag.Uint64("standby.seed", 1, "the first seed of the standby's random histories")
	standbySeeds = flag.Uint64("standby.seeds", 3, "how many seeds to try")
)

// history does random things to a pair of sites.
type history struct {
	random           *rand.Rand
	primary, standby site
	delay            time.Duration
	away             bool // the standby is down
}

// Whatever is done to a source, in whichever order and whether or not the standby is there, the two end up alike.
func TestAStandbyEndsUpLikeItsSourceAfterAnyHistory(t *testing.T) {
	t.Parallel()
	for seed := *standbySeed; seed < *standbySeed+*standbySeeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			h := &history{random: rand.New(rand.NewPCG(seed, 0))}
			members := []int{1, 3, 1}[seed%3]
			h.delay = []time.Duration{0, time.Hour}[seed%2]
			h.primary = newSite(t, clustertest.Options{Members: members})
			h.standby = newSite(t, clustertest.Options{Members: members})
			for range 15 {
				h.change()
			}
			h.standby.follow(h.primary, h.delay)
			for range 3 {
				for range 30 {
					h.change()
					h.disturb()
				}
				h.converge()
				h.switchOver()
			}
			h.converge()
		})
	}
}

// change does one thing to a random recording. Most cannot be done to most, and are refused.
func (h *history) change() {
	p, c, ctx := h.primary, h.primary.client, h.primary.ctx
	all, err := c.List(ctx, client.Filter{})
	p.ok(err)
	if len(all) == 0 || h.random.IntN(12) == 0 {
		p.start([]string{"orders", "trades", "quotes"}[h.random.IntN(3)])
		return
	}
	// The newest are the likeliest.
	r := all[max(h.random.IntN(len(all)), h.random.IntN(len(all)))]
	inside := r.Start + client.Position(h.random.Uint64N(uint64(r.End-r.Start)+1))
	failure := func(_ client.Recording, err error) error { return err }
	fill := func() error { return p.fill(r.ID, 1+h.random.IntN(40)) }
	changes := map[string]func() error{
		"fill": fill, "fill more": fill, "fill again": fill,
		"roll":           func() error { return failure(c.Roll(ctx, r.ID)) },
		"fill and roll":  func() error { return errors.Join(fill(), failure(c.Roll(ctx, r.ID))) },
		"stop":           func() error { return failure(c.Stop(ctx, r.ID)) },
		"extend":         func() error { return failure(c.Extend(ctx, r.ID)) },
		"purge":          func() error { return c.Purge(ctx, r.ID) },
		"purge oldest":   func() error { return c.Purge(ctx, all[0].ID) },
		"purge segments": func() error { return failure(c.PurgeSegments(ctx, r.ID, inside)) },
		"detach":         func() error { return failure(c.DetachSegments(ctx, r.ID, inside)) },
		"attach":         func() error { return failure(c.AttachSegments(ctx, r.ID, nil)) },
		"rename":         func() error { return failure(c.Rename(ctx, r.ID, fmt.Sprint("renamed", h.random.IntN(3)))) },
		"hold":           func() error { return failure(c.Hold(ctx, r.ID, "audit", r.End)) },
		"release":        func() error { return failure(c.Release(ctx, r.ID, "audit")) },
		"limit":          func() error { return failure(c.SetRetention(ctx, r.ID, client.Retention{MaxBytes: 200 << 10})) },
		"rewrite": func() error {
			return errors.Join(failure(c.Stop(ctx, r.ID)), failure(c.Truncate(ctx, r.ID, inside)),
				failure(c.Extend(ctx, r.ID)), fill())
		},
		"migrate": func() error {
			next, err := c.Start(ctx, "migrated", 2, client.StartOptions{Start: r.End, Exclusive: true})
			if err != nil {
				return err
			}
			err = errors.Join(p.fill(next.ID, 5), failure(c.Stop(ctx, next.ID)), failure(c.Stop(ctx, r.ID)))
			if h.random.IntN(2) == 0 {
				return errors.Join(err, failure(c.MigrateSegments(ctx, next.ID, r.ID)))
			}
			return errors.Join(err, failure(c.MigrateSegments(ctx, r.ID, next.ID)))
		},
		"consume": func() error {
			_, err := c.SetConsumer(ctx, client.Name{Text: r.Channel, Stream: &r.Stream, ByName: true}, "risk", inside)
			return err
		},
	}
	name := slices.Sorted(maps.Keys(changes))[h.random.IntN(len(changes))]
	err = changes[name]()
	p.t.Logf("%s %d (%d..%d, at %d): %.60v", name, r.ID, r.Start, r.End, inside, err)
	if errors.Is(err, client.ErrUnavailable) || errors.Is(err, client.ErrOutcomeUnknown) || errors.Is(err, client.ErrStandby) {
		p.t.Fatal(err)
	}
}

func (h *history) disturb() {
	s := h.standby
	switch draw := h.random.IntN(30); {
	case h.away && draw < 4:
		s.t.Log("the standby is back")
		s.restartAll()
		h.away = false
	case h.away:
	case draw == 0:
		s.t.Log("the standby goes away")
		s.killAll()
		h.away = true
	case draw < 3:
		s.t.Log("a leader is killed")
		leader := []site{h.primary, s}[draw%2].cluster.Leader()
		leader.Kill()
		leader.Restart()
	case draw < 10:
		// It has the chance to see this state, where otherwise it may see only a later one.
		s.await("the standby to hear from its source", func() bool {
			part := s.part()
			return part.State == client.StandbyHeldUp || part.State == client.StandbyLive && *part.LagSeconds < 0.1
		})
	}
}

func (h *history) converge() {
	s := h.standby
	if h.away {
		s.restartAll()
		h.away = false
	}
	s.follow(h.primary, 0)
	s.awaitEqual(h.primary)
	s.awaitState(client.StandbyLive)
	s.follow(h.primary, h.delay)
}

// switchOver swaps the sites, after some more changes that the standby may or may not get.
func (h *history) switchOver() {
	was, next := h.primary, h.standby
	if h.random.IntN(2) == 0 {
		next.t.Log("a planned switch")
		_, err := next.client.Promote(next.ctx)
		next.ok(err)
		was.await("the source to be a standby", func() bool { return was.part().Role == client.SiteStandby })
		h.primary, h.standby = next, was
		return
	}
	next.t.Log("a forced switch")
	for i := range 16 {
		if i == 8 {
			next.killAll()
		}
		h.change()
	}
	was.killAll()
	next.restartAll()
	_, err := next.client.ForcePromote(next.ctx)
	next.ok(err)
	h.primary, h.standby = next, was
	for range 8 {
		h.change()
	}
	was.restartAll()
	was.await("the old site to be fenced", func() bool { return was.part().Role == client.SiteFenced })
	was.follow(next, h.delay)
}
