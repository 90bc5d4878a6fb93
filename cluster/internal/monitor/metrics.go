package monitor

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Metrics collects a member's metrics, also while it is starting. None is labelled by recording or
// producer, whose numbers users decide.
type Metrics struct {
	Self        *peer.Self
	Credentials *access.Credentials
	// Started returns nil until the member has started.
	Started func() *Monitor
	// Viewer, if it is scoped, gets only whether the member serves, and its own consumers. Any other series may sum up
	// what other teams do.
	Viewer access.Caller
}

// Describe sends nothing, because which metrics there are depends on the member's state.
func (Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Metrics) Collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	s.gauge("build_info", "Always 1. Its labels name the member and its release.", 1,
		"member", c.Self.Name, "version", c.Self.Version)
	if expires, has := c.Credentials.Expires(); has && !c.Viewer.Scoped() {
		s.gauge("certificate_expiry_timestamp_seconds", "When the member's certificate expires.",
			float64(expires.Unix()))
	}
	ready := false
	if m := c.Started(); m != nil {
		ready = m.collect(s, c.Viewer)
	}
	s.gauge("ready", "1 if the member has a leader, and is live and trusted.", oneIf(ready))
}

func (m *Monitor) collect(s scrape, viewer access.Caller) (ready bool) {
	v, fresh := m.examine()
	state := m.Raft.State()
	s.gauge("is_leader", "1 if the member leads.", oneIf(state.Leading))
	s.gauge("has_leader", "1 if the member knows of a leader.", oneIf(state.Leader.ID != ""))
	m.collectConsumers(s, viewer)
	if viewer.Scoped() {
		return m.judgeReady(v, fresh) == nil
	}
	m.Plane.Meters.Collect(s)
	m.collectRaft(s)
	m.collectPaths(s)
	m.collectSickness(s)
	m.collectReplications(s)
	m.collectAeron(s)
	m.collectBackup(s)
	m.collectSite(s)
	if v != nil {
		collectCatalog(s, v)
		m.collectData(s, v)
	}
	return m.judgeReady(v, fresh) == nil
}

func (m *Monitor) collectRaft(s scrape) {
	state := m.Raft.State()
	blocked, pace := 0, 0.0
	if e := m.Leadership.Current(); e != nil {
		blocked = len(e.Blocked())
		pace = m.Membership.PaceReport().Pace
	}
	s.gauge("producer_pace_bytes_per_second",
		"What the leader lets producers add in all while it slows them for a catch-up, and otherwise 0.", pace)
	s.gauge("voters", "Voters in the cluster.", float64(len(m.Raft.Servers().Voters())))
	s.counter("elections_total", "Elections in the cluster's life, planned handovers included: the Raft term.",
		float64(state.Term))
	s.gauge("blocked_recordings",
		"Recordings that may have lost messages and wait for help. Only the leader counts them.", float64(blocked))
	s.gauge("clock_skew_seconds", "How far the member's clock is ahead of the time that the voters agree on.",
		m.Clock.Skew().Seconds())
	s.gauge("replays", "Readers that the member is serving.", float64(m.Replays.Taken()))
	s.gauge("replays_limit", "The max_replays setting.", float64(m.Replays.Limit()))
	s.counter("descriptor_shortages_total",
		"Connections turned away for the limit on open files, and calls that found no file descriptor.",
		float64(m.Descriptors.Shortages()))
}

func (m *Monitor) collectPaths(s scrape) {
	for _, path := range m.Self.Paths(m.Raft.Servers(), m.Raft.Resends()) {
		s.counter("peer_resends_total", "Raft requests to another member that a later copy overtook: packet loss.",
			float64(path.Resends.Total), "peer", path.To)
		s.counter("peer_dead_connections_total", "Times that the connections to another member were found dead.",
			float64(path.Deaths.Total), "peer", path.To)
	}
}

// collectSickness needs no lock that a hung disk could hold.
func (m *Monitor) collectSickness(s scrape) {
	l := m.Leadership
	s.gauge("disk_stalled_seconds", "How long the oldest unfinished write or sync has been running.",
		l.Stalled().Seconds())
	s.gauge("disk_slow", "1 if the member's disk has hung, or is much slower than another member's.",
		oneIf(l.SlowDisk() != ""))
	s.gauge("behind_seconds",
		"How far the member is behind in time. On the leader, the time since it heard from a majority.",
		m.Plane.Behind().Seconds())
	s.gauge("one_way_peers", "Voters whose calls arrive, while calls to them get no answer.", float64(len(l.OneWay())))
	s.counter("depositions_total", "Times that the member stood for election because the leader was sick.",
		float64(l.Depositions()))
}

