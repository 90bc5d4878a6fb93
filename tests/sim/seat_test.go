package sim

import (
	"errors"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/archive/vfs"
	"github.com/tapedeck/tapedeck/archive/vfs/crashfs"
	"github.com/tapedeck/tapedeck/cluster"
)

// seat is a member of a round's cluster, and what the faults have done to it.
type seat struct {
	*node
	// expendable members, a minority, are the only ones whose synced data is ever damaged or lost.
	expendable bool
	// taken is set while a fault has the process or its disk, and answers for its exits.
	taken bool
	// leaving is set once another member is to replace it.
	leaving bool
	// harmed is set from a loss of data until the cluster is next healthy.
	harmed bool
	// rotten is set for good, since damage can go unnoticed.
	rotten bool
	// starved is a process that has met a disk with no free byte. It may give up, then or later.
	starved *process
	// backup is an earlier copy of the directory, under the member's present id.
	backup *crashfs.Backup
}

func anySeat(*seat) bool      { return true }
func expendable(s *seat) bool { return s.expendable }

func nodesOf(seats []*seat) (nodes []*node) {
	for _, s := range seats {
		nodes = append(nodes, s.node)
	}
	return nodes
}

// supervise fails the round if a member has exited with no fault to account for it.
func (r *round) supervise() {
	for _, s := range r.allSeats() {
		switch {
		case s.taken || s.running():
		case s.starved == s.process, s.lackedRoomAfterLoss():
			s.start()
		case s.leaving && errors.Is(s.process.err, cluster.ErrRemoved):
		default:
			r.t.Fatalf("%s exited by itself: %v", s.name, s.process.err)
		}
	}
}

// lackedRoomAfterLoss reports whether a member has refused to run because it could not keep the remains of acknowledged
// messages, or could not take its seat with a directory that is new or a backup. A full disk may stop it for nothing else.
func (s *seat) lackedRoomAfterLoss() bool {
	err := s.process.err
	if !vfs.OutOfSpace(err) {
		return false
	}
	mayLackItsSeat := s.expendable && s.site.changing
	return mayLackItsSeat || (s.rotten || s.harmed) && strings.Contains(err.Error(), "set aside the end of")
}

// dismiss switches a member's machine off for good.
func (r *round) dismiss(s *seat) {
	kill(s.node)
	s.site.seats = slices.DeleteFunc(s.site.seats, func(other *seat) bool { return other == s })
}
