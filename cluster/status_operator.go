package cluster

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// This file has the problems that do not go away by waiting. Each makes the cluster degraded.

func (s *snapshot) problemForOperator(next, format string, args ...any) {
	s.needsOperator = true
	s.problem(next, format, args...)
}

func (s *snapshot) describeTroubles(out *model.Member, r report) {
	out.MaxFormat = cmp.Or(r.MaxFormat, catalog.Format1)
	out.ClockSkewMillis = float64(r.Skew.Milliseconds())
	if r.Skew.Abs() > maxSkew {
		direction := "ahead of"
		if r.Skew < 0 {
			direction = "behind"
		}
		s.problemForOperator("set the clock of "+out.Name, "the clock of %s is %v %s the time that the voters agree on, which is used instead",
			out.Name, r.Skew.Abs().Round(100*time.Millisecond), direction)
	}
	for _, trouble := range r.Troubles {
		s.problemForOperator("", "%s %s", out.Name, trouble)
	}
}

// describeLosses also shows those that a member has found and the catalog has yet to note.
func (s *snapshot) describeLosses(recordings []model.Recording) {
	next := nextRecover
	if s.catalog.Format() < catalog.Format2 {
		next = "upgrade every member and leave max_format unset, then " + nextRecover
	}
	for _, member := range s.catalog.LostEntriesOn {
		s.problemForOperator(next, "the cluster has lost committed changes to its catalog, and any messages recorded under them; "+
			"%s has them in its data directory, so keep that", member.Name())
	}
	for i := range recordings {
		out := &recordings[i]
		r, _ := s.catalog.Recording(out.ID)
		for _, a := range s.found {
			for _, found := range a.out.Losses {
				if found.Recording == r.ID && !r.HasLoss(found.Loss) {
					out.PossibleLosses = append(out.PossibleLosses, describeLoss(found.Loss))
				}
			}
		}
		for _, loss := range out.PossibleLosses {
			if loss.Unacknowledged {
				s.problemForOperator(next, "recording %d has lost at least %s from position %d on, after they were acknowledged; "+
					"%s has them in recordings/%[1]d/set-aside", out.ID, english.Plural(int(loss.Count), "message", ""), loss.Position, loss.SetAsideOn)
			}
		}
	}
}

func (s *snapshot) describeReplications(recordings []model.Recording) {
	for i := range recordings {
		out := &recordings[i]
		if r, err := s.catalog.Recording(out.ID); err == nil && r.Replicating() {
			s.sources[r.Replication.ID].addTo(out, r.Replication)
		}
		switch p := out.Replication; {
		case p == nil:
		case p.State == catalog.ReplicationFailed:
			s.problemForOperator(fmt.Sprintf("clusterctl replication stop %d, once you have dealt with it", out.ID),
				"the replication into recording %d has failed: %s", out.ID, p.Problem)
		case p.State == catalog.ReplicationRunning && p.Problem != "":
			s.problemForOperator("clusterctl status --cluster "+strings.Join(p.Source, ","),
				"the replication into recording %d is held up: %s", out.ID, p.Problem)
		}
	}
}

func (s *snapshot) describePausedRetention() {
	for _, r := range s.catalog.Recordings {
		if retentionPaused(s.catalog, r) {
			s.problemForOperator(fmt.Sprintf("clusterctl segments delete-detached %d, once you have copied them", r.ID),
				"the limits of recording %d are not applied, since cluster format 1 cannot spare its detached segments", r.ID)
		}
	}
}
