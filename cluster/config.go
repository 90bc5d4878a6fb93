package cluster

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// Version is this release.
const Version = "0.2.0"

// LossPolicy says what a leader does with a recording that may have lost acknowledged messages.
type LossPolicy string

// The loss policies.
const (
	// BlockOnLoss waits for a trusted member to return, or for an operator to accept the loss.
	BlockOnLoss LossPolicy = "block"
	// ContinueOnLoss accepts the loss once every voter has answered.
	ContinueOnLoss LossPolicy = "continue"
)

// Peer is a founding member.
type Peer struct {
	Name    string
	Address string
}

// Config describes a member. Start from DefaultConfig. Sizes are in bytes.
type Config struct {
	Name    string
	DataDir string
	Listen  string
	// Advertise is where the others reach this member. It defaults to its entry in Peers, or to Listen.
	Advertise string
	// Socket, if set, is the path of a Unix socket that serves the same as Listen.
	Socket string
	// RunDir holds the mark file. It must outlive the process, and lose its content on a power loss.
	// It defaults to a folder under /dev/shm.
	RunDir string

	// Peers lists the founding members, this one included. Join lists members of a running cluster
	// instead, and Replace names the one whose seat to take. With neither, the member stands alone.
	// All three matter only while the data directory belongs to no cluster.
	Peers   []Peer
	Join    []string
	Replace string

	// TLSCert, TLSKey and TLSCA are PEM files, and go together. With them or with Tokens, a file of
	// names, roles and secrets, every caller needs a credential. Changes to the files are followed.
	TLSCert, TLSKey, TLSCA string
	Tokens                 string
	// Insecure allows listening beyond loopback without TLS, and lets other users of the host in.
	Insecure bool
	// The Source files are the credentials for replicating from other clusters. The rest need the CA.
	SourceTLSCA, SourceTLSCert, SourceTLSKey, SourceTokenFile string

	OnPossibleLoss LossPolicy
	// MaxFormat holds the cluster's format back, so that an earlier release can still run it.
	MaxFormat catalog.Format
	// ReplicationLease is how long a replication from this cluster may be away before retention
	// stops sparing what it has yet to copy.
	ReplicationLease time.Duration
	// ElectionTimeout is how long a leader may be silent.
	ElectionTimeout time.Duration
	// DiskTimeout is how long a leader's write may hang before it gives way.
	DiskTimeout time.Duration
	// SnapshotEvery is the number of catalog mutations between Raft snapshots.
	SnapshotEvery int

	// SegmentSize is for recordings that name none.
	SegmentSize    int64
	MaxMessageSize int64
	MaxRecordings  int
	MaxReplays     int
	MaxChannelSize int64
	MaxRequestSize int64
	// MaxConnections bounds clients' streams and, apart from them, their running requests.
	// MaxHostConnections is the same for one host.
	MaxConnections, MaxHostConnections int
	// MaxReceiveMemory is shared by the large batches and requests that are arriving. One host gets half.
	MaxReceiveMemory int64
	// DiskReserve is the free space below which appends are refused, so that a purge can still commit.
	DiskReserve int64
	// CatchUpRate limits, in bytes a second, how fast this member replays from peers. Zero is no limit.
	CatchUpRate int64
	// ScrubRate is how fast it rereads its segments in search of damage. Zero turns that off.
	ScrubRate int64

	Log zerolog.Logger
	Env Env
}

// DefaultConfig returns the default of every setting that has one.
func DefaultConfig() Config {
	return Config{
		Listen:           "127.0.0.1:7101",
		OnPossibleLoss:   BlockOnLoss,
		MaxFormat:        catalog.NewestFormat,
		ReplicationLease: 24 * time.Hour,
		ElectionTimeout:  250 * time.Millisecond,
		DiskTimeout:      5 * time.Second,
		SnapshotEvery:    1024,
		SegmentSize:      128 << 20,
		MaxMessageSize:   16 << 20,
		MaxRecordings:    1024,
		MaxReplays:       256,
		MaxChannelSize:   1 << 10,
		MaxRequestSize:   1 << 20,
		DiskReserve:      256 << 20,
		ScrubRate:        8 << 20,
		Log:              zerolog.Nop(),

		MaxConnections:     4096,
		MaxHostConnections: 2048,
		MaxReceiveMemory:   256 << 20,
	}
}

var memberName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func checkName(name string) error {
	if !memberName.MatchString(name) {
		return fault.New(fault.Invalid, "%q is not a member's name; use up to 63 letters, digits, dots, dashes and underscores, such as n1", name)
	}
	return nil
}

