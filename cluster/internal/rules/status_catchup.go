package rules

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// longestEstimate is the most time left that a status gives. A member that does not gain gets it too, since
// programs that compare the number must not take it for a short wait.
const longestEstimate = 365 * 24 * time.Hour

func (s *statusMaker) describeCatchUp(out *model.Member, report api.Report) {
	var progress api.CatchUp
	if report.CatchUp != nil {
		progress = *report.CatchUp
	}
	bytesLeft := max(s.leaderReport.Bytes-report.Bytes, 0)
	rate := float64(progress.Bytes) / max(progress.Seconds, 0.001)

	// The leader measures a member only while recordings grow. Otherwise all that it replays is gain.
	chase := api.Chase{Intake: rate}
	at := slices.IndexFunc(s.leaderReport.Chases, func(c api.Chase) bool { return c.Member == out.ID && c.Growth > 0 })
	if at >= 0 {
		chase = s.leaderReport.Chases[at]
	}
	secondsLeft, outlook := estimate(bytesLeft, chase)

	if progress.Bytes == 0 {
		detail := progress.Error
		if detail == "" && at >= 0 { // it is near enough to be fed by the leader
			detail = outlook
		}
		s.problem(nextWait, "%s is catching up%s", out.Name, prefixed(": ", detail))
		return
	}
	out.Source = progress.Source
	out.CatchUp = &model.CatchUp{
		Percent:              100 * float64(progress.Bytes) / float64(progress.Bytes+bytesLeft),
		BytesPerSecond:       int64(rate),
		GrowthBytesPerSecond: int64(chase.Growth),
		SecondsLeft:          secondsLeft,
		NotGaining:           chase.Intake <= chase.Growth,
	}
	s.problem(nextWait, "%s is replaying from %s: %.0f%%, %s, %s%s", out.Name, out.Source,
		out.CatchUp.Percent, perSecond(rate), outlook, prefixed("; held up by: ", progress.Error))
}

// estimate returns the time that a member needs at its present gain, and says it in words.
func estimate(bytesLeft int64, chase api.Chase) (seconds float64, words string) {
	gain := chase.Intake - chase.Growth
	if gain <= 0 {
		return longestEstimate.Seconds(), "not gaining on producers that add " + perSecond(chase.Growth)
	}
	seconds = min(float64(bytesLeft)/gain, longestEstimate.Seconds())
	words = fmt.Sprintf("about %v left", time.Duration(seconds+1)*time.Second)
	if chase.Growth > 0 {
		words += " while producers add " + perSecond(chase.Growth)
	}
	return seconds, words
}

func (s *statusMaker) describePace() {
	name, rate := s.leaderReport.PacedFor.Name(), s.leaderReport.Pace
	if name == "" {
		return
	}
	s.out.Pacing = &model.Pacing{For: name, BytesPerSecond: int64(rate)}
	s.problem(nextWait, "the busiest producers are slowed to %s in all until %s has caught up, "+
		"since the cluster has no voter to spare", perSecond(rate), name)
}

func perSecond(bytes float64) string { return humanize.IBytes(uint64(bytes)) + "/s" }
