package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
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

type formerCall struct {
	cluster catalog.ClusterID
	at      time.Time
}

// noteFormerPeer looks at a request that has been let in on a route between members.
func (m *member) noteFormerPeer(r *http.Request) {
	meant, self := transport.MeantFor(r.Header), m.self()
	formerSelf := meant.Member.Name() == m.config.Name && meant.Member != self.Member
	if !formerSelf || meant.Cluster == "" || meant.Cluster == self.Cluster {
		return
	}
	f, from := &m.formerPeers, transport.From(r.Header)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest = formerCall{meant.Cluster, time.Now()}
	if checkAddress("advertise", from) == nil && !slices.Contains(f.from, from) && len(f.from) < maxVoters {
		f.from = append(f.from, from)
	}
}

func (f *formerPeers) addresses() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.from)
}

// last returns the latest call, if there has ever been one.
func (f *formerPeers) last() (call formerCall, called bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.latest, f.latest.cluster != ""
}

// listenForFormerPeers comes before a member founds a cluster of one. A leader calls several times in
// each election timeout, and members without one call within two.
func (m *member) listenForFormerPeers() {
	const longest = 5 * time.Second
	for began := time.Now(); time.Since(began) < min(3*m.config.ElectionTimeout, longest); {
		if _, called := m.formerPeers.last(); called || !wait.Sleep(m.ctx, 10*time.Millisecond) {
			return
		}
	}
}

// formerTrouble is empty unless a former cluster is still calling.
func (m *member) formerTrouble() string {
	const callsEvery = 5 * time.Second
	call, called := m.formerPeers.last()
	if !called || time.Since(call.at) > callsEvery {
		return ""
	}
	return fmt.Sprintf("is also a member of cluster %.32q, which is calling for it; stop one of the two clusters", call.cluster)
}