// collectReplications counts on a primary's leader alone, which runs them.
func (m *Monitor) collectReplications(s scrape) {
	var running, heldUp, failed float64
	if c := m.Store.Applied(); m.Leadership.Current() != nil && c.Site.TakesWrites() {
		recordings := &c.Recordings
		for r := range recordings.With(catalog.IsReplicating) {
			if rules.SourceTrouble(m.Mirror.View(r.Replication.ID)) != "" {
				heldUp++
			} else {
				running++
			}
		}
		failed = float64(recordings.Count(catalog.HasFailedReplication))
	}
	const help = "Copies from other clusters. Only the leader counts them."
	s.gauge("replications", help, running, "state", "running")
	s.gauge("replications", help, heldUp, "state", "held_up")
	s.gauge("replications", help, failed, "state", "failed")
}

func collectCatalog(s scrape, v *vitals) {
	active := v.catalog.Recordings.Count(catalog.IsActive)
	losses := len(v.report.Losses) + len(v.catalog.LostEntriesOn)
	for r := range v.catalog.Recordings.With(catalog.HasUnacknowledgedLosses) {
		losses += rules.UnacknowledgedLosses(r)
	}
	const recordings = "Recordings in the catalog."
	s.gauge("recordings", recordings, float64(active), "state", "active")
	s.gauge("recordings", recordings, float64(v.catalog.Recordings.Len()-active), "state", "stopped")
	s.gauge("cluster_format", "The cluster's format version.", float64(v.catalog.Format()))
	s.gauge("unacknowledged_losses", "Losses of acknowledged messages that wait for an operator to accept them.",
		float64(losses))
	s.gauge("membership_changing", "1 during a membership change.", oneIf(v.catalog.Change != nil))
}

func (m *Monitor) collectData(s scrape, v *vitals) {
	report := v.report
	damaged := 0
	for _, h := range report.Holdings {
		damaged += len(h.Damage)
	}
	s.gauge("troubles", "Things that keep failing on the member, such as a reload of its tokens. Status names them.",
		float64(len(report.Troubles)+len(m.troubles())))
	s.gauge("suspect", "1 if the member may have lost messages that it acknowledged.", oneIf(rules.Suspect(report)))
	s.gauge("damaged_places", "Damaged places that are known and not yet repaired.", float64(damaged))
	s.gauge("lag_messages", "Messages that the member knows itself to lack.", float64(v.lag))

	// A wiped member's old and new selves share a name, and a label may come only once.
	lagByName := map[string]uint64{}
	for id, lag := range v.peerLag {
		lagByName[id.Name()] = max(lagByName[id.Name()], lag)
	}
	for name, lag := range lagByName {
		s.gauge("peer_lag_messages",
			"On the leader, messages committed in this epoch that another voter has not acknowledged.",
			float64(lag), "peer", name)
	}
	s.gauge("catching_up", "1 while the member replays history from a peer.", oneIf(report.CatchUp != nil))
	s.counter("catch_up_sent_bytes_total", "History that the member has sent to its peers.",
		float64(report.HistorySent))
	s.gauge("stored_bytes", "Size of the member's segments.", float64(report.Bytes))
	s.gauge("disk_free_bytes", "Free space on the data directory's filesystem.", float64(report.DiskFree))
	s.gauge("disk_size_bytes", "Size of that filesystem.", float64(report.DiskTotal))
	s.gauge("disk_reserve_bytes", "The free space below which appends are refused.", float64(m.DiskReserve))
	s.gauge("disk_free_inodes", "Files that can still be made on that filesystem.", float64(report.FreeInodes))
	s.gauge("disk_inodes", "Inodes of that filesystem, or 0 if it does not count them.", float64(report.Inodes))
	s.gauge("disk_full", "1 while the member takes no new data, for lack of space or of inodes.",
		oneIf(report.DiskFull))
}

type scrape chan<- prometheus.Metric

func (s scrape) gauge(name, help string, value float64, pairs ...string) {
	s.send(prometheus.GaugeValue, name, help, value, pairs)
}

func (s scrape) counter(name, help string, value float64, pairs ...string) {
	s.send(prometheus.CounterValue, name, help, value, pairs)
}

// send takes its labels as pairs of a name and a value.
func (s scrape) send(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for pair := range slices.Chunk(pairs, 2) {
		labels[pair[0]] = pair[1]
	}
	description := prometheus.NewDesc("tapedeck_"+name, help, nil, labels)
	s <- prometheus.MustNewConstMetric(description, kind, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
