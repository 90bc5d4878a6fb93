package cluster

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/buckettest"
)

// survivor returns a copy of the member's directory as it is now.
func (o original) survivor() Config {
	n, config := o.nodes[0], o.emptyConfig()
	n.kill()
	o.ok(os.CopyFS(config.DataDir, os.DirFS(n.config.DataDir)))
	o.start(n)
	o.awaitHealthy()
	return config
}

func TestASurvivorThatHasLessThanTheBackupIsForcedOnlyByChoice(t *testing.T) {
	o := newOriginal(t)
	o.sendAs("gateway", "a")
	o.backUp()
	lagging := o.survivor()
	o.sendAs("gateway", "b c")
	must(o.client.Stop(o.ctx, 1))
	o.ok(errOf(o.client.Start(o.ctx, "orders", 1, client.StartOptions{})))
	o.sendAs("gateway", "d")
	o.backUp()

	withoutStore, withEmptyStore := lagging, lagging
	withoutStore.Env.Bucket, withEmptyStore.Env.Bucket = nil, buckettest.NewMemory()
	for words, config := range map[string]Config{
		"2 of its recordings, such as positions 1..3 of recording 1": lagging,
		"give --cold-store": withoutStore,
		"cannot tell":       withEmptyStore,
	} {
		if _, err := ForceNewCluster(o.ctx, config, ForceOptions{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, not %q", err, words)
		}
	}
	kept := must(ForceNewCluster(o.ctx, lagging, ForceOptions{IgnoreColdStore: true}))
	equal(o.rig, "what is kept", kept[0].End, 1)
}

func TestWhatWasCutOrPurgedSinceTheBackupDoesNotHoldUpASurvivor(t *testing.T) {
	o := newOriginal(t)
	for range 2 {
		o.sendAs("gateway", "a b c")
		must(o.client.Stop(o.ctx, must(o.client.Find(o.ctx, client.Name{Text: "orders"})).ID))
	}
	o.backUp()
	o.store.SetFault(func(op buckettest.Op, _ string) error {
		if op == buckettest.Put {
			return errors.New("no later point is written")
		}
		return nil
	})
	o.ok(o.client.Purge(o.ctx, 1))
	must(o.client.Truncate(o.ctx, 2, 1))
	o.nodes[0].kill()
	if _, err := ForceNewCluster(o.ctx, o.nodes[0].config, ForceOptions{}); err != nil {
		t.Error(err)
	}
}
