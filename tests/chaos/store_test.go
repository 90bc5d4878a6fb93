//go:build linux

package chaos

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// This file has the cold store's faults, and the restore that ends a round.

// troublingStore makes a fault that gives one request in so many one of the faults.
func troublingStore(oneIn int, faults ...coldtest.Fault) func(*injection) func() {
	return func(in *injection) func() {
		random := rand.New(rand.NewPCG(in.random.Uint64(), 0)) // the server's calls take turns
		in.store.SetFault(func(*http.Request) coldtest.Fault {
			if random.IntN(oneIn) > 0 {
				return coldtest.Sound
			}
			return workload.Pick(random, faults)
		})
		return func() { in.store.SetFault(nil) }
	}
}

// expireKey has the store refuse the members' key, and later puts a new one in their file.
func expireKey(in *injection) func() {
	in.store.ExpireKey()
	return func() { in.store.RenewKey(in.t) }
}

// restoreBackup has the cluster back up, and returns a client of a cluster that is made from the store alone.
func (r *round) restoreBackup() *client.Client {
	_, err := r.operator.Backup(r.ctx, nil)
	r.must(err)

	restored := harness.New(r.t, harness.Options{Members: 1, Unstarted: true, Flags: []string{"--cold-store", r.store.URL}})
	m := restored.Members[0]
	m.Env = r.store.Env()
	args := []string{"restore", "--store", r.store.URL, "--data", m.DataDir, "--name", m.Name}
	// On a busy machine the point may expire during the restore, since the grace period is only seconds.
	r.eventually("a restore", func() error {
		got := harness.Spawn(r.t, harness.Command{Args: args, Env: m.Env}).Wait()
		if got.Code != 0 && !strings.Contains(got.Stderr, "has expired") {
			r.t.Fatalf("the restore gave %+v", got)
		}
		if got.Code != 0 {
			return errors.New(got.Stderr)
		}
		return nil
	})
	m.Start()
	restored.WaitHealthy()
	return restored.Client()
}
