package cluster

import (
	"cmp"
	"net"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

func invalid(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }

// check returns the first thing that is wrong with the settings.
func (c Config) check() error {
	return cmp.Or(c.checkModes(), c.checkLimits(), c.checkJoin(), rules.CheckMemberName(c.Name), c.checkPeers(),
		c.checkSecurity(), c.checkColdStore())
}

func (c Config) checkModes() error {
	switch {
	case c.DataDir == "":
		return invalid("no data directory is set; give one with --data")
	case len(c.Peers) > 0 && len(c.Join) > 0:
		return invalid("peers founds a cluster and join enters a running one; give only one of them")
	case c.Replace != "" && len(c.Join) == 0:
		return invalid("replace needs join, the address of a running member")
	case c.OnPossibleLoss != BlockOnLoss && c.OnPossibleLoss != ContinueOnLoss:
		return invalid("on_possible_loss is %q; use %q or %q", c.OnPossibleLoss, BlockOnLoss, ContinueOnLoss)
	case c.MaxFormat < catalog.Format1 || c.MaxFormat > catalog.NewestFormat:
		return invalid("max_format is %d; use 1 to %d", c.MaxFormat, catalog.NewestFormat)
	}
	return nil
}

func (c Config) checkLimits() error {
	switch {
	case c.ReplicationLease < time.Second:
		return invalid("replication_lease must be at least 1s")
	case c.SegmentSize < catalog.MinSegmentSize || c.SegmentSize > catalog.MaxSegmentSize:
		return invalid("segment_size is %d bytes; use 64KiB to 1GiB", c.SegmentSize)
	case c.MaxMessageSize < 1 || c.MaxMessageSize > batch.MaxMessageSize:
		return invalid("max_message_size is %d bytes; use 1 byte to 64MiB", c.MaxMessageSize)
	case min(c.ElectionTimeout, c.DiskTimeout) < 10*time.Millisecond:
		return invalid("election_timeout and disk_timeout must each be at least 10ms")
	case min(c.MaxRecordings, c.MaxReplays, c.SnapshotEvery) < 1 || min(c.MaxChannelSize, c.MaxRequestSize) < 1:
		return invalid("max_recordings, max_replays, max_channel_size, max_request_size and snapshot_every " +
			"must each be at least 1")
	case min(c.MaxConnections, c.MaxHostConnections) < 1 || c.MaxReceiveMemory < 1:
		return invalid("max_connections, max_host_connections and max_receive_memory must each be at least 1")
	case min(c.DiskReserve, c.CatchUpRate, c.ScrubRate) < 0:
		return invalid("disk_reserve, catch_up_rate and scrub_rate cannot be negative")
	}
	return nil
}

func (c Config) checkJoin() error {
	for _, address := range c.Join {
		if err := peer.CheckAddress("join", address); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) checkPeers() error {
	for i, founder := range c.Peers {
		if err := cmp.Or(rules.CheckMemberName(founder.Name), peer.CheckAddress("peers", founder.Address)); err != nil {
			return err
		}
		clashes := func(earlier Peer) bool { return earlier.Name == founder.Name || earlier.Address == founder.Address }
		if slices.ContainsFunc(c.Peers[:i], clashes) {
			return invalid("peers repeats the name or address of %s=%s; give each member its own",
				founder.Name, founder.Address)
		}
	}
	if len(c.Peers) > 0 && c.ownPeer() == (Peer{}) {
		return invalid("peers does not list this member, %s; add it, or use join to enter a running cluster", c.Name)
	}
	return nil
}

func (c Config) checkSecurity() error {
	secure := c.TLSCert != ""
	hasOthers := len(c.Peers) > 1 || len(c.Join) > 0
	showsSourceCredential := c.SourceTLSCert != "" || c.SourceTokenFile != ""
	switch {
	case secure != (c.TLSKey != "") || secure != (c.TLSCA != ""):
		return invalid("tls_cert, tls_key and tls_ca go together; give all three, from \"clusterctl certs\", or none")
	case (c.SourceTLSCert == "") != (c.SourceTLSKey == ""):
		return invalid("source_tls_cert and source_tls_key go together; give both")
	case showsSourceCredential && c.SourceTLSCA == "":
		return invalid("a source must prove itself before it is shown a credential; set source_tls_ca")
	case secure:
		return nil
	case c.Tokens != "" && hasOthers:
		return invalid("members know each other by certificate, " +
			"so with tokens a cluster also needs tls_cert, tls_key and tls_ca")
	}

	listen, err := net.ResolveTCPAddr("tcp", c.Listen)
	switch {
	case err != nil:
		return invalid("listen: %v; write it as HOST:PORT", err)
	case listen.IP.IsLoopback():
		return nil
	case c.Tokens != "":
		return invalid("beyond loopback, tokens would cross the network in the clear; set tls_cert, tls_key and tls_ca")
	case !c.Insecure:
		return invalid("anyone who can reach %q could read and delete every recording; set tls_cert, tls_key and "+
			"tls_ca (see \"clusterctl certs\"), or accept that with --insecure", c.Listen)
	}
	return nil
}
