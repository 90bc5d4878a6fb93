package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/cold/bucket"
	"github.com/tapedeck/tapedeck/cluster/internal/offline"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// storeFlags choose a backup in a cold store, for a command that needs no cluster.
type storeFlags struct {
	url     string
	role    bool
	cluster string
	at      time.Time
	flags   *pflag.FlagSet
}

// newStoreFlags declares them. does completes the help of --store.
func newStoreFlags(cmd *cobra.Command, does string) *storeFlags {
	s := &storeFlags{flags: cmd.Flags()}
	s.flags.StringVar(&s.url, "store", "", does+" the cold store at this `URL`: s3://BUCKET/PREFIX or file:///DIR")
	s.flags.BoolVar(&s.role, "store-role", false, "without an AWS_ key, take one from the role of the machine")
	s.flags.StringVar(&s.cluster, "from-cluster", "", "the cluster's `ID`, if the store holds several")
	s.flags.Var((*moment)(&s.at), "at", "use the store's newest backup from this time or before")
	return s
}

func (s *storeFlags) given() bool { return s.flags.Changed("store") }

// or runs one action if --store is given, and otherwise another.
func (s *storeFlags) or(inStore, otherwise action) action {
	return func(cmd *cobra.Command, args []string) error {
		if s.given() {
			return inStore(cmd, args)
		}
		if name, found := s.anyOf("store-role", "from-cluster", "at"); found {
			return usagef("--%s needs --store", name)
		}
		return otherwise(cmd, args)
	}
}

func (s *storeFlags) anyOf(names ...string) (name string, found bool) {
	for _, name := range names {
		if s.flags.Changed(name) {
			return name, true
		}
	}
	return "", false
}

func (s *storeFlags) bucket() (bucket.Bucket, error) {
	opened, err := bucket.Open(s.url, bucket.Options{InstanceRole: s.role})
	if err != nil {
		return nil, usagef("--store: %w", err)
	}
	return opened, nil
}

func (s *storeFlags) open(ctx context.Context) (*offline.Backup, error) {
	opened, err := s.bucket()
	if err != nil {
		return nil, err
	}
	choice := offline.Choice{Cluster: catalog.ClusterID(s.cluster)}
	if !s.at.IsZero() {
		choice.At = new(wire.TimeOf(s.at))
	}
	return offline.Open(ctx, opened, choice)
}

// listStore is list for a cold store.
func listStore(ctx context.Context, s *storeFlags, filter client.Filter, newest bool) ([]client.Recording, error) {
	backup, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	if newest {
		return backup.Newest(filter)
	}
	return backup.List(filter), nil
}

// replayStore is replay for a cold store.
func (a *app) replayStore(
	ctx context.Context, s *storeFlags, name client.Name, options client.ReplayOptions,
) (*offline.Reader, error) {
	if flag, found := s.anyOf("follow", "member", "stale", "to", "bound", "consumer"); found {
		return nil, usagef("--%s needs a running cluster, so leave out that or --store", flag)
	}
	backup, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	switch covers := backup.Covers().Std(); {
	case backup.Covers() == 0:
		return nil, fault.New(fault.OutOfRange, "this point is from before the cluster's first backup was finished, "+
			"and may lack any message; run \"clusterctl backup\", or restore it to read what it has")
	case options.Since.After(covers), options.Until.After(covers):
		return nil, fault.New(fault.OutOfRange, "the backup may lack what was committed after %s; "+
			"give no later time, or leave --until out to read to its end", covers.UTC().Format(time.RFC3339Nano))
	}
	return backup.ReplayName(ctx, name, options)
}
