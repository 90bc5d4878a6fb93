// Package settings reads a member's settings from flags, the environment and a TOML file.
package settings

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
)

// Prefix begins the name of every environment variable.
const Prefix = "TAPEDECK_"

// Settings is all that a member can be told.
type Settings struct {
	cluster.Config
	LogLevel zerolog.Level
	// IdleWhenRemoved is for a supervisor that restarts a process whatever its exit code.
	IdleWhenRemoved bool

	file  string
	flags *pflag.FlagSet
}

// setting is a TOML key, and through its key a flag and a variable.
type setting struct {
	key   string
	value pflag.Value
	help  string
}

func (s setting) flag() string     { return strings.ReplaceAll(s.key, "_", "-") }
func (s setting) variable() string { return Prefix + strings.ToUpper(s.key) }

// table is the one place where settings are declared.
func (s *Settings) table() []setting {
	return []setting{
		{"name", text("NAME", &s.Name), "this member's name; a single node is n1 unless named"},
		{"data", text("DIR", &s.DataDir), "data directory, made if it is missing"},
		{"listen", address(&s.Listen), "the one port, for clients and members"},
		{
			"advertise",
			address(&s.Advertise),
			"where others reach this member, if not at its entry in peers or at listen",
		},
		{"socket", text("PATH", &s.Socket), "a Unix socket that serves the same as listen"},
		{
			"run_dir",
			text("DIR", &s.RunDir),
			"holds the mark file, if not a folder under /dev/shm; " +
				"must be private, and outlive the process but not a power loss",
		},
		{"peers", list("NAME=ADDR,...", &s.Peers, parsePeer, formatPeer), "the founding members, this one included"},
		{"join", list("ADDR,...", &s.Join, parseAddress, verbatim), "members of a running cluster to join"},
		{"replace", text("NAME", &s.Replace), "with join, the member whose seat to take"},
		{
			"tls_cert",
			text("FILE", &s.TLSCert),
			"this member's certificate; with it, the port speaks TLS and every caller needs a credential",
		},
		{"tls_key", text("FILE", &s.TLSKey), "the key of tls_cert"},
		{"tls_ca", text("FILE", &s.TLSCA), "the CAs whose members and clients are trusted"},
		{"tokens", text("FILE", &s.Tokens), "clients' tokens, as NAME ROLE SECRET on each line"},
		{
			"insecure",
			toggle(&s.Insecure),
			"without credentials, serve anyone: other users of the host, and other hosts",
		},
		{
			"aeron_listen",
			address(&s.AeronListen),
			"serve Aeron Archive clients on this UDP address, and recording events on the next port",
		},
		{
			"aeron_allow",
			list("NETWORK,...", &s.AeronAllow, parseWord, verbatim),
			"the networks whose Aeron datagrams are heard; needed beyond loopback",
		},
		{
			"aeron_send_to",
			list("NETWORK,...", &s.AeronSendTo, parseWord, verbatim),
			"where an Aeron request may have this member send, besides the requester's own address",
		},
		{"aeron_ports", text("FIRST-LAST", &s.AeronPorts), "the UDP ports that Aeron recordings and replays may bind"},
		{"source_tls_ca", text("FILE", &s.SourceTLSCA), "the CAs of the clusters that this one replicates from"},
		{"source_tls_cert", text("FILE", &s.SourceTLSCert), "a certificate to show to those clusters"},
		{"source_tls_key", text("FILE", &s.SourceTLSKey), "the key of source_tls_cert"},
		{"source_token_file", text("FILE", &s.SourceTokenFile), "holds a token to show to those clusters"},
		{
			"on_possible_loss",
			oneOf("POLICY", &s.OnPossibleLoss, cluster.BlockOnLoss, cluster.ContinueOnLoss),
			"block or continue, when acknowledged messages may have been lost",
		},
		{
			"max_format",
			oneOf("N", &s.MaxFormat, catalog.Format1, catalog.Format2),
			"hold the cluster's format at this version, so that an earlier release can still run it",
		},
		{
			"replication_lease",
			timeout(&s.ReplicationLease),
			"how long a replication from this cluster may be away before retention stops waiting for it",
		},
		{
			"idle_when_removed",
			toggle(&s.IdleWhenRemoved),
			"when removed, or found to be a copy, close everything and wait for a signal instead of exiting",
		},
		{"election_timeout", timeout(&s.ElectionTimeout), "how long a leader may be silent"},
		{"disk_timeout", timeout(&s.DiskTimeout), "how long a write or sync may run before the disk counts as hung"},
		{"snapshot_every", count(&s.SnapshotEvery), "Raft entries between snapshots, for each 2 MiB of one"},
		{
			"segment_size",
			Size(&s.SegmentSize, catalog.MinSegmentSize, catalog.MaxSegmentSize),
			"segment size of recordings that name none, 64KiB to 1GiB",
		},
		{"max_message_size", Size(&s.MaxMessageSize, 1, batch.MaxMessageSize), "largest message, up to 64MiB"},
		{"max_recordings", count(&s.MaxRecordings), "most active recordings"},
		{"max_replays", count(&s.MaxReplays), "most replays that this member serves to clients at once"},
		{"max_channel_size", Size(&s.MaxChannelSize, 1, MaxSize), "longest channel name"},
		{"max_request_size", Size(&s.MaxRequestSize, 1, MaxSize), "largest control request"},
		{
			"max_connections",
			count(&s.MaxConnections),
			"most streams of clients on this member, and apart from them most running requests",
		},
		{"max_host_connections", count(&s.MaxHostConnections), "the same for one host"},
		{
			"max_receive_memory",
			Size(&s.MaxReceiveMemory, 1, MaxSize),
			"memory for large batches and requests as they arrive; one host gets half",
		},
		{"disk_reserve", Size(&s.DiskReserve, 0, MaxSize), "free space below which appends are refused"},
		{
			"catch_up_rate",
			Size(&s.CatchUpRate, 0, MaxSize),
			"bytes a second that this member replays from peers; 0 is as fast as spares the producers",
		},
		{"scrub_rate", Size(&s.ScrubRate, 0, MaxSize), "bytes a second reread in search of damage; 0 is off"},
		{"cold_store", text("URL", &s.ColdStore), "back up to s3://BUCKET/PREFIX or file:///DIR; the same on every member"},
		{"cold_store_role", toggle(&s.ColdStoreRole), "without an AWS_ key, take one from the role of the machine"},
		{"backup_every", timeout(&s.BackupEvery), "time between backups of the recordings' unfinished ends"},
		{"backup_grace", timeout(&s.BackupGrace), "how long the cold store keeps old backups, and what was purged"},
		{
			"backup_rate",
			Size(&s.BackupRate, 0, MaxSize),
			"bytes of segments a second that this member uploads; 0 is no limit",
		},
		{
			"local_size",
			Size(&s.LocalSize, 0, MaxSize),
			"how much of each channel stays on disk once it is in the cold store, unless retain says; 0 is all",
		},
		{"local_age", age(&s.LocalAge), "for how long it stays there, such as 7d; 0 is for ever"},
		{
			"log_level",
			oneOf("LEVEL", &s.LogLevel, zerolog.DebugLevel, zerolog.InfoLevel, zerolog.WarnLevel, zerolog.ErrorLevel),
			"debug, info, warn or error",
		},
	}
}

