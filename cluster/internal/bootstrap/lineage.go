package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// A data directory may have gone back in time, as when it is restored from a backup. Its member has
// then forgotten votes, catalog entries and messages that the others count on. A copy gives itself
// away by its files, which this file deals with. Any other gives itself away when a peer knows of a
// start that it does not: see introduction.go.

// AnswerMemory tells a member that may have forgotten things what this one remembers.
func (s *Seat) AnswerMemory(context.Context, api.None) (api.Memory, error) {
	waiting := s.waitingCopy.Load() // first, since Occupy clears it after it has set the node
	if raft := s.raft.Load(); raft != nil {
		return api.Memory{
			Memory:   raft.State().Memory(),
			Member:   s.Self.ID(),
			Servers:  raft.Servers(),
			Doubtful: s.lineage.Standing() != ledger.Trusted,
		}, nil
	}
	if waiting != nil {
		return *waiting, nil
	}
	return api.Memory{}, s.ErrStarting()
}

// checkLineage comes before Raft runs. It returns the most that the directory can have forgotten.
func (s *Seat) checkLineage(stored consensus.Stored) (floor raftstate.Memory, err error) {
	s.lineage, err = ledger.OpenLineage(s.FS, s.IDs, s.DataDir, s.Self.ID())
	if err != nil {
		return floor, err
	}
	doubtful := s.lineage.Standing() != ledger.Trusted
	if err := s.checkNoOriginalRuns(stored.Servers, doubtful); err != nil {
		return floor, err
	}
	if doubtful {
		s.Log.Warn().
			Msg("the data directory is a copy, or has gone back in time; asking the others what it may have missed")
		own := api.Memory{Memory: stored.Memory, Member: s.Self.ID(), Servers: stored.Servers, Doubtful: true}
		floor, err = s.awaitFloor(own)
		if err != nil {
			return floor, err
		}
	}
	return floor, s.lineage.CountStart()
}

// awaitFloor asks the other members until their answers cover all that this one may have forgotten.
func (s *Seat) awaitFloor(own api.Memory) (raftstate.Memory, error) {
	ctx := s.Self.Life.Context()
	s.waitingCopy.Store(&own)
	log := s.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	seats := own.Servers
	for {
		memories, err := s.askMemories(seats)
		if err != nil {
			return raftstate.Memory{}, err
		}
		recall := rules.JudgeMemories(append(memories, own))
		if len(recall.Unheard) == 0 {
			return recall.Floor, s.checkRecall(recall)
		}
		seats = recall.Seats
		log.Info().Msgf("waiting for %s, who may know of more than this copy does",
			english.WordSeries(recall.Unheard, "and"))
		if !wait.Sleep(ctx, 100*time.Millisecond) {
			return raftstate.Memory{}, context.Cause(ctx)
		}
	}
}

func (s *Seat) checkRecall(recall rules.Recall) error {
	if s.Store.Applied().LogIndex() > recall.Floor.Log.Index {
		return fault.New(fault.Conflict, "the catalog in %s is newer than any member's Raft log, as in a copy "+
			"that was made while its member ran; run \"clusterctl recover --force-new-cluster\" on it", s.DataDir)
	}
	// The original may have moved since the copy was made, to an address that only the others know.
	return s.checkNoOriginalRuns(recall.Seats, true)
}

// askMemories returns the answers of those of the seats, and of the contacts, that give one.
func (s *Seat) askMemories(seats raftstate.Servers) ([]api.Memory, error) {
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), peer.Timeout)
	defer cancel()
	targets := slices.Concat(s.contactTargets(), s.Self.Targets(seats))
	answers := make([]api.Memory, len(targets))
	failures := make([]error, len(targets))
	var calls sync.WaitGroup
	for i, to := range targets {
		calls.Go(func() { answers[i], failures[i] = s.askMemory(ctx, to) })
	}
	calls.Wait()

	var memories []api.Memory
	for i, answer := range answers {
		if errors.Is(failures[i], fault.NotFound) {
			return nil, errRemoved(failures[i])
		}
		if failures[i] == nil && answer.Member != s.Self.ID() {
			memories = append(memories, answer)
		}
	}
	return memories, nil
}

func (s *Seat) askMemory(ctx context.Context, to transport.Target) (api.Memory, error) {
	memory, err := s.Calls.Memory.Send(ctx, to, api.None{})
	if !errors.Is(err, fault.Invalid) {
		return memory, err
	}
	// A member that reads only format 1 lacks that call, and tells the same in two others.
	hello, err := s.Self.Greet(ctx, to)
	if err != nil {
		return api.Memory{}, err
	}
	pong, err := s.Calls.Ping.Send(ctx, to, api.Ping{})
	return api.Memory{Memory: pong.Memory(), Member: hello.Member, Servers: hello.Members}, err
}

// checkNoOriginalRuns refuses to run a copy beside the member, or the cluster, that it was taken from.
func (s *Seat) checkNoOriginalRuns(seats raftstate.Servers, copied bool) error {
	ctx := s.Self.Life.Context()
	own, seated := seats.Find(s.Self.ID())
	moved := own.Address != s.Self.Address
	if !seated || !moved && !copied {
		return nil
	}
	if s.Self.AnswersElsewhere(ctx, own, s.Self.Address) {
		return errCopy(peer.ErrStillAnswers(own))
	}
	if !moved || !copied {
		return nil
	}
	// This member's original is down, but a whole cluster may have been copied and given new addresses.
	for _, founder := range s.Peers {
		other, err := rules.Named(seats.Without(s.Self.ID()), founder.Name)
		listedElsewhere := err == nil && other.Address != founder.Address
		if listedElsewhere && s.Self.AnswersElsewhere(ctx, other, founder.Address) {
			original := peer.ErrStillAnswers(other)
			return errCopy(fmt.Errorf("peers has %s at %s, but %w", founder.Name, founder.Address, original))
		}
	}
	return nil
}
