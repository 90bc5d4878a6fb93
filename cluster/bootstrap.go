package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// contacts are the other members that the configuration names. Those to join have no name. A member
// with no cluster also counts those that have called for its former self.
func (m *member) contacts() []Peer {
	contacts := slices.DeleteFunc(slices.Clone(m.config.Peers), func(p Peer) bool { return p.Name == m.config.Name })
	addresses := m.config.Join
	if m.self().Cluster == "" {
		addresses = slices.Concat(addresses, m.formerPeers.addresses())
	}
	for _, address := range addresses {
		if !slices.ContainsFunc(contacts, func(p Peer) bool { return p.Address == address }) {
			contacts = append(contacts, Peer{Address: address})
		}
	}
	return contacts
}

func (m *member) contactTargets() (targets []transport.Target) {
	for _, contact := range m.contacts() {
		targets = append(targets, transport.Target{Address: contact.Address, Identity: transport.Identity{Cluster: m.self().Cluster}})
	}
	return targets
}

type greeting struct {
	Peer
	hello api.Hello
	err   error
}

// greetContacts waits for every answer, unless one is enough.
func (m *member) greetContacts(enough func(greeting) bool) []greeting {
	ctx, cancel := context.WithTimeout(m.ctx, peerTimeout)
	defer cancel()
	contacts := m.contacts()
	answers := make(chan greeting)
	for _, contact := range contacts {
		go func() {
			hello, err := m.greet(ctx, transport.Target{Address: contact.Address})
			answers <- greeting{contact, hello, err}
		}()
	}
	greetings := make([]greeting, len(contacts))
	for i := range greetings {
		if greetings[i] = <-answers; enough(greetings[i]) {
			cancel()
		}
	}
	return greetings
}

// checkAddressedCluster refuses to start a directory of one cluster among the members of another.
func (m *member) checkAddressedCluster() error {
	ours := m.self().Cluster
	if ours == "" {
		return nil
	}
	greetings := m.greetContacts(func(g greeting) bool { return g.hello.Cluster == ours })
	foreign := slices.DeleteFunc(slices.Clone(greetings), func(g greeting) bool { return g.hello.Cluster == "" || g.hello.Cluster == ours })
	if 2*len(foreign) <= len(greetings) {
		return nil
	}
	return fault.New(fault.WrongTarget, "%s belongs to cluster %s, but %s is a member of cluster %s; correct the address, or start with an empty directory to join that one",
		m.config.DataDir, ours, foreign[0].Address, foreign[0].hello.Cluster)
}

// enterCluster gets the member a seat: it founds a cluster, or finds one that lists it, or joins.
func (m *member) enterCluster() error {
	log := m.log.Sample(&zerolog.BurstSampler{Burst: 1, Period: 5 * time.Second})
	if len(m.contacts()) == 0 {
		m.listenForFormerPeers()
	}
	for began := time.Now(); ; {
		err := m.tryToEnter(m.greetContacts(func(greeting) bool { return false }))
		if !errors.Is(err, fault.Unavailable) {
			return err
		}
		if time.Since(began) > time.Second {
			log.Info().Msg(err.Error())
		}
		if !wait.Sleep(m.ctx, min(20*time.Millisecond+time.Since(began)/10, 500*time.Millisecond)) {
			return context.Cause(m.ctx)
		}
	}
}

func (m *member) tryToEnter(greetings []greeting) error {
	founders := []raftstate.Server{{ID: m.id(), Address: m.address, Voter: true}}
	var waiting []string
	var running []greeting
	for _, g := range greetings {
		switch {
		case errors.Is(g.err, fault.Unauthorized) || errors.Is(g.err, fault.Forbidden) || errors.Is(g.err, fault.NewerFormat):
			return fmt.Errorf("%s: %w", g.Address, g.err)
		case g.err != nil:
			waiting = append(waiting, fmt.Sprintf("%s (%v)", g.Address, g.err))
		case g.hello.Cluster != "":
			running = append(running, g)
		case g.Name == "":
			waiting = append(waiting, g.Address+" (it belongs to no cluster yet)")
		case g.hello.Member.Name() != g.Name:
			return fault.New(fault.WrongTarget, "peers says that %s is %s, but it is %s; give every member the same list", g.Address, g.Name, g.hello.Member.Name())
		default:
			founders = append(founders, raftstate.Server{ID: g.hello.Member, Address: g.Address, Voter: true})
		}
	}
	first := slices.MinFunc(founders, func(a, b raftstate.Server) int { return strings.Compare(a.ID.Name(), b.ID.Name()) })
	former, called := m.formerPeers.last()
	switch {
	case len(running) > 0:
		return m.enterRunning(running)
	case len(waiting) > 0:
		return fault.New(fault.Unavailable, "waiting for %s", strings.Join(waiting, " and "))
	case called:
		return fault.New(fault.Unavailable, "cluster %s is calling for this member, whose directory is empty; start it with --join", former.cluster)
	case m.identity.Load().Joining:
		return fault.New(fault.Unavailable, "waiting for the cluster; if no other member is left, run \"clusterctl recover --force-new-cluster\"")
	case first.ID != m.id():
		return fault.New(fault.Unavailable, "waiting for %s to found the cluster", first.ID.Name())
	}
	return m.takeSeat(m.config.Env.ids().Cluster(), founders)
}

