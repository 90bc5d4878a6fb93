package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// A data directory may have gone back in time, as when it is restored from a backup. Its member has
// then forgotten votes, catalog entries and messages that the others count on. A copy gives itself
// away by its files. Any other gives itself away when a peer knows of a start that it does not.

// memory is what a member tells one that may have forgotten things.
type memory struct {
	raftstate.Memory
	Member  catalog.MemberID   `json:"member"`
	Servers []raftstate.Server `json:"servers"`
	// Doubtful means that this member may have forgotten things too.
	Doubtful bool `json:"doubtful,omitempty"`
}

func (m *member) ownMemory(context.Context, api.None) (memory, error) {
	if waiting := m.waitingCopy.Load(); waiting != nil && !m.isReady() {
		return *waiting, nil
	}
	if !m.isReady() {
		return memory{}, m.errStarting()
	}
	return memory{m.raft.State().Memory(), m.id(), m.raft.Servers(), m.lineage.Standing() != ledger.Trusted}, nil
}

// checkLineage comes before Raft runs. It returns the most that the directory can have forgotten.
func (m *member) checkLineage(stored consensus.Stored) (floor raftstate.Memory, err error) {
	if m.lineage, err = ledger.OpenLineage(m.config.Env.fs(), m.config.Env.ids(), m.config.DataDir, m.id()); err != nil {
		return floor, err
	}
	doubtful := m.lineage.Standing() != ledger.Trusted
	if err := m.checkNoOriginalRuns(stored.Servers, doubtful); err != nil {
		return floor, err
	}
	if doubtful {
		m.log.Warn().Msg("the data directory is a copy, or has gone back in time; asking the others what it may have missed")
		if floor, err = m.awaitFloor(memory{stored.Memory, m.id(), stored.Servers, true}); err != nil {
			return floor, err
		}
	}
	return floor, m.lineage.CountStart()
}

// awaitFloor asks the other members until their answers cover all that this one may have forgotten.
func (m *member) awaitFloor(own memory) (raftstate.Memory, error) {
	m.waitingCopy.Store(&own)
	log := m.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	for servers := own.Servers; ; {
		memories, err := m.askMemories(servers)
		if err != nil {
			return raftstate.Memory{}, err
		}
		found := judgeMemories(append(memories, own))
		servers = found.servers
		switch {
		case len(found.unheard) > 0:
			log.Info().Msgf("waiting for %s, who may know of more than this copy does", english.WordSeries(found.unheard, "and"))
		case m.store.Applied().Index > found.floor.Log.Index:
			return found.floor, fault.New(fault.Conflict, "the catalog in %s is newer than any member's Raft log, as in a copy "+
				"that was made while its member ran; run \"clusterctl recover --force-new-cluster\" on it", m.config.DataDir)
		default:
			// The member may have moved since the copy was made.
			return found.floor, m.checkNoOriginalRuns(servers, true)
		}
		if !wait.Sleep(m.ctx, 100*time.Millisecond) {
			return raftstate.Memory{}, context.Cause(m.ctx)
		}
	}
}

// askMemories returns the answers of those of the servers, and of the contacts, that give one.
func (m *member) askMemories(servers []raftstate.Server) ([]memory, error) {
	ctx, cancel := context.WithTimeout(m.ctx, peerTimeout)
	defer cancel()
	targets := m.contactTargets()
	for _, s := range servers {
		targets = append(targets, m.target(s))
	}
	answers, failures := make([]memory, len(targets)), make([]error, len(targets))
	var calls sync.WaitGroup
	for i, to := range targets {
		calls.Go(func() { answers[i], failures[i] = m.askMemory(ctx, to) })
	}
	calls.Wait()
	var memories []memory
	for i, answer := range answers {
		if errors.Is(failures[i], fault.NotFound) {
			return nil, errRemoved(failures[i])
		}
		if failures[i] == nil && answer.Member != m.id() {
			memories = append(memories, answer)
		}
	}
	return memories, nil
}

func (m *member) askMemory(ctx context.Context, to transport.Target) (memory, error) {
	answer, err := transport.Call[memory](ctx, m.dialer, to, http.MethodPost, api.MemoryPath, api.None{})
	if !errors.Is(err, fault.Invalid) {
		return answer, err
	}
	// A member that reads only format 1 lacks that route, and tells the same in two others.
	hello, helloErr := m.greet(ctx, to)
	state, err := transport.Call[pong](ctx, m.dialer, to, http.MethodPost, api.PingPath, pingRequest{})
	answer = memory{Memory: state.Memory(), Member: hello.Member}
	for _, s := range hello.Members {
		answer.Servers = append(answer.Servers, raftstate.Server(s))
	}
	return answer, cmp.Or(helloErr, err)
}

// verdict is what some members' memories add up to.
type verdict struct {
	floor   raftstate.Memory
	servers []raftstate.Server // by the newest log
	// unheard names the voters whose answers are still needed. While there are any, the floor may be too low.
	unheard []string
}

