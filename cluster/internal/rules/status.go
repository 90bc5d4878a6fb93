package rules

import (
	"slices"
	"strings"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// The commands that a status suggests most often.
const (
	nextWait    = "clusterctl status --wait 2m"
	nextRecover = "clusterctl recover --accept-loss"
)

// StatusInput is all that a status is made from.
type StatusInput struct {
	Cluster catalog.ClusterID
	// Now is the time that the voters agree on.
	Now     batch.Time
	Catalog *catalog.Catalog
	Seats   raftstate.Servers
	Reports Reports
	// Leader is the seat of ConfirmedLeader, or zero if there is none.
	Leader raftstate.Server
	// Took is how long each report took to come.
	Took map[catalog.MemberID]time.Duration
	// Refusals is what the members say that run but cannot report yet.
	Refusals map[catalog.MemberID]error
	// Recordings describes those of ShownInStatus, as the member that makes the status sees it.
	Recordings []model.Recording
	Sources    api.SourceViews
	// Site is what the member that makes the status knows of the cluster's role. It is nil for a lone cluster.
	Site *model.Site
	// Sees is nil for a viewer who is not limited to some channels.
	Sees Sight
}

// statusMaker adds to a status, one topic after another.
type statusMaker struct {
	in  StatusInput
	out model.Status

	leader       raftstate.Server // zero if there is none
	leaderReport api.Report
	ends         map[catalog.RecordingID]batch.Position // of what is committed
	// needsOperator means that a problem makes the cluster degraded, however well its members are.
	needsOperator bool
}

// BetterInformed returns the member that is furthest in the catalog, if that is further than the input's.
func BetterInformed(in StatusInput) (raftstate.Server, bool) {
	newest := in.Reports.NewestIndex()
	for _, seat := range in.Seats {
		if newest > in.Catalog.Index && in.Reports[seat.ID].Index == newest {
			return seat, true
		}
	}
	return raftstate.Server{}, false
}

// Status says how the cluster is, what is wrong with it, and which command to run next.
func Status(in StatusInput) model.Status {
	s := &statusMaker{in: in, leader: in.Leader}
	s.leaderReport = in.Reports[s.leader.ID]
	s.out = model.Status{
		ClusterID:  in.Cluster,
		Leader:     s.leader.ID.Name(),
		Epoch:      in.Catalog.Epoch.Number,
		Format:     in.Catalog.Format(),
		Changing:   in.Catalog.Change != nil,
		Members:    []model.Member{},
		Recordings: append([]model.Recording{}, in.Recordings...),
		Problems:   []string{},
	}
	s.out.UnlistedRecordings = max(in.Catalog.Recordings.Len()-len(in.Recordings), 0)
	s.out.PreferredLeader = DescribePreference(in.Catalog)
	if s.out.Epoch != 0 {
		s.out.EpochOpened = in.Catalog.Epoch.Opened.Std().UTC()
	}
	s.findEnds()

	// The order matters: the first problem that suggests a command decides the next step.
	available := s.checkAvailable()
	s.describeLeadersLink()
	able := s.describeMembers()
	s.describeChange()
	s.describePace()
	s.describeSite()
	s.describeLosses()
	if in.Catalog.Site.TakesWrites() { // any other site only has copies of these, and cannot act on them
		s.describeReplications()
		s.describePausedRetention()
	}
	s.describeMissingDoors()
	s.describeBackup()
	s.judgeHealth(available, able)
	s.narrow()
	return s.out
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

// findEnds ends each active recording at the highest commit position that any member knows.
func (s *statusMaker) findEnds() {
	s.ends = map[catalog.RecordingID]batch.Position{}
	for _, report := range s.in.Reports {
		for _, h := range report.Holdings {
			s.ends[h.Recording] = max(s.ends[h.Recording], h.Commit)
		}
	}
	for i := range s.out.Recordings {
		r := &s.out.Recordings[i]
		if r.State != model.RecordingStopped {
			r.End = max(r.End, s.ends[r.ID])
		}
		s.ends[r.ID] = r.End
	}
}

// checkAvailable reports whether there is a leader and every active recording takes appends.
func (s *statusMaker) checkAvailable() bool {
	answering, seats := len(s.in.Reports), len(s.in.Seats)
	if s.leader.ID == "" {
		advice := ""
		if slices.ContainsFunc(s.in.Seats, s.seemsStopped) {
			advice = "; start the others"
		}
		s.problemForAll(nextWait, "there is no leader: %d of %d members answer%s", answering, seats, advice)
		return false
	}
	nextIfBlocked := nextWait
	if answering == seats {
		nextIfBlocked = nextRecover // there is nobody left to wait for
	}
	takingOver := s.leaderReport.Epoch != s.in.Catalog.Epoch.Number
	fenced := Fenced(s.in.Catalog)
	for _, r := range fenced {
		if why := s.leaderReport.Blocked[r.ID]; why != "" {
			s.problemOn(r.Channel, nextIfBlocked, "recording %d is blocked: %s", r.ID, why)
		} else {
			takingOver = true
		}
	}
	if takingOver {
		s.problemForAll(nextWait, "%s is still taking over as leader", s.leader.ID.Name())
		return false
	}
	if silence := s.leaderReport.Behind; silence > 0 {
		name := s.leader.ID.Name()
		s.problem(nextCheckPath(name), "%s leads, but no majority has had a working stream to it for %v",
			name, roughly(silence))
		return false
	}
	return len(fenced) == 0
}

func (s *statusMaker) describeChange() {
	change := s.in.Catalog.Change
	if change == nil {
		return
	}
	waitingFor := s.leaderReport.ChangeWaiting
	next := nextWait
	if strings.HasPrefix(waitingFor, anOperator) {
		next = "clusterctl segments delete-detached ID, once you have copied them or can do without"
	}
	s.problem(next, "%s%s", DescribeChange(change), prefixed("; waiting for ", waitingFor))
}

// judgeHealth is given the number of voters that are live and have room.
func (s *statusMaker) judgeHealth(available bool, able int) {
	if !available {
		s.out.Health = model.Unavailable
		return
	}
	voters := len(s.in.Seats.Voters())
	s.out.CanLose = max(able-Majority(voters), 0)
	s.out.Health = model.Healthy
	if able < voters || s.out.Changing || s.out.Pacing != nil || s.needsOperator {
		s.out.Health = model.Degraded
	}
	anyDiskFull := slices.ContainsFunc(s.in.Seats, func(seat raftstate.Server) bool {
		return s.in.Reports[seat.ID].DiskFull
	})
	if anyDiskFull && !IsMajority(able, voters) {
		s.problemForAll("", api.AppendsRefused)
	}
}
