package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/cluster/aerontest"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

const (
	// outwait is the timeout of most clients. It outlasts every fault, so that few outcomes stay unknown.
	outwait = 4 * patience
	// producersGap is the longest that a producer rests.
	producersGap = 200 * time.Millisecond
)

// longestDays has one lane roll often, and leaves another its recordings of many segments.
var longestDays = []time.Duration{2 * time.Second, 6 * time.Second, 30 * time.Second}

func (r *round) spawn(group *sync.WaitGroup, work func(*rand.Rand)) {
	random := r.fork()
	group.Go(func() { work(random) })
}

// startLoad gives each client the least role that it needs.
func (r *round) startLoad(load context.Context) {
	keys, dial := r.world.keys, r.world.dial
	keeper, writer, reader := dial(keys.Keeper, outwait), dial(keys.Writer, outwait), dial(keys.Reader, outwait)
	impatient := dial(keys.Keeper, 300*time.Millisecond)
	work := func(work func(*rand.Rand)) { r.spawn(&r.workers, work) }
	contended := r.random.IntN(6) // in half of the rounds, a level
	limits, days := r.random.Perm(3), r.random.Perm(3)
	for level := range 3 {
		l := &workload.Lane{
			Journal: r.Journal, Channel: workload.Channel(fmt.Sprint("level", level)), Level: client.SyncLevel(level),
			Gap: producersGap, Calls: r.calls,
		}
		if r.full {
			l.Local = workload.LocalLimits[limits[level]]
		}
		r.lanes = append(r.lanes, l)
		r.world.must(l.Open(keeper))
		work(func(random *rand.Rand) { l.Produce(load, random, writer, "") })
		work(func(random *rand.Rand) { l.Produce(load, random, writer, workload.Gateway) })
		work(func(random *rand.Rand) { l.Operate(load, random, keeper, 3*time.Second) })
		work(func(random *rand.Rand) { l.Replay(load, random, reader, false) })
		r.spawn(&r.followers, func(random *rand.Rand) { l.Replay(load, random, reader, true) })
		if r.full {
			work(func(random *rand.Rand) { l.Roll(load, random, writer, longestDays[days[level]]) })
			work(func(random *rand.Rand) { l.Consume(load, random, writer) })
		}
		if r.full && days[level] == 1 {
			work(func(random *rand.Rand) { l.RollDaily(load, random, writer, 2*time.Second) })
		}
		if r.full && level == contended%3 {
			// This process and the first keep fencing each other.
			work(func(random *rand.Rand) { l.Consume(load, random, impatient) })
		}
		if level == contended {
			// A second operator and a second holder of the name race with the first, and give up early.
			work(func(random *rand.Rand) { l.Operate(load, random, impatient, 900*time.Millisecond) })
			work(func(random *rand.Rand) { l.Produce(load, random, impatient, workload.Gateway) })
		}
	}
	if !r.full {
		return
	}
	trespassers, lanes := keys.Trespassers(dial), r.lanes
	work(func(random *rand.Rand) { trespassers.Trespass(load, random, lanes) })

	host := aerontest.Host{Address: netip.MustParseAddr(string(clientHost)), Bind: binder(r.world.network.Start(clientHost))}
	feed := &workload.Feed{Journal: r.Journal, Host: host, Keys: keys, Reader: reader, Gap: producersGap, Calls: r.calls}
	r.feed = feed
	r.world.must(feed.Open())
	work(func(random *rand.Rand) { feed.Publish(load, random) })
	work(func(random *rand.Rand) { feed.Replay(load, random) })
}
