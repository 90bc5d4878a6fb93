package rules

import (
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// This file has the problems of members that run but do not work well.

func nextCheckPath(name string) string {
	return "check the firewall, the MTU and the network of " + name
}

func roughly(d time.Duration) time.Duration { return d.Round(100 * time.Millisecond) }

// describeSickness reports whether a member that has answered is too slow to count as live.
func (s *statusMaker) describeSickness(name string, report api.Report) (slow bool) {
	if report.SlowDisk != "" {
		s.problem("check the disk of "+name, "%s has a slow disk: %s", name, report.SlowDisk)
	}
	for _, other := range report.OneWay {
		if s.in.Reports.Up(other) {
			s.problemForOperator(nextCheckPath(other.Name()),
				"%s cannot reach %s, although it gets that member's calls", name, other.Name())
		}
	}

	// Without a leader there is nothing to keep up with, and checkAvailable speaks of the leader's own trouble.
	follows := s.leader.ID != "" && report.Epoch == 0
	late := follows && report.Behind > 0
	switch {
	case late && report.Unanswered:
		s.problem(nextCheckPath(name), "%s has had no working stream from the leader for %v",
			name, roughly(report.Behind))
	case late:
		s.problem("check the network and the disk of "+name,
			"%s is %v behind the leader, and sends its readers to other members", name, roughly(report.Behind))
	}
	return late || report.SlowDisk != ""
}

// describeLeadersLink points at the leader when every follower that is up gets its stream, but late.
func (s *statusMaker) describeLeadersLink() {
	late := 0
	for _, seat := range s.in.Seats.Voters().Without(s.leader.ID) {
		report, up := s.in.Reports[seat.ID]
		if !up {
			continue
		}
		if report.Behind == 0 || report.Unanswered || report.SlowDisk != "" {
			return
		}
		late++
	}
	if s.leader.ID != "" && late > 1 {
		s.problem("clusterctl leader transfer, if the others have a better network",
			"the network of %s cannot carry what it sends to its followers", s.leader.ID.Name())
	}
}

func (s *statusMaker) seemsStopped(seat raftstate.Server) bool {
	return !s.in.Reports.Up(seat.ID) && s.in.Refusals[seat.ID] == nil && !s.isDeaf(seat.ID)
}

// isDeaf reports whether a member that has not answered is known to be running.
func (s *statusMaker) isDeaf(id catalog.MemberID) bool {
	for _, report := range s.in.Reports {
		if slices.Contains(report.OneWay, id) {
			return true
		}
	}
	return false
}
