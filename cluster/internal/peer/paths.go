package peer

import (
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// A path is sick only while its mishaps keep coming. On a leader's path that loses 1% of its packets, about
// ten requests are held up in half a minute.
const (
	lossWindow, lossyResends = 30 * time.Second, 4
	deathWindow, manyDeaths  = time.Minute, 3
	// After this long without a mishap, a path is well again whatever came before.
	wellAfter = 20 * time.Second
)

// Path is what has gone wrong on the way from this member to another.
type Path struct {
	To string // the member's name
	// Resends are Raft's requests that a later copy overtook.
	Resends transport.Tally
	// Deaths are the times that its connections were found dead.
	Deaths transport.Tally
}

// Paths returns one path for each name among the other members.
func (s *Self) Paths(members raftstate.Servers, resends map[catalog.MemberID]transport.Tally) []Path {
	deaths := s.Dialer.Deaths()
	var paths []Path
	for _, member := range members.Without(s.ID()) {
		// A wiped member's old and new selves share a name, and the new one comes later.
		paths = slices.DeleteFunc(paths, func(p Path) bool { return p.To == member.ID.Name() })
		paths = append(paths, Path{To: member.ID.Name(), Resends: resends[member.ID], Deaths: deaths[member.Address]})
	}
	return paths
}

// PathTroubles says which paths are sick. Each goes after this member's name in a sentence.
func PathTroubles(paths []Path, now time.Time) []string {
	var troubles []string
	for _, path := range paths {
		if keepsComing(path.Resends, lossyResends, lossWindow, now) {
			troubles = append(troubles,
				fmt.Sprintf("keeps losing packets to or from %s; check the network between them", path.To))
		}
		if keepsComing(path.Deaths, manyDeaths, deathWindow, now) {
			troubles = append(troubles, fmt.Sprintf(
				"keeps finding its connections to %s dead; check any firewall or NAT between them", path.To))
		}
	}
	return troubles
}

func keepsComing(mishaps transport.Tally, many int, window time.Duration, now time.Time) bool {
	return mishaps.Since(now.Add(-window)) >= many && mishaps.Since(now.Add(-wellAfter)) > 0
}