// checkAddress insists on an address that another host could dial.
func checkAddress(setting, address string) error {
	host, port, err := net.SplitHostPort(address)
	if err != nil || port == "" || strings.ContainsAny(address, "/@ ") {
		return fault.New(fault.Invalid, "%s: %q is not an address; write it as HOST:PORT", setting, address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fault.New(fault.Invalid, "%s: other members cannot dial %q; set advertise to this host's own HOST:PORT", setting, address)
	}
	return nil
}

func (c Config) check() error {
	invalid := func(format string, args ...any) error { return fault.New(fault.Invalid, format, args...) }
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
	case c.ReplicationLease < time.Second:
		return invalid("replication_lease must be at least 1s")
	case c.SegmentSize < catalog.MinSegmentSize || c.SegmentSize > catalog.MaxSegmentSize:
		return invalid("segment_size is %d bytes; use 64KiB to 1GiB", c.SegmentSize)
	case c.MaxMessageSize < 1 || c.MaxMessageSize > batch.MaxMessageSize:
		return invalid("max_message_size is %d bytes; use 1 byte to 64MiB", c.MaxMessageSize)
	case c.ElectionTimeout < 10*time.Millisecond || c.DiskTimeout < 10*time.Millisecond:
		return invalid("election_timeout and disk_timeout must each be at least 10ms")
	case min(int64(min(c.MaxRecordings, c.MaxReplays, c.SnapshotEvery)), c.MaxChannelSize, c.MaxRequestSize) < 1:
		return invalid("max_recordings, max_replays, max_channel_size, max_request_size and snapshot_every must each be at least 1")
	case min(c.MaxConnections, c.MaxHostConnections) < 1 || c.MaxReceiveMemory < 1:
		return invalid("max_connections, max_host_connections and max_receive_memory must each be at least 1")
	case min(c.DiskReserve, c.CatchUpRate, c.ScrubRate) < 0:
		return invalid("disk_reserve, catch_up_rate and scrub_rate cannot be negative")
	}
	for _, address := range c.Join {
		if err := checkAddress("join", address); err != nil {
			return err
		}
	}
	return cmp.Or(checkName(c.Name), c.checkPeers(), c.checkSecurity())
}

func (c Config) checkSecurity() error {
	invalid := func(message string) error { return fault.New(fault.Invalid, "%s", message) }
	secure := c.TLSCert != ""
	switch {
	case secure != (c.TLSKey != "") || secure != (c.TLSCA != ""):
		return invalid("tls_cert, tls_key and tls_ca go together; give all three, from \"clusterctl certs\", or none")
	case (c.SourceTLSCert == "") != (c.SourceTLSKey == ""):
		return invalid("source_tls_cert and source_tls_key go together; give both")
	case c.SourceTLSCA == "" && c.SourceTLSCert+c.SourceTokenFile != "":
		return invalid("a source must prove itself before it is shown a credential; set source_tls_ca")
	case secure:
		return nil
	case c.Tokens != "" && (len(c.Peers) > 1 || len(c.Join) > 0):
		return invalid("members know each other by certificate, so with tokens a cluster also needs tls_cert, tls_key and tls_ca")
	}
	listen, err := net.ResolveTCPAddr("tcp", c.Listen)
	switch {
	case err != nil:
		return fault.New(fault.Invalid, "listen: %v; write it as HOST:PORT", err)
	case listen.IP.IsLoopback():
		return nil
	case c.Tokens != "":
		return invalid("beyond loopback, tokens would cross the network in the clear; set tls_cert, tls_key and tls_ca")
	case !c.Insecure:
		return fault.New(fault.Invalid, "anyone who can reach %q could read and delete every recording; set tls_cert, tls_key and tls_ca (see \"clusterctl certs\"), or accept that with --insecure", c.Listen)
	}
	return nil
}

// address is where the others reach this member, unless its port is 0.
func (c Config) address() string { return cmp.Or(c.Advertise, c.ownPeer().Address, c.Listen) }

func (c Config) checkPeers() error {
	for i, peer := range c.Peers {
		if err := cmp.Or(checkName(peer.Name), checkAddress("peers", peer.Address)); err != nil {
			return err
		}
		if slices.ContainsFunc(c.Peers[:i], func(p Peer) bool { return p.Name == peer.Name || p.Address == peer.Address }) {
			return fault.New(fault.Invalid, "peers repeats the name or address of %s=%s; give each member its own", peer.Name, peer.Address)
		}
	}
	if len(c.Peers) > 0 && c.ownPeer() == (Peer{}) {
		return fault.New(fault.Invalid, "peers does not list this member, %s; add it, or use join to enter a running cluster", c.Name)
	}
	return nil
}

func (c Config) ownPeer() Peer {
	if at := slices.IndexFunc(c.Peers, func(p Peer) bool { return p.Name == c.Name }); at >= 0 {
		return c.Peers[at]
	}
	return Peer{}
}
