package plane

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tapedeck/tapedeck/archive/catalog"
)

// Meters counts what the plane has done. Updating one takes no lock and allocates nothing.
type Meters struct {
	CommitTime, SyncTime              prometheus.Histogram
	CommittedMessages, CommittedBytes prometheus.Counter
	CatchUpBytes, Repairs             prometheus.Counter
}

func newMeters() Meters {
	counter := func(name, help string) prometheus.Counter {
		return prometheus.NewCounter(prometheus.CounterOpts{Namespace: "tapedeck", Name: name, Help: help})
	}
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Namespace: "tapedeck", Name: name, Help: help, Buckets: []float64{
			10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5,
		}})
	}
	return Meters{
		CommitTime:        histogram("commit_duration_seconds", "Time from this member, as leader, stamping a group of batches until a majority held it."),
		SyncTime:          histogram("sync_duration_seconds", "Time of each sync that acknowledgements waited for, at sync levels 1 and 2."),
		CommittedMessages: counter("committed_messages_total", "Messages from producers that this member committed as leader."),
		CommittedBytes:    counter("committed_bytes_total", "Size of those messages' batches."),
		CatchUpBytes:      counter("catch_up_received_bytes_total", "History that this member has replayed from its peers."),
		Repairs:           counter("repairs_total", "Damaged places that this member has repaired from a peer."),
	}
}

// Collect sends every meter to a scrape.
func (m *Meters) Collect(out chan<- prometheus.Metric) {
	for _, meter := range []prometheus.Metric{m.CommitTime, m.SyncTime, m.CommittedMessages, m.CommittedBytes, m.CatchUpBytes, m.Repairs} {
		out <- meter
	}
}

// arrival is when a fresh group of batches was stamped, and its size. A resent one has none.
type arrival struct {
	at    time.Time
	bytes int
}

func (m *Meters) committed(group arrival, messages int, now time.Time) {
	if group.bytes > 0 {
		m.CommitTime.Observe(now.Sub(group.at).Seconds())
		m.CommittedMessages.Add(float64(messages))
		m.CommittedBytes.Add(float64(group.bytes))
	}
}

// Lags returns how many messages this member knows itself to lack and, if it leads, how many of
// those committed in this epoch each other voter has not acknowledged.
func (p *Plane) Lags() (own uint64, peers map[catalog.MemberID]uint64) {
	peers = map[catalog.MemberID]uint64{}
	p.eachLocked(func(s *Replica) {
		own += uint64(max(s.commit, s.follow.replayTo, s.held) - max(s.held, min(s.recording.Start, s.commit)))
		if l := s.lead; l != nil {
			for i, voter := range l.span.Voters {
				if i != l.self {
					peers[voter] += uint64(s.commit - min(s.commit, max(l.matched[i], l.span.First)))
				}
			}
		}
	})
	return own, peers
}
