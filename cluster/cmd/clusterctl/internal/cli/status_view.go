package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// statusView is a status as people see it. From its second update on, it also knows rates.
type statusView struct {
	client.Status
	taken time.Time
	rates map[client.RecordingID]float64
}

func (v *statusView) update(status client.Status, now time.Time) {
	ends := map[client.RecordingID]client.Position{}
	for _, recording := range v.Recordings {
		ends[recording.ID] = recording.End
	}
	v.rates = map[client.RecordingID]float64{}
	for _, recording := range status.Recordings {
		if before, known := ends[recording.ID]; known && recording.End >= before {
			v.rates[recording.ID] = float64(recording.End-before) / now.Sub(v.taken).Seconds()
		}
	}
	v.Status, v.taken = status, now
}

func (v *statusView) render(p page) {
	outlook := "writable, can lose " + plural(v.CanLose, "more member")
	if v.Health == client.Unavailable || slices.Contains(v.Problems, api.AppendsRefused) {
		outlook = "not fully writable"
	}
	p.linef("%s  %s  %s", cmp.Or(string(v.ClusterID), "no cluster yet"), strings.ToUpper(string(v.Health)), outlook)
	switch {
	case v.Leader == "":
		p.linef("no leader")
	case v.EpochOpened.IsZero():
		p.linef("leader %s, epoch %d, %s", v.Leader, v.Epoch, v.format())
	default:
		p.linef("leader %s, epoch %d (%s), %s", v.Leader, v.Epoch, age(v.taken.Sub(v.EpochOpened)), v.format())
	}
	if v.PreferredLeader.Name != "" && v.Leader != "" {
		p.linef("%s", preferenceLine(v.PreferredLeader))
	}
	p.row()
	v.renderMembers(p)
	v.renderRecordings(p)
	v.renderReplications(p)
	if len(v.Problems) > 0 {
		p.row()
	}
	for _, problem := range v.Problems {
		p.linef("! %s", problem)
	}
	if v.Next != "" {
		p.linef("  next: %s", v.Next)
	}
}

// format also names the members that keep the cluster from the newest one.
func (v *statusView) format() string {
	format := cmp.Or(v.Format, catalog.Format1)
	var holding []string
	for _, member := range v.Members {
		holds := member.MaxFormat <= format
		if v.Format == 0 {
			// The member that has answered knows nothing of formats, and passes on only the versions.
			holds = member.Version != cluster.Version
		}
		if format < catalog.NewestFormat && holds {
			holding = append(holding, member.Name)
		}
	}
	if holding == nil {
		return fmt.Sprintf("format %d", format)
	}
	return fmt.Sprintf("format %d (held back by %s)", format, strings.Join(holding, ", "))
}

func (v *statusView) renderMembers(p page) {
	header := []string{"MEMBER", "ROLE", "STATE", "LAG", "SEEN", "DISK", "VERSION"}
	if slices.ContainsFunc(v.Members, func(m client.Member) bool { return m.Aeron != "" }) {
		header = append(header, "AERON")
	}
	p.row(header...)
	for _, member := range v.Members {
		p.row(append(memberRow(member), cmp.Or(member.Aeron, "-"))[:len(header)]...)
	}
}

func (v *statusView) renderRecordings(p page) {
	if len(v.Recordings) == 0 {
		return
	}
	header := []string{"ID", "CHANNEL", "STATE", "SYNC", "POSITIONS", "SIZE"}
	if len(v.rates) > 0 {
		header = append(header, "MSG/S")
	}
	p.row()
	p.row(header...)
	for _, r := range v.Recordings {
		rate := "?"
		if perSecond, known := v.rates[r.ID]; known {
			rate = strings.ReplaceAll(humanize.SIWithDigits(float64(int64(perSecond+0.5)), 1, ""), " ", "")
		}
		p.row([]string{
			fmt.Sprint(r.ID),
			r.Channel,
			string(r.State),
			fmt.Sprint(r.SyncLevel),
			positions(r.Start, r.End),
			size(r.Bytes),
			rate,
		}[:len(header)]...)
	}
	if v.UnlistedRecordings > 0 {
		p.linef("%s", notShown(v.UnlistedRecordings))
	}
}

func notShown(recordings int) string {
	return fmt.Sprintf("(%s not shown; \"clusterctl list\" has all)", plural(recordings, "recording"))
}

func memberRow(m client.Member) []string {
	lag := "?"
	seen := "?"
	disk := "?"
	if m.Lag != nil {
		lag = commas(*m.Lag)
	}
	if m.State != client.MemberDown {
		seen = fmt.Sprintf("%.0fms", m.AnswerMillis)
	}
	if m.Role == client.RoleLeader && m.State != client.MemberDown {
		lag, seen = "-", "-"
	}
	if m.DiskTotal > 0 {
		disk = fmt.Sprintf("%.0f%%", 100-100*float64(m.DiskFree)/float64(m.DiskTotal))
	}
	return []string{m.Name, string(m.Role), memberState(m), lag, seen, disk, cmp.Or(m.Version, "?")}
}

func memberState(m client.Member) string {
	if m.State == client.MemberReplaying && m.Source != "" {
		return "replaying from " + m.Source
	}
	return string(m.State)
}

// fitting lays the status out with only as many recordings as the screen has room for, since health
// and problems matter more. The stopped ones go first, and then the oldest.
func (v *statusView) fitting(s *screen) string {
	text := layOut(v.render)
	excess := s.excess(text)
	if excess <= 0 || len(v.Recordings) == 0 {
		return text
	}
	short := *v
	active := func(r client.Recording) bool { return r.State != client.RecordingStopped }
	all := slices.Concat(slices.DeleteFunc(slices.Clone(v.Recordings), active),
		slices.DeleteFunc(slices.Clone(v.Recordings), func(r client.Recording) bool { return !active(r) }))
	for hidden := max(len(all)-s.rows(), 1); excess > 0 && hidden <= len(all); hidden++ {
		short.Recordings = all[hidden:]
		short.UnlistedRecordings = 0
		text = layOut(func(p page) {
			short.render(p)
			p.linef("%s", notShown(hidden+v.UnlistedRecordings))
		})
		excess = s.excess(text)
	}
	return text
}

// renderReplications shows those that need watching.
func (v *statusView) renderReplications(p page) {
	copies := slices.DeleteFunc(slices.Clone(v.Recordings), func(r client.Recording) bool {
		if r.Replication == nil {
			return true
		}
		return r.Replication.State != client.ReplicationRunning && r.Replication.State != client.ReplicationFailed
	})
	if len(copies) > 0 {
		p.row()
		replicationTable(p, copies)
	}
}