// judgeMemories needs either a majority that has forgotten nothing, which has seen every election and
// commit, or else every voter, who between them remember all that anyone does.
func judgeMemories(memories []memory) (v verdict) {
	for _, one := range memories {
		v.floor.Term = max(v.floor.Term, one.Term)
		if v.servers == nil || v.floor.Log.Before(one.Log) {
			v.floor.Log, v.servers = one.Log, one.Servers
		}
	}
	voters, sound := 0, 0
	for _, s := range v.servers {
		if !s.Voter {
			continue
		}
		voters++
		switch one, answered := find(memories, func(one memory) bool { return one.Member == s.ID }); {
		case !answered:
			v.unheard = append(v.unheard, s.ID.Name())
		case !one.Doubtful:
			sound++
		}
	}
	if len(v.unheard) > 0 && sound >= rules.Majority(voters) {
		// A silent voter may be standing in the next term, with this member's forgotten vote.
		v.floor.Term, v.unheard = v.floor.Term+1, nil
	}
	return v
}

// checkNoOriginalRuns refuses to run a copy beside the member, or the cluster, that it was taken from.
func (m *member) checkNoOriginalRuns(servers []raftstate.Server, copied bool) error {
	seat, seated := find(servers, func(s raftstate.Server) bool { return s.ID == m.id() })
	moved := seat.Address != m.address
	if !seated || !moved && !copied {
		return nil
	}
	if m.answersElsewhere(m.ctx, seat, m.address) {
		return errCopy(errStillAnswers(seat))
	}
	for _, peer := range m.config.Peers {
		other, known := find(servers, func(s raftstate.Server) bool { return s.ID.Name() == peer.Name && s.ID != m.id() })
		if known && moved && copied && other.Address != peer.Address && m.answersElsewhere(m.ctx, other, peer.Address) {
			return errCopy(fmt.Errorf("peers has %s at %s, but %w", peer.Name, peer.Address, errStillAnswers(other)))
		}
	}
	return nil
}

// answersElsewhere reports whether a member answers at its seat's address, and is not the process at
// the other address. Two addresses may well lead to one process.
func (m *member) answersElsewhere(ctx context.Context, seat raftstate.Server, other string) bool {
	ctx, cancel := context.WithTimeout(ctx, peerTimeout)
	defer cancel()
	atSeat, err := m.greet(ctx, m.target(seat))
	if err != nil {
		return false
	}
	if seat.ID == m.id() && other == m.address {
		return atSeat.Process != m.process
	}
	atOther, err := m.greet(ctx, m.target(raftstate.Server{ID: seat.ID, Address: other}))
	return err != nil || atOther.Process != atSeat.Process
}

func errStillAnswers(seat raftstate.Server) error {
	return fault.New(fault.Fenced, "%s still answers at %s", seat.ID.Name(), seat.Address)
}

func errCopy(cause error) error {
	return fmt.Errorf("%w: %w; to move the member, stop that one first; to add one, use an empty directory and --join; "+
		"to make a separate cluster, run \"clusterctl recover --force-new-cluster\" on one copy and start it without --peers", ErrCopy, cause)
}

// checkKnownStart reports whether this directory knows of a start that the cluster has on record.
// If not, the member starts over, so that it finds out what it has missed before Raft runs again.
func (m *member) checkKnownStart(known catalog.Start) bool {
	if !m.lineage.Starts().Lack(known) {
		return true
	}
	m.log.Warn().Uint64("start", known.Number).Msg("the cluster knows of a later start than the data directory does; starting over")
	m.fail(cmp.Or(m.lineage.WentBack(known.Number), systemd.ErrStartingOver))
	return false
}

// introduction opens each Raft connection, so that neither end votes or stores an entry before the
// other has had the chance to tell that it has gone back in time.
type introduction struct {
	Caller catalog.MemberID `json:"caller"`
	Starts ledger.Starts    `json:"starts"`
	// Yours is the callee's start that the caller's catalog has.
	Yours catalog.Start `json:"yours"`
}

// introductionParameter is in the query, which a member that reads only format 1 ignores.
const introductionParameter = "introduction"

func (m *member) dialRaft(ctx context.Context, to raftstate.Server) (net.Conn, error) {
	encoded, _ := json.Marshal(introduction{m.id(), m.lineage.Starts(), m.store.Applied().Members[to.ID].Start}) // plain fields
	conn, err := m.dialer.Open(ctx, m.target(to), api.RaftPath+"?"+url.Values{introductionParameter: {string(encoded)}}.Encode())
	if refusal, ok := errors.AsType[*fault.Error](err); ok && refusal.Code == fault.Lost && refusal.Position != nil {
		m.checkKnownStart(catalog.Start{Number: uint64(*refusal.Position)})
	}
	if err != nil {
		return nil, err
	}
	return conn.Raw(), nil
}

// checkIntroduction refuses a caller that has gone back in time with fault.Lost, and the number of
// the start that it has missed in place of a position.
func (m *member) checkIntroduction(r *http.Request) error {
	var heard introduction
	if json.Unmarshal([]byte(r.URL.Query().Get(introductionParameter)), &heard) != nil {
		return nil // from a member that reads only format 1, in which no starts are recorded
	}
	if !m.checkKnownStart(heard.Yours) {
		return errStopping
	}
	if known := m.store.Applied().Members[heard.Caller].Start; heard.Starts.Lack(known) {
		return fault.New(fault.Lost, "the data directory of %s has gone back in time", heard.Caller.Name()).At(batch.Position(known.Number))
	}
	return nil
}
