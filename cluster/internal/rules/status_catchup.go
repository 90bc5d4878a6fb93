package rules

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func (s *statusMaker) describeCatchUp(out *model.Member, report api.Report) {
	var progress api.CatchUp
	if report.CatchUp != nil {
		progress = *report.CatchUp
	}
	if progress.Bytes == 0 {
		s.problem(nextWait, "%s is catching up%s", out.Name, prefixed(": ", progress.Error))
		return
	}
	bytesLeft := max(s.leaderReport.Bytes-report.Bytes, 0)
	rate := float64(progress.Bytes) / max(progress.Seconds, 0.001)
	out.Source = progress.Source
	out.CatchUp = &model.CatchUp{
		Percent:        100 * float64(progress.Bytes) / float64(progress.Bytes+bytesLeft),
		BytesPerSecond: int64(rate),
		SecondsLeft:    float64(bytesLeft) / rate,
	}
	timeLeft := time.Duration(out.CatchUp.SecondsLeft+1) * time.Second
	s.problem(nextWait, "%s is replaying from %s: %.0f%%, %s/s, about %v left%s", out.Name, out.Source,
		out.CatchUp.Percent, humanize.IBytes(uint64(rate)), timeLeft, prefixed("; held up by: ", progress.Error))
}
