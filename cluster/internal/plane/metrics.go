package plane

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Meters counts what the plane has done. Updating one takes no lock and allocates nothing.
type Meters struct {
	CommitTime, SyncTime              prometheus.Histogram
	CommittedMessages, CommittedBytes prometheus.Counter
	CatchUpBytes, Repairs, PacedTime  prometheus.Counter
	ColdRequests                      prometheus.Counter
}

func newMeters() Meters {
	return Meters{
		CommitTime: newHistogram("commit_duration_seconds",
			"Time from this member, as leader, stamping a group of batches until a majority held it."),
		SyncTime: newHistogram("sync_duration_seconds",
			"Time of each sync that acknowledgements waited for, at sync levels 1 and 2."),
		CommittedMessages: newCounter("committed_messages_total",
			"Messages from producers that this member committed as leader."),
		CommittedBytes: newCounter("committed_bytes_total",
			"Size of those messages' batches."),
		CatchUpBytes: newCounter("catch_up_received_bytes_total",
			"History that this member has replayed from its peers."),
		PacedTime: newCounter("producer_wait_seconds_total",
			"Time for which this member, as leader, has held producers back so that another could catch up."),
		Repairs: newCounter("repairs_total",
			"Damaged places that this member has repaired from a peer or the cold store."),
		ColdRequests: newCounter("cold_requests_total",
			"Requests that this member has sent to the cold store for readers and repairs."),
	}
}

func newCounter(name, help string) prometheus.Counter {
	return prometheus.NewCounter(prometheus.CounterOpts{Namespace: "tapedeck", Name: name, Help: help})
}

func newHistogram(name, help string) prometheus.Histogram {
	seconds := []float64{
		10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5,
	}
	options := prometheus.HistogramOpts{Namespace: "tapedeck", Name: name, Help: help, Buckets: seconds}
	return prometheus.NewHistogram(options)
}

// Collect sends every meter to a scrape.
func (m *Meters) Collect(out chan<- prometheus.Metric) {
	out <- m.CommitTime
	out <- m.SyncTime
	out <- m.CommittedMessages
	out <- m.CommittedBytes
	out <- m.CatchUpBytes
	out <- m.PacedTime
	out <- m.Repairs
	out <- m.ColdRequests
}

// arrival is when a fresh group of batches was stamped, and its size. A resent one has none.
type arrival struct {
	at    time.Time
	bytes int
}

// committed counts a group, unless it was resent. It may be called with any lock held.
func (m *Meters) committed(group arrival, messages int, now time.Time) {
	if group.bytes == 0 {
		return
	}
	m.CommitTime.Observe(now.Sub(group.at).Seconds())
	m.CommittedMessages.Add(float64(messages))
	m.CommittedBytes.Add(float64(group.bytes))
}
