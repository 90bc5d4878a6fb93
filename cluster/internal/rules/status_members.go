package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// describeMembers returns the number of voters that are live and have room.
func (s *statusMaker) describeMembers() (able int) {
	for _, seat := range s.in.Seats {
		member := s.describeMember(seat)
		s.out.Members = append(s.out.Members, member)
		if seat.Voter && member.State == model.MemberLive && !s.in.Reports[seat.ID].DiskFull {
			able++
		}
	}
	slices.SortStableFunc(s.out.Members, func(a, b model.Member) int { return cmp.Compare(a.Name, b.Name) })
	return able
}

func (s *statusMaker) describeMember(seat raftstate.Server) model.Member {
	out := model.Member{Name: seat.ID.Name(), ID: seat.ID, Address: seat.Address, Role: s.roleOf(seat)}
	report, up := s.in.Reports[seat.ID]
	if !up {
		out.State = model.MemberDown
		s.describeAbsence(seat)
		return out
	}

	out.State = model.MemberLive
	out.Version = report.Version
	out.Aeron = report.Aeron
	out.AnswerMillis = float64((s.in.Took[seat.ID] - report.Waited).Microseconds()) / 1000
	out.DiskFree = report.DiskFree
	out.DiskTotal = report.DiskTotal
	out.CatchUpSent = report.HistorySent
	out.Lag = new(s.lag(report))
	if report.OutOfInodes {
		s.problem("delete other files on that disk, or clusterctl list, then purge what is not needed",
			"%s has only %d of %d inodes left, so its disk counts as full", out.Name, report.FreeInodes, report.Inodes)
	} else if report.DiskFull {
		s.problem("clusterctl list, then purge what is not needed",
			"%s has only %s of disk space left, which is below its reserve",
			out.Name, humanize.IBytes(uint64(report.DiskFree)))
	}
	if s.describeSickness(out.Name, report) {
		out.State = model.MemberSlow
	}
	cutOff := out.State == model.MemberSlow && report.Unanswered
	if s.isBehind(report) && !cutOff {
		out.State = model.MemberReplaying
		s.describeCatchUp(&out, report)
	}
	if Suspect(report.PlaneReport) {
		out.State = model.MemberSuspect
		s.describeDoubts(out.Name, report)
	}
	s.describeTroubles(&out, report)
	return out
}

func (s *statusMaker) roleOf(seat raftstate.Server) model.Role {
	switch {
	case seat.ID == s.leader.ID:
		return model.RoleLeader
	case !seat.Voter:
		return model.RoleLearner
	}
	return model.RoleFollower
}

func (s *statusMaker) describeAbsence(seat raftstate.Server) {
	name := seat.ID.Name()
	change := s.in.Catalog.Change
	switch {
	case s.isDeaf(seat.ID):
		s.problem(nextCheckPath(name), "%s is running and calls the others, but nothing gets through to it at %s",
			name, seat.Address)
	case s.in.Refusals[seat.ID] != nil:
		s.problem(nextWait, "%s is down: %v", name, s.in.Refusals[seat.ID])
	case change != nil && change.Remove == seat.ID:
		s.problemForAll("", "%s is down", name)
	default:
		next := fmt.Sprintf("restart %s, or on a new host: "+
			"clusterctl serve --name NAME --data DIR --listen ADDR --join %s --replace %[1]s",
			name, cmp.Or(s.leader.Address, "ADDR"))
		s.problemForAll(next, "%s is down", name)
	}
}

// isBehind reports whether a member lacks something that there is to be had.
func (s *statusMaker) isBehind(report api.Report) bool {
	c := s.in.Catalog
	inAnOldEpoch := report.Index < c.Epoch.Number
	// A member that was given time and is still back in the catalog has not reported on all of it.
	lacksEntries := report.Index < min(s.leaderReport.Index, c.Index) && report.Waited >= api.SettleLimit/2
	switch {
	case inAnOldEpoch || lacksEntries:
		return true
	case report.Current():
		return false
	case s.leader.ID == "": // there is no live stream to follow
		return report.CatchUp != nil
	}
	return !Live(c, report.PlaneReport)
}

// lag counts the committed messages that a member lacks.
func (s *statusMaker) lag(report api.Report) (lag uint64) {
	lag = report.Unlisted
	for _, h := range report.Holdings {
		lag += uint64(max(s.ends[h.Recording], h.Held) - h.Held)
	}
	for r := range s.in.Catalog.Recordings.Backward() {
		if report.Index >= r.FirstEntry() {
			break // it knows of all the earlier ones too
		}
		if _, listed := report.Holding(r.ID); !listed { // it has not even heard of this one
			lag += uint64(max(s.ends[r.ID], r.Settled()) - r.LocalStart())
		}
	}
	return lag
}

func (s *statusMaker) describeDoubts(name string, report api.Report) {
	mayHaveLost := false
	for _, h := range report.Holdings {
		if !h.Damaged() {
			mayHaveLost = mayHaveLost || h.Suspect
			continue
		}
		outlook := "and is repairing it from a peer"
		if !s.anyGoodCopy(h.Recording, h.Damage[0]) {
			outlook = "and no member that is up has a good copy"
		}
		s.problem(fmt.Sprintf("clusterctl verify %d", h.Recording),
			"%s has damage in recording %d at position %d, %s", name, h.Recording, h.Damage[0], outlook)
	}
	if mayHaveLost {
		s.problem(nextWait, "%s is suspect: it may have lost messages that it acknowledged, "+
			"and is trusted again once it has caught up", name)
	}
}

func (s *statusMaker) anyGoodCopy(id catalog.RecordingID, at batch.Position) bool {
	for _, report := range s.in.Reports {
		h, listed := report.Holding(id)
		if !listed && report.Unlisted == 0 || h.Held > at && !slices.Contains(h.Damage, at) {
			return true
		}
	}
	return false
}
