package consensus

import (
	"testing"
	"time"
)

func TestACandidateWaitsForSlowDisks(t *testing.T) {
	const ms = time.Millisecond
	node := newRig(t, 1, nil).leader()
	must(t, node.Barrier(t.Context()))
	usual := node.config.Timeout
	for _, row := range []struct {
		sentence string
		writes   []time.Duration
		want     time.Duration
	}{
		{"slow writes stretch the time", []time.Duration{200 * ms, 300 * ms, 200 * ms}, 1600 * ms},
		{"but not without end", []time.Duration{time.Minute}, 2 * node.network.rpcTimeout},
		{"one stall does not", []time.Duration{ms, time.Minute, ms}, usual},
	} {
		node.fitElectionTime(row.writes)
		if got := node.raft.Load().ReloadableConfig().ElectionTimeout; got != row.want {
			t.Errorf("%s: got %v", row.sentence, got)
		}
	}

	for range len(node.store.took) {
		must(t, node.store.write(func() error { time.Sleep(usual / 4); return nil }))
	}
	if got := node.raft.Load().ReloadableConfig().ElectionTimeout; got <= usual {
		t.Errorf("after slow writes, a candidate still waits %v", got)
	}
}
