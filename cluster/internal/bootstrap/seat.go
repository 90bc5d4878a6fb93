// Package bootstrap gives a data directory an identity and a seat in a cluster, and notices when the
// directory is a copy, has gone back in time, or has lost its seat.
package bootstrap

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ids"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

var (
	// ErrRemoved is why a member ends that has been removed from its cluster.
	ErrRemoved = errors.New("this member was removed from its cluster")
	// ErrCopy is why a member ends whose directory is a copy of one that is running elsewhere.
	ErrCopy = errors.New("this data directory is a copy of a running member's")
)

// Seat is a member's claim to its place in a cluster. Its exported fields are set before any method is
// called, and not changed afterwards. LoadIdentity comes first, then Take, and then Occupy.
type Seat struct {
	Self  *peer.Self
	Calls *peer.Calls
	Store *store.Store
	FS    vfs.FS
	IDs   ids.Source
	Log   zerolog.Logger

	DataDir string
	// Peers, Join, Replace and ElectionTimeout are the settings of those names.
	Peers           []rules.Contact
	Join            []string
	Replace         string
	ElectionTimeout time.Duration

	// joining is identity.Joining. Only the goroutine that starts the member changes it.
	joining atomic.Bool
	former  formerPeers
	// lineage is set by Take, before Raft runs.
	lineage *ledger.Lineage
	// waitingCopy is set while a directory that may have gone back in time waits to hear from the others.
	waitingCopy atomic.Pointer[api.Memory]
	raft        atomic.Pointer[consensus.Node] // set by Occupy
}

// RaftDir is where a data directory keeps its Raft state.
func RaftDir(dataDir string) string { return filepath.Join(dataDir, "raft") }

// Take finds or founds the member's cluster, and then calls openRaft with the most that the directory
// can have forgotten. If the Raft state is damaged it starts over once, as a new member.
func (s *Seat) Take(openRaft func(floor raftstate.Memory) error) error {
	if err := s.checkAddressedCluster(); err != nil {
		return err
	}
	err := s.takeOnce(openRaft)
	if !errors.Is(err, errRaftDamaged) {
		return err
	}
	if err := s.becomeNewcomer(err); err != nil {
		return err
	}
	return s.takeOnce(openRaft)
}

func (s *Seat) takeOnce(openRaft func(floor raftstate.Memory) error) error {
	if s.unseated() {
		if err := s.enterCluster(); err != nil {
			return err
		}
	}
	stored, err := consensus.Inspect(s.FS, RaftDir(s.DataDir))
	if err != nil {
		return blameRaft(err)
	}
	floor, err := s.checkLineage(stored)
	if err != nil {
		return err
	}
	return blameRaft(openRaft(floor))
}

var errRaftDamaged = errors.New("the Raft state is damaged")

func blameRaft(err error) error {
	if errors.Is(err, fault.Damaged) {
		return fmt.Errorf("%w: %w", errRaftDamaged, err)
	}
	return err
}

// Occupy says that the member has started, with this node.
func (s *Seat) Occupy(raft *consensus.Node) {
	s.raft.Store(raft)
	s.waitingCopy.Store(nil)
}

func (s *Seat) unseated() bool { return s.Self.Cluster() == "" || s.joining.Load() }

// WaitsForOthers reports whether the member's start is held up until other members answer.
func (s *Seat) WaitsForOthers() bool { return s.unseated() || s.waitingCopy.Load() != nil }

// ErrStarting refuses a request that has come before the member has started.
func (s *Seat) ErrStarting() error {
	if s.waitingCopy.Load() != nil {
		return fault.New(fault.Unavailable,
			"%s runs on a copied or restored directory, and waits for the other voters to answer", s.Self.Name)
	}
	return fault.New(fault.Unavailable,
		"%s is starting, or waiting to enter its cluster; its log says which", s.Self.Name)
}

// Lineage tells whether the directory is the one that the member last ran in. It is nil before Take.
func (s *Seat) Lineage() *ledger.Lineage { return s.lineage }

func errRemoved(cause error) error {
	return fmt.Errorf("%w: %w; to add this host again, start it with an empty data directory and --join",
		ErrRemoved, cause)
}

func errCopy(cause error) error {
	return fmt.Errorf("%w: %w; to move the member, stop that one first; "+
		"to add one, use an empty directory and --join; to make a separate cluster, "+
		"run \"clusterctl recover --force-new-cluster\" on one copy and start it without --peers", ErrCopy, cause)
}
