package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	nextWait    = "clusterctl status --wait 2m"
	nextRecover = "clusterctl recover --accept-loss"
)

// status asks every member now. Any member can answer it, with or without a leader.
func (m *member) status(r *http.Request, _ api.None) (model.Status, error) {
	ctx := r.Context()
	var s snapshot
	// Ask again if the catalog moved on meanwhile, so that the answers are about the same things.
	for began := time.Now(); ; {
		asked := m.store.Applied().Index
		s = snapshot{cluster: m.self().Cluster, servers: m.raft.Servers()}
		var err error
		if s.found, s.refusals, err = m.gatherReportsAndRefusals(ctx, max(asked, 1)); err != nil {
			return model.Status{}, err
		}
		s.findLeader()
		waiting, cancel := context.WithTimeout(ctx, settleLimit)
		_ = m.applied.Await(waiting, func() bool { return m.store.Applied().Index >= s.leader.out.Index })
		cancel()
		if s.catalog = m.store.Applied(); s.catalog.Index == asked || time.Since(began) > settleLimit {
			break
		}
	}
	for _, recording := range s.catalog.Recordings {
		s.recordings = append(s.recordings, m.present(recording, s.leader.out.Blocked[recording.ID]))
	}
	if leader := s.leader.from; leader.ID != "" && slices.ContainsFunc(s.catalog.Recordings, (*catalog.Recording).Replicating) {
		for a := range poll(ctx, m, []raftstate.Server{leader}, peerTimeout, api.SourceViewsPath, m.ownSourceViews, api.None{}) {
			s.sources = a.out
		}
	}
	return s.status(), nil
}

// snapshot is all that a status is made from.
type snapshot struct {
	cluster    catalog.ClusterID
	servers    []raftstate.Server
	found      reports
	refusals   map[catalog.MemberID]error
	leader     answer[report] // zero if there is none
	catalog    *catalog.Catalog
	recordings []model.Recording
	sources    sourceViews

	commits  map[catalog.RecordingID]batch.Position
	problems []string
	next     string
	// needsOperator means that a problem makes the cluster degraded, however well its members are.
	needsOperator bool
}

// findLeader believes a member that says it leads only if a majority is in its term.
func (s *snapshot) findLeader() {
	for _, a := range s.found {
		voters, agreeing := 0, 0
		for _, server := range s.servers {
			if server.Voter {
				voters++
				if s.found.up(server.ID) && s.found[server.ID].out.Term == a.out.Term {
					agreeing++
				}
			}
		}
		if a.out.Epoch != 0 && agreeing >= rules.Majority(voters) {
			s.leader = a
		}
	}
}

// problem adds a line. The first to suggest a command decides it.
func (s *snapshot) problem(next, format string, args ...any) {
	s.problems, s.next = append(s.problems, fmt.Sprintf(format, args...)), cmp.Or(s.next, next)
}

func (s *snapshot) status() model.Status {
	out := model.Status{
		ClusterID: s.cluster, Health: model.Healthy, Leader: s.leader.from.ID.Name(), Epoch: s.catalog.Epoch.Number,
		Members: []model.Member{}, Recordings: append([]model.Recording{}, s.recordings...), Changing: s.catalog.Change != nil,
		Format: s.catalog.Format(),
	}
	if out.Epoch != 0 {
		out.EpochOpened = s.catalog.Epoch.Opened.Std().UTC()
	}
	s.commits = map[catalog.RecordingID]batch.Position{}
	for _, a := range s.found {
		for _, h := range a.out.Holdings {
			s.commits[h.Recording] = max(s.commits[h.Recording], h.Commit)
		}
	}
	for i, r := range out.Recordings {
		if r.State != model.RecordingStopped {
			out.Recordings[i].End = max(r.End, s.commits[r.ID])
		}
		s.commits[r.ID] = out.Recordings[i].End
	}
	available := s.checkAvailable()

	voters, live := 0, 0
	for _, server := range s.servers {
		member := s.member(server)
		out.Members = append(out.Members, member)
		if server.Voter {
			voters++
		}
		if server.Voter && member.State == model.MemberLive && !s.found[server.ID].out.DiskFull {
			live++
		}
	}
	slices.SortStableFunc(out.Members, func(a, b model.Member) int { return strings.Compare(a.Name, b.Name) })
	if change := s.catalog.Change; change != nil {
		s.problem(nextWait, "%s%s", describeChange(change), prefixed("; waiting for ", s.leader.out.ChangeWaiting))
	}
	for _, member := range s.catalog.LostEntriesOn {
		out.LostEntriesOn = append(out.LostEntriesOn, member.Name())
	}
	s.describeLosses(out.Recordings)
	s.describeReplications(out.Recordings)
	s.describePausedRetention()
	switch {
	case !available:
		out.Health = model.Unavailable
	case live < voters || out.Changing || s.needsOperator:
		out.Health = model.Degraded
	}
	if available && live < rules.Majority(voters) && s.anyDiskFull() {
		s.problem("", api.AppendsRefused)
	}
	if available {
		out.CanLose = max(live-rules.Majority(voters), 0)
	}
	out.Problems, out.Next = append([]string{}, s.problems...), s.next
	return out
}

