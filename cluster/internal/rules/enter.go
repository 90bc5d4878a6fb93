package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Contact is a member that a starting one has been told of. One that it is to join has no name.
type Contact struct {
	Name    string
	Address string
}

// Greeting is a contact's answer to a hello, or the reason why there was none.
type Greeting struct {
	Contact Contact
	Hello   api.Hello
	Err     error
}

// Arrival is what a member without a seat knows.
type Arrival struct {
	Self raftstate.Server
	// Cluster is set if the directory holds a cluster's data, but has lost its seat there.
	Cluster catalog.ClusterID
	// CalledBy is a cluster whose members have called this address for a member of this name.
	CalledBy  catalog.ClusterID
	Greetings []Greeting
}

// Entry is a way into a cluster. If neither Founders nor JoinVia is set, Cluster lists the member already.
type Entry struct {
	// Founders, this member first, are the voters of a cluster that this member founds now.
	Founders raftstate.Servers
	Cluster  catalog.ClusterID
	// JoinVia has the addresses at which to ask Cluster for a seat.
	JoinVia []string
}

// Enter decides whether a member founds a cluster, takes a seat that is waiting for it, or asks for
// one. An error is a refusal, except that fault.Unavailable says what to wait for.
func Enter(a Arrival) (Entry, error) {
	founders := raftstate.Servers{{ID: a.Self.ID, Address: a.Self.Address, Voter: true}}
	var awaited []string
	var running []Greeting
	for _, g := range a.Greetings {
		name, address := g.Contact.Name, g.Contact.Address
		switch {
		case isLasting(g.Err):
			return Entry{}, fmt.Errorf("%s: %w", address, g.Err)
		case g.Err != nil:
			awaited = append(awaited, fmt.Sprintf("%s (%v)", address, g.Err))
		case g.Hello.Cluster != "":
			running = append(running, g)
		case name == "":
			awaited = append(awaited, address+" (it belongs to no cluster yet)")
		case g.Hello.Member.Name() != name:
			return Entry{}, fault.New(fault.WrongTarget,
				"peers says that %s is %s, but it is %s; give every member the same list",
				address, name, g.Hello.Member.Name())
		default:
			founders = append(founders, raftstate.Server{ID: g.Hello.Member, Address: address, Voter: true})
		}
	}
	if len(running) > 0 {
		return a.enterRunning(running)
	}

	// Only one founder makes the cluster's id, and only once all the others have said that they have none.
	first := slices.MinFunc(founders, func(a, b raftstate.Server) int { return cmp.Compare(a.ID.Name(), b.ID.Name()) })
	switch {
	case len(awaited) > 0:
		return Entry{}, fault.New(fault.Unavailable, "waiting for %s", strings.Join(awaited, " and "))
	case a.CalledBy != "":
		return Entry{}, fault.New(fault.Unavailable,
			"cluster %s is calling for this member, whose directory is empty; start it with --join", a.CalledBy)
	case a.Cluster != "":
		return Entry{}, fault.New(fault.Unavailable,
			"waiting for the cluster; if no other member is left, run \"clusterctl recover --force-new-cluster\"")
	case first.ID != a.Self.ID:
		return Entry{}, fault.New(fault.Unavailable, "waiting for %s to found the cluster", first.ID.Name())
	}
	return Entry{Founders: founders}, nil
}

// isLasting reports whether a contact has refused for a reason that waiting will not mend.
func isLasting(err error) bool {
	return errors.Is(err, fault.Unauthorized) || errors.Is(err, fault.Forbidden) || errors.Is(err, fault.NewerFormat)
}

func (a Arrival) enterRunning(running []Greeting) (Entry, error) {
	entry := Entry{Cluster: cmp.Or(a.Cluster, running[0].Hello.Cluster)}
	for _, g := range running {
		if g.Hello.Cluster != entry.Cluster {
			return Entry{}, fault.New(fault.WrongTarget,
				"%s is a member of cluster %s, not of %s; name the members of one cluster only",
				g.Contact.Address, g.Hello.Cluster, entry.Cluster)
		}
		if g.Hello.Members.Has(a.Self.ID) {
			return Entry{Cluster: entry.Cluster}, nil
		}
		entry.JoinVia = append(entry.JoinVia, g.Contact.Address)
	}
	return entry, nil
}

// AmongStrangers returns one of the greetings from another cluster, if most contacts are in another.
// The directory has then been started in the wrong place. A single stranger may be the one that is wrong.
func AmongStrangers(ours catalog.ClusterID, greetings []Greeting) (Greeting, bool) {
	var foreign []Greeting
	for _, g := range greetings {
		if g.Hello.Cluster != "" && g.Hello.Cluster != ours {
			foreign = append(foreign, g)
		}
	}
	if !IsMajority(len(foreign), len(greetings)) {
		return Greeting{}, false
	}
	return foreign[0], true
}
