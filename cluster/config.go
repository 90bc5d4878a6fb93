package cluster

import (
	"cmp"
	"net"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/door/aeron/policy"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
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

	// AeronListen, if set, is the UDP address for Aeron Archive clients. Recording events use the next port.
	AeronListen string
	// AeronAllow lists the networks whose datagrams are heard. It is needed beyond loopback. AeronSendTo
	// lists those that a request may have the member send to, besides the requester's own address.
	AeronAllow, AeronSendTo []string
	// AeronPorts is the range, as FIRST-LAST, of the ports that recordings and replays may bind.
	AeronPorts string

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
	// DiskTimeout is how long a write or sync may run before the disk counts as hung.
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
	// CatchUpRate limits, in bytes a second, how fast this member replays from peers. With zero, it goes
	// as fast as it can without holding up producers.
	CatchUpRate int64
	// ScrubRate is how fast it rereads its segments in search of damage. Zero turns that off.
	ScrubRate int64

	// ColdStore, if set, is the s3://BUCKET/PREFIX or file:///DIR that the cluster backs up to. ColdStoreRole lets
	// S3 take its key from the role of the machine.
	ColdStore     string
	ColdStoreRole bool
	// BackupEvery is the time between backups, and BackupGrace how long the store keeps what is no longer needed.
	BackupEvery, BackupGrace time.Duration
	// BackupRate limits, in bytes of segments a second, how fast this member uploads. Zero is no limit.
	BackupRate int64
	// LocalSize and LocalAge say how much of what is uploaded stays on the members, for each channel that has no such
	// limit of its own. Zero keeps it all. The leader's values count.
	LocalSize int64
	LocalAge  time.Duration

	Log zerolog.Logger
	Env Env
}

// DefaultConfig returns the default of every setting that has one.
func DefaultConfig() Config {
	return Config{
		Listen:           "127.0.0.1:7101",
		AeronPorts:       policy.DefaultPorts,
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

		BackupEvery: time.Minute,
		BackupGrace: 7 * 24 * time.Hour,
		BackupRate:  128 << 20,
	}
}

// address is where the others reach this member, unless its port is 0.
func (c Config) address() string { return cmp.Or(c.Advertise, c.ownPeer().Address, c.Listen) }

func (c Config) ownPeer() Peer {
	for _, founder := range c.Peers {
		if founder.Name == c.Name {
			return founder
		}
	}
	return Peer{}
}

func (c Config) founders() (founders []rules.Contact) {
	for _, founder := range c.Peers {
		founders = append(founders, rules.Contact(founder))
	}
	return founders
}

func (c Config) limits() admission.Limits {
	return admission.Limits{
		MaxConnections:     c.MaxConnections,
		MaxHostConnections: c.MaxHostConnections,
		MaxReceiveMemory:   c.MaxReceiveMemory,
	}
}

// loadCredentials reads the member's own files, and checks those that it would show to a source.
func (c Config) loadCredentials() (*access.Credentials, error) {
	if c.TLSCert != "" {
		if err := peer.CheckAddress("advertise", c.address()); err != nil {
			return nil, err
		}
	}
	host, _, _ := net.SplitHostPort(c.address()) // it matters only with a certificate
	files := access.Files{Cert: c.TLSCert, Key: c.TLSKey, CA: c.TLSCA}
	credentials, err := access.LoadCredentials(files, host, c.Tokens)
	if err != nil {
		return nil, err
	}
	return credentials, c.sourceCredentials().Check()
}

func (c Config) sourceCredentials() mirror.Credentials {
	return mirror.Credentials{
		Member:    c.Name,
		TLS:       access.Files{Cert: c.SourceTLSCert, Key: c.SourceTLSKey, CA: c.SourceTLSCA},
		TokenFile: c.SourceTokenFile,
		Network:   c.Env.network(),
	}
}