func (s *snapshot) anyDiskFull() bool {
	return slices.ContainsFunc(s.servers, func(server raftstate.Server) bool { return s.found[server.ID].out.DiskFull })
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (s *snapshot) checkAvailable() bool {
	if s.leader.from.ID == "" {
		s.problem(nextWait, "there is no leader: %d of %d members answer; start the others", len(s.found), len(s.servers))
		return false
	}
	pending := fenced(s.catalog)
	starting := 0
	for _, r := range pending {
		if why := s.leader.out.Blocked[r.ID]; why == "" {
			starting++
		} else if len(s.found) == len(s.servers) {
			s.problem(nextRecover, "recording %d is blocked: %s", r.ID, why)
		} else {
			s.problem(nextWait, "recording %d is blocked: %s", r.ID, why)
		}
	}
	if starting > 0 || s.leader.out.Epoch != s.catalog.Epoch.Number {
		s.problem(nextWait, "%s is still taking over as leader", s.leader.from.ID.Name())
		return false
	}
	return len(pending) == 0
}

func (s *snapshot) member(server raftstate.Server) model.Member {
	name := server.ID.Name()
	out := model.Member{Name: name, ID: server.ID, Address: server.Address, Role: model.RoleFollower, State: model.MemberDown}
	if server.ID == s.leader.from.ID {
		out.Role = model.RoleLeader
	} else if !server.Voter {
		out.Role = model.RoleLearner
	}
	a, up := s.found[server.ID]
	if refusal := s.refusals[server.ID]; refusal != nil {
		s.problem(nextWait, "%s is down: %v", name, refusal)
		return out
	}
	if !up {
		next := fmt.Sprintf("restart %s, or on a new host: clusterctl serve --name NAME --data DIR --listen ADDR --join %s --replace %s",
			name, cmp.Or(s.leader.from.Address, "ADDR"), name)
		if change := s.catalog.Change; change != nil && change.Remove == server.ID {
			next = ""
		}
		s.problem(next, "%s is down", name)
		return out
	}
	r := a.out
	out.AnswerMillis = float64((a.took - r.Waited).Microseconds()) / 1000
	out.DiskFree, out.DiskTotal, out.CatchUpSent, out.Version = r.DiskFree, r.DiskTotal, r.HistorySent, r.Version
	out.Lag, out.State = new(s.lag(r)), model.MemberLive
	if r.DiskFull {
		s.problem("clusterctl list, then purge what is not needed", "%s has only %s of disk space left, which is below its reserve", name, humanize.IBytes(uint64(r.DiskFree)))
	}
	if behind := r.Index < s.catalog.Epoch.Number || s.lacksRecording(r); behind || !s.excused(r) && !r.Current() {
		out.State = model.MemberReplaying
		s.describeCatchUp(&out, r)
	}
	s.describeDoubts(&out, r)
	s.describeTroubles(&out, r)
	return out
}

// excused reports whether a member is short of live only because there is no live stream to follow.
func (s *snapshot) excused(r report) bool {
	if s.leader.from.ID == "" {
		return r.CatchUp == nil
	}
	return r.Following && !slices.ContainsFunc(r.Holdings, func(h api.Holding) bool {
		recording, err := s.catalog.Recording(h.Recording)
		return !h.Current && err == nil && (recording.Stopped || s.catalog.Running(recording))
	})
}

// lacksRecording reports whether a member is too far back in the catalog to have reported on all of it.
func (s *snapshot) lacksRecording(r report) bool {
	return r.Index < min(s.leader.out.Index, s.catalog.Index) && r.Waited >= settleLimit/2
}

func (s *snapshot) lag(r report) (lag uint64) {
	for _, h := range r.Holdings {
		lag += uint64(max(s.commits[h.Recording], h.Held) - h.Held)
	}
	for _, recording := range s.catalog.Recordings {
		if r.Index < recording.FirstEntry() && !slices.ContainsFunc(r.Holdings, func(h api.Holding) bool { return h.Recording == recording.ID }) {
			lag += uint64(s.commits[recording.ID] - recording.Start)
		}
	}
	return lag
}

func (s *snapshot) describeCatchUp(out *model.Member, r report) {
	progress := r.CatchUp
	if progress == nil || progress.Bytes == 0 {
		cause := ""
		if progress != nil {
			cause = progress.Error
		}
		s.problem(nextWait, "%s is catching up%s", out.Name, prefixed(": ", cause))
		return
	}
	left := max(s.leader.out.Bytes-r.Bytes, 0)
	rate := float64(progress.Bytes) / max(progress.Seconds, 0.001)
	out.Source = progress.Source
	out.CatchUp = &model.CatchUp{Percent: 100 * float64(progress.Bytes) / float64(progress.Bytes+left), BytesPerSecond: int64(rate), SecondsLeft: float64(left) / rate}
	s.problem(nextWait, "%s is replaying from %s: %.0f%%, %s/s, about %v left%s", out.Name, out.Source, out.CatchUp.Percent,
		humanize.IBytes(uint64(rate)), time.Duration(out.CatchUp.SecondsLeft+1)*time.Second, prefixed("; held up by: ", progress.Error))
}

func (s *snapshot) describeDoubts(out *model.Member, r report) {
	suspect := 0
	for _, h := range r.Holdings {
		if len(h.Damage) > 0 {
			out.State = model.MemberSuspect
			outlook := "and is repairing it from a peer"
			if s.damagedEverywhere(h.Recording, h.Damage[0]) {
				outlook = "and no member that is up has a good copy"
			}
			s.problem(fmt.Sprintf("clusterctl verify %d", h.Recording), "%s has damage in recording %d at position %d, %s", out.Name, h.Recording, h.Damage[0], outlook)
		} else if h.Suspect {
			suspect++
		}
	}
	if suspect > 0 {
		out.State = model.MemberSuspect
		s.problem(nextWait, "%s is suspect: it may have lost messages that it acknowledged, and is trusted again once it has caught up", out.Name)
	}
}

func (s *snapshot) damagedEverywhere(id catalog.RecordingID, at batch.Position) bool {
	for _, a := range s.found {
		if !slices.ContainsFunc(a.out.Holdings, func(h api.Holding) bool {
			return h.Recording == id && (h.Held <= at || slices.Contains(h.Damage, at))
		}) {
			return false
		}
	}
	return true
}
