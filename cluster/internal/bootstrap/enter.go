package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// joinTimeout leaves a leader time to ask every member how it is.
const joinTimeout = 5 * time.Second

// enterCluster gets the member a seat, trying again for as long as rules.Enter says to wait.
func (s *Seat) enterCluster() error {
	ctx := s.Self.Life.Context()
	log := s.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	if len(s.contacts()) == 0 {
		s.listenForFormerPeers()
	}
	began := time.Now()
	for {
		err := s.tryToEnter()
		if !errors.Is(err, fault.Unavailable) {
			return err
		}
		waited := time.Since(began)
		if waited > time.Second {
			log.Info().Msg(err.Error())
		}
		if !wait.Sleep(ctx, min(20*time.Millisecond+waited/10, 500*time.Millisecond)) {
			return context.Cause(ctx)
		}
	}
}

func (s *Seat) tryToEnter() error {
	greetings := s.greetAllContacts()
	entry, err := rules.Enter(rules.Arrival{
		Self:      raftstate.Server{ID: s.Self.ID(), Address: s.Self.Address},
		Cluster:   s.Self.Cluster(),
		CalledBy:  s.former.last().cluster,
		Greetings: greetings,
	})
	switch {
	case err != nil:
		return err
	case entry.Founders != nil:
		return s.makeRaftState(s.IDs.Cluster(), entry.Founders)
	case entry.JoinVia != nil:
		return s.join(entry.Cluster, entry.JoinVia)
	}
	return s.makeRaftState(entry.Cluster, nil)
}

// join asks a running cluster for a seat, at one address after another.
func (s *Seat) join(cluster catalog.ClusterID, addresses []string) (err error) {
	request := api.Join{Member: s.Self.ID(), Address: s.Self.Address, Replace: s.Replace, Reads: catalog.NewestFormat}
	// An operator's join is told no, where a member that comes back by itself keeps trying.
	byOperator := len(s.Join) > 0 && !s.joining.Load()
	for _, address := range addresses {
		err = s.askToJoin(anyMemberOf(cluster, address), request)
		if err == nil {
			s.Log.Info().Str("cluster", string(cluster)).Msg("joining as a learner")
			return s.makeRaftState(cluster, nil)
		}
		if isRefusal(err) && byOperator {
			return fmt.Errorf("the cluster refuses this member: %w", err)
		}
	}
	return fault.New(fault.Unavailable, "waiting to join cluster %s: %v", cluster, err)
}

// isRefusal reports whether a leader has said no. A request that was passed on to the address of a
// leader that has since been wiped, perhaps this very member, gets fault.WrongTarget from somebody else.
func isRefusal(err error) bool {
	refusal, answered := errors.AsType[*fault.Error](err)
	passing := []fault.Code{fault.Unavailable, fault.OutcomeUnknown, fault.WrongTarget}
	return answered && !slices.Contains(passing, refusal.Code)
}

func (s *Seat) askToJoin(via transport.Target, request api.Join) error {
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), joinTimeout)
	defer cancel()
	_, err := s.Calls.Join.Send(ctx, via, request)
	return err
}

// makeRaftState replaces whatever an interrupted attempt has left, which has never voted. Without
// founders, the member waits to be added to a configuration.
func (s *Seat) makeRaftState(cluster catalog.ClusterID, founders raftstate.Servers) error {
	dir := RaftDir(s.DataDir)
	if err := s.FS.RemoveAll(dir); err != nil {
		return err
	}
	if err := consensus.Create(s.FS, dir, founders); err != nil {
		return err
	}
	return s.saveIdentity(identity{Member: s.Self.ID(), Cluster: cluster})
}

// becomeNewcomer gives up an id whose votes can no longer be vouched for. The segments and the
// catalog stay, and the member takes its own former seat as a wiped one would.
func (s *Seat) becomeNewcomer(cause error) error {
	if len(s.contacts()) == 0 {
		return fmt.Errorf("%w; start with --join to get it from the other members, "+
			"or if there are none run \"clusterctl recover --force-new-cluster\"", cause)
	}
	s.Log.Warn().Err(cause).Msg("rejoining as a new member, with the segments kept")
	newcomer := identity{Member: s.IDs.Member(s.Self.Name), Cluster: s.Self.Cluster(), Joining: true}
	if err := s.saveIdentity(newcomer); err != nil {
		return err
	}
	return setRaftAside(s.FS, s.DataDir)
}

func setRaftAside(fsys vfs.FS, dataDir string) error {
	dir := RaftDir(dataDir)
	if _, err := fsys.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return errors.Join(fsys.RemoveAll(dir+".old"), fsys.Rename(dir, dir+".old"))
}
