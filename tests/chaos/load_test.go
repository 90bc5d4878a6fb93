//go:build linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/aerontest"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

const (
	// outwait is the timeout of most clients. It outlasts every fault, so that few outcomes stay unknown.
	outwait = 3 * harness.Patience
	// producersGap is the longest that a producer rests.
	producersGap = 80 * time.Millisecond
)

// dial returns a client that lists both sites.
func (r *round) dial(options client.Options, timeout time.Duration) *client.Client {
	options.Timeout = timeout
	c, err := client.New(slices.Concat(r.cluster.Addresses(), r.other.cluster.Addresses()), options)
	r.must(err)
	r.t.Cleanup(c.Close)
	return c
}

func (r *round) fork() *rand.Rand { return rand.New(rand.NewPCG(r.random.Uint64(), 0)) }

func (r *round) spawn(group *sync.WaitGroup, work func(*rand.Rand)) {
	random := r.fork()
	group.Go(func() { work(random) })
}

// startLoad gives each client the least role that it needs.
func (r *round) startLoad(load, calls context.Context) {
	work := func(work func(*rand.Rand)) { r.spawn(&r.workers, work) }
	keeper, limits := r.dial(r.keys.Keeper, outwait), r.random.Perm(3)
	writer, reader := r.dial(r.keys.Writer, outwait), r.dial(r.keys.Reader, outwait)
	open := func(name string, level int, rest time.Duration, producers ...string) *workload.Lane {
		l := &workload.Lane{
			Journal: r.Journal, Channel: workload.Channel(name), Level: client.SyncLevel(level), Gap: producersGap,
			Calls: calls, Local: workload.LocalLimits[limits[level]],
		}
		r.lanes = append(r.lanes, l)
		r.must(l.Open(keeper))
		for _, name := range producers {
			work(func(random *rand.Rand) { l.Produce(load, random, writer, name) })
		}
		work(func(random *rand.Rand) { l.Operate(load, random, keeper, rest) })
		work(func(random *rand.Rand) { l.Roll(load, random, writer, 6*time.Second) })
		work(func(random *rand.Rand) { l.RollDaily(load, random, writer, 4*time.Second) })
		for range 2 {
			work(func(random *rand.Rand) { l.Consume(load, random, reader) })
		}
		work(func(random *rand.Rand) { l.Replay(load, random, reader, false) })
		r.spawn(&r.followers, func(random *rand.Rand) { l.Replay(load, random, reader, true) })
		return l
	}
	for level := range 3 {
		open(fmt.Sprint("level", level), level, 5*time.Second, "", workload.Gateway, workload.Gateway)
	}
	// Here two operators race, and one of them and a producer give up early.
	const rest = 400 * time.Millisecond
	contended, impatient := open("contended", r.random.IntN(3), rest, workload.Gateway), r.dial(r.keys.Keeper, time.Second)
	work(func(random *rand.Rand) { contended.Operate(load, random, impatient, rest) })
	work(func(random *rand.Rand) { contended.Produce(load, random, impatient, "") })

	if r.keys.Secured() {
		trespassers, lanes := r.keys.Trespassers(r.dial), r.lanes
		work(func(random *rand.Rand) { trespassers.Trespass(load, random, lanes) })
	}
	feed := &workload.Feed{
		Journal: r.Journal, Host: aerontest.Host{Address: netip.MustParseAddr(r.cluster.Host)}, Keys: r.keys,
		Reader: reader, Gap: producersGap, Calls: calls,
	}
	r.feed = feed
	r.must(feed.Open())
	work(func(random *rand.Rand) { feed.Publish(load, random) })
	work(func(random *rand.Rand) { feed.Replay(load, random) })
}