// Bind declares --config and a flag for each setting. Call Load once the flags are parsed.
func Bind(flags *pflag.FlagSet) *Settings {
	s := &Settings{Config: cluster.DefaultConfig(), LogLevel: zerolog.InfoLevel, flags: flags}
	flags.SortFlags = false
	flags.StringVar(&s.file, "config", "", "TOML `FILE` of settings")
	for _, entry := range s.table() {
		if flag := flags.VarPF(entry.value, entry.flag(), "", entry.help); entry.value.Type() == "bool" {
			flag.NoOptDefVal = "true"
		}
	}
	return s
}

// Load gives each setting that no flag has set the value of its variable, or else that of the file.
// An empty variable counts as unset.
func (s *Settings) Load() error {
	if s.flags.Changed("token-file") { // every command inherits it, and here it would protect nothing
		return errors.New("--token-file is a client's flag; give a member its tokens with --tokens")
	}
	// The file is read into a copy, so that a bad value is refused even where a flag overrides it.
	loaded := Settings{Config: cluster.DefaultConfig(), LogLevel: zerolog.InfoLevel}
	table := loaded.table()
	if !s.flags.Changed("config") {
		s.file = os.Getenv(Prefix + "CONFIG")
	}
	if s.file != "" {
		if err := readFile(s.file, table); err != nil {
			return err
		}
	}
	for i, entry := range s.table() {
		source := entry.variable()
		written := os.Getenv(entry.variable())
		if s.flags.Changed(entry.flag()) {
			source = "--" + entry.flag()
			written = entry.value.String()
		} else if written == "" {
			continue
		}
		if err := table[i].value.Set(written); err != nil {
			return fmt.Errorf("%s is %q: %w", source, written, err)
		}
	}
	s.Config = loaded.Config
	s.LogLevel = loaded.LogLevel
	s.IdleWhenRemoved = loaded.IdleWhenRemoved
	if s.Name == "" && len(s.Peers)+len(s.Join) == 0 {
		s.Name = "n1"
	}
	return nil
}
