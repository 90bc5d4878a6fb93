package monitor

import (
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// collectBackup gives the backup's age on the leader alone, which knows when a quiet cluster was last checked.
func (m *Monitor) collectBackup(s scrape) {
	cold, report := m.Store.Applied().ColdStore, m.Backup.Report()
	if !cold.InUse() && report.URL == "" {
		return
	}
	s.gauge("cold_store_usable", "1 if the member has the cluster's cold store, and finds it.",
		oneIf(cold.InUse() && report.URL != "" && report.Trouble == ""))
	if !cold.InUse() || m.Leadership.Current() == nil {
		return
	}
	s.gauge("backup_age_seconds", "Everything committed longer ago than this is backed up. Only the leader gives it.",
		rules.DescribeBackup(cold, report, m.Clock.Now()).AgeSeconds)
	s.gauge("cold_locked_objects", "Objects that only a lock keeps from deletion. Only the leader counts.",
		float64(report.Locked))
	s.gauge("cold_lost_objects", "Objects that the store has lost, and no member has. Only the leader counts.",
		float64(report.Lost))
}
