package monitor

import (
	"context"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

// examineLimit is how long a probe or a scrape waits for locks that a hung write may hold.
const examineLimit = 750 * time.Millisecond

// vitals is what a member can tell of itself without asking another.
type vitals struct {
	report  api.PlaneReport
	catalog *catalog.Catalog
	lag     uint64
	peerLag map[catalog.MemberID]uint64
}

// examiner shares one reading of the vitals among all who ask while it runs. That reading has a
// goroutine of its own, so a hung disk holds up only that one.
type examiner struct {
	mu      sync.Mutex // guards the other fields, and is held over nothing else
	latest  *vitals
	running chan struct{} // closed when the reading that is under way ends
}

// examine returns new vitals, or else the last ones, which may be nil.
func (m *Monitor) examine() (v *vitals, fresh bool) {
	x := &m.examiner
	x.mu.Lock()
	if x.running == nil {
		x.running = make(chan struct{})
		m.Self.Life.Go(m.readVitals)
	}
	done := x.running
	x.mu.Unlock()

	select {
	case <-done:
		fresh = true
	case <-time.After(examineLimit):
	}

	x.mu.Lock()
	defer x.mu.Unlock()
	return x.latest, fresh
}

func (m *Monitor) readVitals() {
	v := &vitals{report: m.Plane.Report(), catalog: m.Store.Applied()}
	v.lag, v.peerLag = m.Plane.Lags()

	x := &m.examiner
	x.mu.Lock()
	defer x.mu.Unlock()
	x.latest = v
	close(x.running)
	x.running = nil
}

// CheckAlive fails only where a restart might help, which is when the member's disk has hung.
func (m *Monitor) CheckAlive() error {
	if m.Leadership.Stalled() >= m.DiskTimeout {
		return fault.New(fault.Unavailable,
			"a write on %s has hung for over %v; check its disk", m.Self.Name, m.DiskTimeout)
	}
	return nil
}

// CheckReady fails unless the member has a leader, and is live and trusted. It gives the member a
// moment to settle, as it must whenever a recording starts or stops.
func (m *Monitor) CheckReady(ctx context.Context) error {
	began := time.Now()
	for {
		v, fresh := m.examine()
		err := m.judgeReady(v, fresh)
		worthWaiting := err != nil && fresh && v.report.Settling() && time.Since(began) <= api.SettleLimit
		if !worthWaiting || !wait.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

func (m *Monitor) judgeReady(v *vitals, fresh bool) error {
	var why string
	switch {
	case m.Self.Stopping():
		why = "is stopping"
	case !fresh:
		why = "is held up by its disk"
	case m.Raft.State().Leader.ID == "":
		why = "knows of no leader"
	case rules.Suspect(v.report):
		why = "is suspect until it has caught up"
	case !rules.Live(v.catalog, v.report):
		why = "is catching up"
	default:
		return nil
	}
	return fault.New(fault.Unavailable, "%s %s; \"clusterctl status\" says more", m.Self.Name, why)
}
