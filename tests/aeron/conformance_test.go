//go:build aeron

package aeron

import (
	"slices"
	"testing"
)

func TestEveryOperation(t *testing.T) {
	java := newJVM(t)
	t.Run("single node", func(t *testing.T) {
		c := startCluster(t, 1, smallSegments...)
		java.in(t).start("Conformance", c.Leader().Aeron).passes()
	})
	t.Run("leader", func(t *testing.T) {
		c := startCluster(t, 3, smallSegments...)
		java.in(t).start("Conformance", c.Leader().Aeron).passes()
	})
	t.Run("follower", func(t *testing.T) {
		c := startCluster(t, 3, smallSegments...)
		java.in(t).start("Conformance", c.Others(c.Leader())[0].Aeron).passes()
	})
	t.Run("token", func(t *testing.T) {
		c, token := startSecuredCluster(t)
		java := java.in(t)
		java.token = token
		java.start("Conformance", c.Others(c.Leader())[0].Aeron).passes()
	})
}

func TestUnusualPeers(t *testing.T) {
	c := startCluster(t, 3, smallSegments...)
	newJVM(t).start("Unusual", c.Leader().Aeron).passes()
}

// The stock driver can drop a share of what it sends and receives, data and control alike.
func TestLossyPath(t *testing.T) {
	lossy := []string{
		"-Daeron.SendChannelEndpoint.supplier=io.aeron.driver.ext.DebugSendChannelEndpointSupplier",
		"-Daeron.ReceiveChannelEndpoint.supplier=io.aeron.driver.ext.DebugReceiveChannelEndpointSupplier",
	}
	for _, path := range []string{"send.data", "send.control", "receive.data", "receive.control"} {
		lossy = append(lossy, "-Daeron.debug."+path+".loss.rate=0.05", "-Daeron.debug."+path+".loss.seed=1")
	}
	c := startCluster(t, 3)
	cases := []string{
		"Conformance", c.Leader().Aeron,
		"record-replay", "fragments", "term-rollover", "empty-and-aborted", "signals", "extend", "live-tail",
	}
	newJVM(t).start(slices.Concat(lossy, cases)...).passes()
}

func TestReplicationWithAStockArchive(t *testing.T) {
	java := newJVM(t)
	stock := java.stockArchive()
	// The stock archive has another address than the client that asks, so the members must be allowed to send there.
	door := startCluster(t, 3, "--aeron-send-to", "127.0.0.0/8").Leader().Aeron
	java.start("-Ddestination="+door, "Replication", stock).passes()
	java.start("-Ddestination="+stock, "Replication", door).passes()
}
