package cluster

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

// metricsHandler has a registry of its own, since one process may run several members.
func metricsHandler(x *examiner) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{x}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// collector never labels by recording or producer, whose numbers users decide.
type collector struct{ *examiner }

// Describe sends nothing, because which metrics there are depends on the member's state.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := scrape(out)
	s.gauge("build_info", "Always 1. Its labels name the member and its release.", 1, "member", c.config.Name, "version", Version)
	if keys := c.credentials.keys; keys != nil {
		s.gauge("certificate_expiry_timestamp_seconds", "When the member's certificate expires.", float64(keys.Current().Own.Leaf.NotAfter.Unix()))
	}
	var v *vitals
	var fresh bool
	if c.isReady() {
		v, fresh = c.examine()
		c.plane.Meters.Collect(out)
		c.collectRaft(s)
		c.collectReplications(s)
	}
	s.gauge("ready", "1 if the member has a leader, and is live and trusted.", oneIf(v != nil && c.unready(v, fresh) == nil))
	if v != nil {
		c.collectVitals(s, v)
	}
}

func (c collector) collectRaft(s scrape) {
	state, blocked := c.raft.State(), 0
	if e := c.epoch.Load(); e != nil {
		e.mu.Lock()
		blocked = len(e.blocked)
		e.mu.Unlock()
	}
	s.gauge("is_leader", "1 if the member leads.", oneIf(state.Leading))
	s.gauge("has_leader", "1 if the member knows of a leader.", oneIf(state.Leader.ID != ""))
	s.gauge("voters", "Voters in the cluster.", float64(len(c.voters())))
	s.counter("elections_total", "Elections in the cluster's life, planned handovers included: the Raft term.", float64(state.Term))
	s.gauge("blocked_recordings", "Recordings that may have lost messages and wait for help. Only the leader counts them.", float64(blocked))
	s.gauge("disk_stalled_seconds", "How long the oldest unfinished write or sync has been running.", c.stalled().Seconds())
	s.gauge("clock_skew_seconds", "How far the member's clock is ahead of the time that the voters agree on.", c.clock.Skew().Seconds())
	s.gauge("replays", "Readers that the member is serving.", float64(len(c.replaySlots)))
	s.gauge("replays_limit", "The max_replays setting.", float64(cap(c.replaySlots)))
}

// collectReplications counts on the leader alone, which runs them.
func (c collector) collectReplications(s scrape) {
	var running, heldUp, failed float64
	if e := c.epoch.Load(); e != nil {
		views, _ := c.ownSourceViews(e.ctx, api.None{})
		for _, r := range c.store.Applied().Recordings {
			switch p := r.Replication; {
			case r.Replicating() && views[p.ID].trouble() != "":
				heldUp++
			case r.Replicating():
				running++
			case p != nil && p.State == catalog.ReplicationFailed:
				failed++
			}
		}
	}
	const help = "Copies from other clusters. Only the leader counts them."
	s.gauge("replications", help, running, "state", "running")
	s.gauge("replications", help, heldUp, "state", "held_up")
	s.gauge("replications", help, failed, "state", "failed")
}

func (c collector) collectVitals(s scrape, v *vitals) {
	damaged, stopped, losses := 0, 0, len(v.Losses)+len(v.catalog.LostEntriesOn)
	for _, h := range v.Holdings {
		damaged += len(h.Damage)
	}
	for _, r := range v.catalog.Recordings {
		if r.Stopped {
			stopped++
		}
		for _, loss := range r.Losses {
			if unacknowledged(loss) {
				losses++
			}
		}
	}
	const recordings = "Recordings in the catalog."
	s.gauge("recordings", recordings, float64(len(v.catalog.Recordings)-stopped), "state", "active")
	s.gauge("recordings", recordings, float64(stopped), "state", "stopped")
	s.gauge("cluster_format", "The cluster's format version.", float64(v.catalog.Format()))
	s.gauge("unacknowledged_losses", "Losses of acknowledged messages that wait for an operator to accept them.", float64(losses))
	s.gauge("troubles", "Things that keep failing on the member, such as a reload of its tokens. Status names them.",
		float64(len(v.Troubles)+len(c.troubles())))
	s.gauge("membership_changing", "1 during a membership change.", oneIf(v.catalog.Change != nil))
	s.gauge("suspect", "1 if the member may have lost messages that it acknowledged.", oneIf(v.suspect()))
	s.gauge("damaged_places", "Damaged places that are known and not yet repaired.", float64(damaged))
	s.gauge("lag_messages", "Messages that the member knows itself to lack.", float64(v.lag))
	// A wiped member's old and new selves share a name.
	byName := map[string]uint64{}
	for id, lag := range v.peerLag {
		byName[id.Name()] = max(byName[id.Name()], lag)
	}
	for name, lag := range byName {
		s.gauge("peer_lag_messages", "On the leader, messages committed in this epoch that another voter has not acknowledged.", float64(lag), "peer", name)
	}
	s.gauge("catching_up", "1 while the member replays history from a peer.", oneIf(v.CatchUp != nil))
	s.counter("catch_up_sent_bytes_total", "History that the member has sent to its peers.", float64(v.HistorySent))
	s.gauge("stored_bytes", "Size of the member's segments.", float64(v.Bytes))
	s.gauge("disk_free_bytes", "Free space on the data directory's filesystem.", float64(v.DiskFree))
	s.gauge("disk_size_bytes", "Size of that filesystem.", float64(v.DiskTotal))
	s.gauge("disk_reserve_bytes", "The free space below which appends are refused.", float64(c.config.DiskReserve))
}

type scrape chan<- prometheus.Metric

// gauge takes its labels as pairs of a name and a value.
func (s scrape) gauge(name, help string, value float64, pairs ...string) {
	labels := prometheus.Labels{}
	for ; len(pairs) > 0; pairs = pairs[2:] {
		labels[pairs[0]] = pairs[1]
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("tapedeck_"+name, help, nil, labels), prometheus.GaugeValue, value)
}

func (s scrape) counter(name, help string, value float64) {
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("tapedeck_"+name, help, nil, nil), prometheus.CounterValue, value)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
