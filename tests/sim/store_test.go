package sim

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// This file has the cold store's faults, and the restore that ends a round.

const (
	backupEvery = 2 * time.Second
	// backupGrace is so short that objects are deleted all through a round.
	backupGrace = 5 * time.Second
	// storeDelay is what a request takes when all is well, so that other faults can strike in the middle of an upload.
	storeDelay = 2 * ms
)

var errStoreBusy = errors.New("the store has answered 503")

// storeFault draws how long a request waits, and how it then fails, if it does.
type storeFault func(*rand.Rand) (time.Duration, error)

func storeDown(*rand.Rand) (time.Duration, error) { return storeDelay, errStoreBusy }

func storeHung(*rand.Rand) (time.Duration, error) { return time.Hour, nil }

func storeSlow(random *rand.Rand) (time.Duration, error) { return upTo(random, 30*ms, 300*ms), nil }

func storeFlaky(random *rand.Rand) (time.Duration, error) {
	return upTo(random, 20*ms), workload.Pick(random, []error{nil, nil, errStoreBusy, coldtest.ErrCut})
}

// storeTrouble is a storeFault while it lasts. Requests that it has held up go on when it is over.
type storeTrouble struct {
	fault storeFault
	over  chan struct{}

	mu     sync.Mutex
	random *rand.Rand
}

func (t *storeTrouble) draw() (time.Duration, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fault(t.random)
}

// troublingStore makes a fault in the store itself, or on one member's way to it. It impairs no member.
func troublingStore(fault storeFault) func(*injection) func() {
	return func(in *injection) func() {
		troubled := in.site.machines
		if in.among == nil && in.random.IntN(2) == 0 {
			s := in.choose(anySeat)
			troubled, in.targets, in.detail = []*node{s.node}, nil, " for "+s.name
		}
		random := rand.New(rand.NewPCG(in.random.Uint64(), 0))
		trouble := &storeTrouble{fault: fault, over: make(chan struct{}), random: random}
		for _, n := range troubled {
			n.storeTrouble.Store(trouble)
		}
		return func() {
			for _, n := range troubled {
				n.storeTrouble.CompareAndSwap(trouble, nil)
			}
			close(trouble.over)
		}
	}
}

// reachStore comes before each of a process's requests. One that is halted reaches nothing.
func (n *node) reachStore(ctx context.Context, p *process) (refusal error) {
	delay, over := storeDelay, chan struct{}(nil)
	if trouble := n.storeTrouble.Load(); trouble != nil {
		delay, refusal = trouble.draw()
		over = trouble.over
	}
	select {
	case <-time.After(delay):
	case <-over:
	case <-ctx.Done():
	case <-p.halted.Done():
	}
	return errors.Join(refusal, p.halted.Err())
}

// restoreBackup has the cluster back up, and returns a client of a cluster that is made from the store alone.
func (r *round) restoreBackup() *client.Client {
	w := r.world
	w.logf("backing up and restoring")
	_, err := r.operator.Backup(r.calls, nil)
	w.must(err)

	n := w.addNode(&site{name: "restored", store: r.store})
	n.secure()
	files, config := n.disk.Start(func(crashfs.Op, string) {}), n.config
	config.Env = cluster.Env{FS: files, Random: w.ids, Bucket: r.store}
	_, err = cluster.Restore(r.calls, config, cluster.RestoreOptions{})
	files.Kill()
	w.must(err)
	n.start()
	restored := w.clientOf([]*node{n}, patience)
	w.awaitHealthy(restored)
	return restored
}
