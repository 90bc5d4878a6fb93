package rules

import (
	"cmp"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const (
	// A backup that keeps failing is a problem after so many periods, and one that is merely slow after more.
	failingPeriods = 3
	slowPeriods    = 10
	leastSlow      = 10 * time.Minute

	nextBackup = "clusterctl backup"
	// OrForgetStore ends the advice about a store that a member cannot find.
	OrForgetStore = "or run \"clusterctl backup forget\" if the cluster is to go on without that store"
)

// DescribeBackup says how far the backup is behind. leader is that member's report, or zero if there is none.
func DescribeBackup(cold catalog.ColdStore, leader api.ColdReport, now batch.Time) model.BackupStatus {
	out := model.BackupStatus{
		Backup:        model.Backup{Store: cmp.Or(leader.URL, cold.URL), Manifest: cold.Backup.Manifest},
		Failure:       leader.Failure,
		LockedObjects: leader.Locked,
	}
	covers := max(cold.Backup.Covers, leader.Covers)
	if covers != 0 {
		out.Covers = covers.Std().UTC()
	}
	age := time.Duration(now - cmp.Or(covers, cold.Adopted))
	out.AgeSeconds = max(age, 0).Round(time.Millisecond).Seconds()
	return out
}

func (s *statusMaker) describeBackup() {
	cold, leader := s.in.Catalog.ColdStore, s.leaderReport.Cold
	if !cold.InUse() {
		s.describeUnusedStore()
		return
	}
	for _, seat := range s.in.Seats {
		report, answered := s.in.Reports[seat.ID]
		switch {
		case answered && report.Cold.URL == "":
			s.problemForOperator("", "%s has no cold store, and the cluster's is %s; set cold_store there, %s",
				seat.ID.Name(), cold.URL, OrForgetStore)
		case report.Cold.Trouble != "":
			s.problemForOperator("", "%s %s", seat.ID.Name(), report.Cold.Trouble)
		}
	}
	described := DescribeBackup(cold, leader, cmp.Or(leader.Now, s.in.Now))
	s.out.Backup = &described
	if age := time.Duration(described.AgeSeconds * float64(time.Second)); isOverdue(age, leader) {
		s.problemForOperator(nextBackup, "nothing from the last %v is certain to be backed up, and retention waits: %s",
			roughly(age), cmp.Or(leader.Failure, "the upload is behind; check the store's speed, and backup_rate"))
	}
	if leader.Lost > 0 {
		s.problemForOperator("", "the cold store has lost %s whose messages no member has, such as %s; put them back",
			english.Plural(leader.Lost, "object", ""), leader.FirstLost)
	}
	if leader.Unfinished != "" {
		s.problem("", "old objects are not being deleted from the cold store: %s", leader.Unfinished)
	}
}

// isOverdue gives a new leader time, since it cannot know that the cluster has been quiet since the last manifest.
func isOverdue(age time.Duration, leader api.ColdReport) bool {
	age = min(age, leader.Tried)
	if leader.Failure != "" {
		return age > failingPeriods*leader.Every
	}
	return age > max(slowPeriods*leader.Every, leastSlow)
}

// describeUnusedStore keeps an operator who has set cold_store from believing that there is a backup.
func (s *statusMaker) describeUnusedStore() {
	for _, seat := range s.in.Seats {
		switch {
		case s.in.Reports[seat.ID].Cold.URL == "":
			continue
		case s.in.Catalog.Format() < catalog.Format2:
			s.problemForOperator("", "nothing is backed up, since a cold store needs cluster format 2; "+
				"upgrade every member, and leave max_format unset")
		case s.leader.ID != "" && s.leaderReport.Cold.URL == "":
			s.problemForOperator("", "nothing is backed up, since %s has a cold store and the leader %s has none; "+
				"give every member the same cold_store", seat.ID.Name(), s.leader.ID.Name())
		}
		return
	}
}
