package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// statusView is a status as people see it.
type statusView struct {
	client.Status
	taken time.Time
	// clusterFlag is empty if a command without --cluster would reach the same cluster.
	clusterFlag string
	// channels are the busiest. They are nil unless a leader has given them.
	channels     []client.Channel
	moreChannels bool
}

func (v *statusView) render(p page) { p.lines(v.lines(wholeStatus)) }

// lines are escaped already.
func (v *statusView) lines(l layout) (lines []string) {
	members := v.memberTable().lines(l.width)
	if l.membersBrief {
		members = []string{escape(v.membersInBrief())}
	}
	// Problems come before channels, so that they are what is left if the bottom is cut off.
	for _, part := range [][]string{v.headLines(), members, v.problemLines(l), v.channelLines(l), v.copyLines(l)} {
		if len(part) > 0 && len(lines) > 0 && !l.tight {
			lines = append(lines, "")
		}
		lines = append(lines, part...)
	}
	if l.oneLine {
		for i, line := range lines {
			lines[i] = runewidth.Truncate(line, l.width, "…")
		}
	}
	return lines
}

func (v *statusView) headLines() (lines []string) {
	linef := func(format string, args ...any) { lines = append(lines, escape(fmt.Sprintf(format, args...))) }
	outlook := "writable, can lose " + plural(v.CanLose, "more member")
	switch readOnly := v.site().Role != client.SitePrimary; {
	case readOnly && v.Health == client.Unavailable:
		outlook = "read-only"
	case readOnly:
		outlook = "read-only, can lose " + plural(v.CanLose, "more member")
	case v.Health == client.Unavailable || slices.Contains(v.Problems, api.AppendsRefused):
		outlook = "not fully writable"
	}
	linef("%s  %s  %s", cmp.Or(string(v.ClusterID), "no cluster yet"), strings.ToUpper(string(v.Health)), outlook)
	switch {
	case v.Leader == "":
		linef("no leader")
	case v.EpochOpened.IsZero():
		linef("leader %s, epoch %d, %s", v.Leader, v.Epoch, v.format())
	default:
		linef("leader %s, epoch %d (%s), %s", v.Leader, v.Epoch, age(v.taken.Sub(v.EpochOpened)), v.format())
	}
	if v.PreferredLeader.Name != "" && v.Leader != "" {
		linef("%s", preferenceLine(v.PreferredLeader))
	}
	if v.Site != nil {
		linef("%s", siteLine(*v.Site))
	}
	if v.Backup != nil {
		linef("%s", backupLine(*v.Backup))
	}
	return lines
}

func (v *statusView) problemLines(l layout) (lines []string) {
	shown := v.Problems[:min(len(v.Problems), l.problems)]
	for _, problem := range shown {
		lines = append(lines, "! "+escape(problem))
	}
	if hidden := len(v.Problems) - len(shown); hidden > 0 {
		lines = append(lines, fmt.Sprintf(`! and %s more; "clusterctl status | less" has all`, commas(hidden)))
	}
	if v.Next != "" {
		lines = append(lines, "  next: "+escape(v.nextStep()))
	}
	return lines
}

// nextStep keeps a pasted command from going to the default addresses, where the other site may be.
func (v *statusView) nextStep() string {
	if v.clusterFlag == "" {
		return v.Next
	}
	const startsMember, asksAnother = "clusterctl serve", "clusterctl status --cluster"
	aimed := "clusterctl --cluster " + v.clusterFlag + " "
	return strings.NewReplacer(startsMember, startsMember, asksAnother, asksAnother, "clusterctl ", aimed).Replace(v.Next)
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

func (v *statusView) memberTable() (t table) {
	header := []string{"MEMBER", "ROLE", "STATE", "LAG", "SEEN", "DISK", "VERSION"}
	if slices.ContainsFunc(v.Members, func(m client.Member) bool { return m.Aeron != "" }) {
		header = append(header, "AERON")
	}
	t.add(header...)
	for _, member := range v.Members {
		t.add(append(memberRow(member), cmp.Or(member.Aeron, "-"))[:len(header)]...)
	}
	return t
}

func (v *statusView) membersInBrief() string {
	var unwell []string
	for _, member := range v.Members {
		if member.State != client.MemberLive {
			unwell = append(unwell, member.Name+" "+string(member.State))
		}
	}
	live := fmt.Sprintf("%d of %s live", len(v.Members)-len(unwell), plural(len(v.Members), "member"))
	return strings.Join(append([]string{live}, unwell...), ", ")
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
