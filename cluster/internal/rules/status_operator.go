package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// This file has the problems that do not go away by waiting. Each makes the cluster degraded.

// maxSkew is how far a member's clock may be from the agreed time before status says so.
const maxSkew = time.Second

func (s *statusMaker) problemForOperator(next, format string, args ...any) {
	s.needsOperator = true
	s.problem(next, format, args...)
}

// damageTo is problemForOperator for a line that is about one channel.
func (s *statusMaker) damageTo(channel, next, format string, args ...any) {
	s.needsOperator = true
	s.problemOn(channel, next, format, args...)
}

func (s *statusMaker) describeTroubles(out *model.Member, report api.Report) {
	out.MaxFormat = cmp.Or(report.MaxFormat, catalog.Format1)
	out.ClockSkewMillis = float64(report.Skew.Milliseconds())
	if report.Skew.Abs() > maxSkew {
		direction := "ahead of"
		if report.Skew < 0 {
			direction = "behind"
		}
		s.problemForOperator("set the clock of "+out.Name,
			"the clock of %s is %v %s the time that the voters agree on, which is used instead",
			out.Name, report.Skew.Abs().Round(100*time.Millisecond), direction)
	}
	for _, trouble := range report.Troubles {
		s.problemForOperator("", "%s %s", out.Name, trouble)
	}
}

// describeLosses also shows those that a member has found and the catalog has yet to note.
func (s *statusMaker) describeLosses() {
	next := nextRecover
	if s.in.Catalog.Format() < catalog.Format2 {
		next = "upgrade every member and leave max_format unset, then " + nextRecover
	}
	for _, member := range s.in.Catalog.LostEntriesOn {
		s.out.LostEntriesOn = append(s.out.LostEntriesOn, member.Name())
		s.problemForOperator(next, "the cluster has lost committed changes to its catalog, and any messages "+
			"recorded under them; %s has them in its data directory, so keep that", member.Name())
	}
	for i := range s.out.Recordings {
		out := &s.out.Recordings[i]
		out.PossibleLosses = slices.Concat(out.PossibleLosses, s.unnotedLosses(out.ID))
		for _, loss := range out.PossibleLosses {
			if !loss.Unacknowledged {
				continue
			}
			if loss.Cause != "" {
				s.damageTo(out.Channel, next, "recording %d stopped at position %d, before the end of its Aeron "+
					"publisher's stream: %s", out.ID, loss.Position, loss.Cause)
				continue
			}
			s.damageTo(out.Channel, next, "recording %d has lost at least %s from position %d on, after they were "+
				"acknowledged; %s has them in recordings/%[1]d/set-aside",
				out.ID, english.Plural(int(loss.Count), "message", ""), loss.Position, loss.SetAsideOn)
		}
	}
}

func (s *statusMaker) unnotedLosses(id catalog.RecordingID) (losses []model.PossibleLoss) {
	r, err := s.in.Catalog.Recording(id)
	if err != nil {
		return nil
	}
	for _, seat := range s.in.Seats {
		for _, found := range s.in.Reports[seat.ID].Losses {
			if found.Recording == id && !r.HasLoss(found.Loss) {
				losses = append(losses, describeLoss(found.Loss))
			}
		}
	}
	return losses
}

func (s *statusMaker) describeReplications() {
	for i := range s.out.Recordings {
		out := &s.out.Recordings[i]
		if out.Replication == nil {
			continue
		}
		out.Replication = new(*out.Replication) // the input's stays as it is
		if r, err := s.in.Catalog.Recording(out.ID); err == nil && r.Replicating() {
			AddSourceView(out, r.Replication, s.in.Sources[r.Replication.ID])
		}
		replication := out.Replication
		switch {
		case replication.State == catalog.ReplicationFailed:
			s.damageTo(out.Channel, fmt.Sprintf("clusterctl replication stop %d, once you have dealt with it", out.ID),
				"the replication into recording %d has failed: %s", out.ID, replication.Problem)
		case replication.State == catalog.ReplicationRunning && replication.Problem != "":
			s.damageTo(out.Channel, "clusterctl status --cluster "+strings.Join(replication.Source, ","),
				"the replication into recording %d is held up: %s", out.ID, replication.Problem)
		}
	}
}

func (s *statusMaker) describePausedRetention() {
	for newest := range s.in.Catalog.Recordings.With(catalog.LimitsEarlierDays) {
		if r := s.in.Catalog.OldestDay(newest); r.Start == r.Stop && r.Has(catalog.HasDetached) {
			s.problemForOperator(fmt.Sprintf("clusterctl segments delete-detached %d, once you have copied them", r.ID),
				"the limits of channel %q reach no later day while recording %d has detached segments", r.Channel, r.ID)
		}
	}
	if s.in.Catalog.Format() > catalog.Format1 {
		return // which spares a look at every recording with detached segments
	}
	for r := range s.in.Catalog.Recordings.With(catalog.HasDetached) {
		if !RetentionPaused(s.in.Catalog, r) {
			continue
		}
		s.problemForOperator(fmt.Sprintf("clusterctl segments delete-detached %d, once you have copied them", r.ID),
			"the limits of recording %d are not applied, since cluster format 1 cannot spare its detached segments",
			r.ID)
	}
}