func (m *member) enterRunning(running []greeting) (err error) {
	cluster := running[0].hello.Cluster
	if ours := m.self().Cluster; ours != "" {
		cluster = ours
	}
	for _, g := range running {
		if g.hello.Cluster != cluster {
			return fault.New(fault.WrongTarget, "%s is a member of cluster %s, not of %s; name the members of one cluster only", g.Address, g.hello.Cluster, cluster)
		}
		if slices.ContainsFunc(g.hello.Members, func(s raftstate.Server) bool { return s.ID == m.id() }) {
			return m.takeSeat(cluster, nil)
		}
	}
	for _, g := range running {
		err = m.askToJoin(transport.Target{Address: g.Address, Identity: transport.Identity{Cluster: cluster}},
			joinRequest{Member: m.id(), Address: m.address, Replace: m.config.Replace})
		refusal, answered := errors.AsType[*fault.Error](err)
		switch {
		case err == nil:
			m.log.Info().Str("cluster", string(cluster)).Msg("joining as a learner")
			return m.takeSeat(cluster, nil)
		case !answered || refusal.Code == fault.Unavailable || refusal.Code == fault.OutcomeUnknown:
		case refusal.Code == fault.WrongTarget: // forwarded to a leader that has been wiped, perhaps this one
		case len(m.config.Join) > 0 && !m.identity.Load().Joining:
			return fmt.Errorf("the cluster refuses this member: %w", err)
		}
	}
	// A member that comes back by itself keeps trying, where an operator's join is told no.
	return fault.New(fault.Unavailable, "waiting to join cluster %s: %v", cluster, err)
}

func (m *member) askToJoin(via transport.Target, request joinRequest) error {
	ctx, cancel := context.WithTimeout(m.ctx, 5*time.Second)
	defer cancel()
	path := fmt.Sprintf("%s?%s=%d", api.JoinPath, formatParameter, catalog.NewestFormat)
	_, err := transport.Call[api.None](ctx, m.dialer, via, http.MethodPost, path, request)
	return err
}

// takeSeat makes fresh Raft state. Whatever an interrupted attempt left has never voted.
func (m *member) takeSeat(cluster catalog.ClusterID, founders []raftstate.Server) error {
	dir := raftDir(m.config.DataDir)
	if err := m.config.Env.fs().RemoveAll(dir); err != nil {
		return err
	}
	if err := consensus.Create(m.config.Env.fs(), dir, founders); err != nil {
		return err
	}
	return m.setIdentity(identity{Member: m.id(), Cluster: cluster})
}

// becomeNewcomer gives up an id whose votes can no longer be vouched for. The segments and the
// catalog stay, and the member takes its own former seat as a wiped one would.
func (m *member) becomeNewcomer(cause error) error {
	if len(m.contacts()) == 0 {
		return fmt.Errorf("%w; start with --join to get it from the other members, or if there are none run \"clusterctl recover --force-new-cluster\"", cause)
	}
	m.log.Warn().Err(cause).Msg("rejoining as a new member, with the segments kept")
	if err := m.setIdentity(identity{Member: m.config.Env.ids().Member(m.config.Name), Cluster: m.self().Cluster, Joining: true}); err != nil {
		return err
	}
	return setRaftAside(m.config.Env.fs(), m.config.DataDir)
}

func setRaftAside(fsys vfs.FS, dataDir string) error {
	dir := raftDir(dataDir)
	if _, err := fsys.Stat(dir); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return errors.Join(fsys.RemoveAll(dir+".old"), fsys.Rename(dir, dir+".old"))
}
