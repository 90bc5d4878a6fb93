package sim

import (
	"sync/atomic"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/coldtest"
)

// site is one cluster. A round has two if it has a standby.
type site struct {
	name     string
	size     int
	machines []*node // every one that it ever had
	// store is the cold store of every member that starts while it is set.
	store *coldtest.Memory
	// surveyor is the address of the member that last began a takeover.
	surveyor atomic.Pointer[string]

	// The rest is for rounds.
	seats    []*seat        // the members that belong to the cluster, or are joining or leaving it
	operator *client.Client // lists this site alone
	status   client.Status  // the last that was seen
	// changing is set from a fault that may change the membership until the next healing.
	changing   bool
	wrongClock *seat
	// slowTimers, if set, goes on leading for a while after the others have replaced it, as after a pause.
	slowTimers *seat
}

func (s *site) addresses() (addresses []string) {
	for _, member := range s.seats {
		addresses = append(addresses, member.address())
	}
	return addresses
}

func (s *site) names() (names []string) {
	for _, member := range s.seats {
		names = append(names, member.name)
	}
	return names
}
