package bootstrap

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// formerPeers notes calls from members of another cluster that take this one for a member of theirs,
// under its present name. Either its disk was wiped, or it was forced into a cluster of its own.
type formerPeers struct {
	mu     sync.Mutex
	latest formerCall
	from   []string
}

// formerCall is zero if there has never been one.
type formerCall struct {
	cluster catalog.ClusterID
	at      time.Time
}

// NoteCall looks at whom a call from another member was meant for, and at the caller's own address.
func (s *Seat) NoteCall(meant transport.Identity, from string) {
	self := s.Self.Identity()
	formerSelf := meant.Member.Name() == s.Self.Name && meant.Member != self.Member
	otherCluster := meant.Cluster != "" && meant.Cluster != self.Cluster
	if formerSelf && otherCluster {
		s.former.note(meant.Cluster, from)
	}
}

func (f *formerPeers) note(cluster catalog.ClusterID, from string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest = formerCall{cluster: cluster, at: time.Now()}
	usable := peer.CheckAddress("advertise", from) == nil
	if usable && !slices.Contains(f.from, from) && len(f.from) < rules.MaxVoters {
		f.from = append(f.from, from)
	}
}

func (f *formerPeers) addresses() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.from)
}

func (f *formerPeers) last() formerCall {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest
}

// listenForFormerPeers comes before a member founds a cluster of one. A leader calls several times in
// each election timeout, and members without one call within two.
func (s *Seat) listenForFormerPeers() {
	const longest = 5 * time.Second
	ctx, cancel := context.WithTimeout(s.Self.Life.Context(), min(3*s.ElectionTimeout, longest))
	defer cancel()
	for s.former.last().cluster == "" {
		if !wait.Sleep(ctx, 10*time.Millisecond) {
			return
		}
	}
}

// Troubles is empty unless a former cluster is still calling. Each goes after the member's name in a sentence.
func (s *Seat) Troubles() []string {
	const callsEvery = 5 * time.Second
	call := s.former.last()
	if call.cluster == "" || time.Since(call.at) > callsEvery {
		return nil
	}
	const trouble = "is also a member of cluster %.32q, which is calling for it; stop one of the two clusters"
	return []string{fmt.Sprintf(trouble, call.cluster)}
}
