package tests

import (
	"bytes"
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
)

// Three members and their client run in this process, so one counter sees every stage. The test is
// not parallel, so nothing else adds to it.
func TestSteadyPathsAllocateNothingPerMessage(t *testing.T) {
	const messages, lot = 500_000, 25_000
	// Batches, heartbeats and opening a reader do allocate. One allocation per message at any stage
	// would be ten times this.
	const allowed = messages / 10
	configs, addresses := inProcessConfigs(t.TempDir(), harness.Host(t))
	for _, config := range configs {
		runHere(t, config)
	}
	ctx, c := t.Context(), succeeds(client.New(addresses, client.Options{Timeout: harness.Patience}))(t)
	defer c.Close()
	id := succeeds(c.Start(ctx, "orders", 1, client.StartOptions{}))(t).ID
	// Holding back acknowledgements during a lot keeps the size of batches from depending on speed.
	var inLot sync.Mutex
	publisher := succeeds(c.Publisher(ctx, id, client.PublisherOptions{OnAck: func(client.Position, int) {
		inLot.Lock()
		defer inLot.Unlock()
	}}))(t)
	defer publisher.Close(ctx)

	order := []byte("buy 20 at 100.25")
	publish := func() (err error) {
		for sent := 0; sent < messages && err == nil; sent += lot {
			inLot.Lock()
			for i := 0; i < lot && err == nil; i++ {
				_, err = publisher.PublishAsync(ctx, order)
			}
			inLot.Unlock()
			err = cmp.Or(err, publisher.Flush(ctx))
		}
		return err
	}
	read := func(options client.ReplayOptions) func() error {
		return func() error {
			reader, err := c.Replay(ctx, id, options)
			if err != nil {
				return err
			}
			defer reader.Close()
			for range messages {
				message, err := reader.Next(ctx)
				if err != nil {
					return err
				}
				if !bytes.Equal(message.Data, order) {
					t.Errorf("position %d holds %q", message.Position, message.Data)
					break
				}
			}
			return nil
		}
	}
	count := func(what string, work ...func() error) {
		var before, after runtime.MemStats
		var all errgroup.Group
		runtime.ReadMemStats(&before)
		for _, job := range work {
			all.Go(job)
		}
		harness.Must(t, all.Wait())
		runtime.ReadMemStats(&after)
		allocations := after.Mallocs - before.Mallocs
		if t.Logf("%s: %d allocations for %d messages", what, allocations, messages); allocations > allowed {
			t.Errorf("%s allocates per message", what)
		}
	}

	live := []func() error{publish}
	for _, config := range configs {
		live = append(live, read(client.ReplayOptions{Follow: true, Member: config.Name}))
	}
	count("publishing, replicating and following on every member", live...)
	count("replaying", read(client.ReplayOptions{}))
}

func inProcessConfigs(dir, host string) (configs []cluster.Config, addresses []string) {
	var peers []cluster.Peer
	for i := range 3 {
		addresses = append(addresses, fmt.Sprintf("%s:%d", host, 17101+i))
		peers = append(peers, cluster.Peer{Name: fmt.Sprint("n", i+1), Address: addresses[i]})
	}
	for _, peer := range peers {
		config := cluster.DefaultConfig()
		config.Name, config.Listen, config.Peers, config.SnapshotEvery = peer.Name, peer.Address, peers, 4
		config.DataDir, config.RunDir = filepath.Join(dir, peer.Name), filepath.Join(dir, "run")
		configs = append(configs, config)
	}
	return configs, addresses
}
