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

// examineLimit is how long a report, a probe or a scrape waits for locks that a hung write may hold.
const examineLimit = 750 * time.Millisecond

// vitals is what a member can tell of itself without asking another.
type vitals struct {
	report  api.PlaneReport
	catalog *catalog.Catalog
	lag     uint64
	peerLag map[catalog.MemberID]uint64
}

// examiner shares one reading of the vitals among all who wait for one. That reading has a goroutine of its
// own, so a hung disk holds up only that one.
type examiner struct {
	mu      sync.Mutex // guards the other fields, and is held over nothing else
	latest  *vitals
	running chan struct{} // closed when the reading that is under way ends
}

// examine returns vitals that were read after the call, or else the last ones, which may be nil.
func (m *Monitor) examine() (v *vitals, fresh bool) {
	timeout := time.After(examineLimit)
	for readings := 0; readings < 2; readings++ {
		done, begunNow := m.beginReading()
		select {
		case <-done:
		case <-timeout:
			return m.examiner.last(), false
		}
		if begunNow {
			break
		}
	}
	return m.examiner.last(), true
}

// beginReading starts a reading, unless one is under way.
func (m *Monitor) beginReading() (done <-chan struct{}, begunNow bool) {
	x := &m.examiner
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.running != nil {
		return x.running, false
	}
	x.running = make(chan struct{})
	m.Self.Life.Go(m.readVitals)
	return x.running, true
}

func (x *examiner) last() *vitals {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.latest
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
	case m.Leadership.SlowDisk() != "":
		why = "has a slow disk"
	case m.Raft.State().Leader.ID == "":
		why = "knows of no leader"
	case rules.Suspect(v.report):
		why = "is suspect until it has caught up"
	case !rules.Live(v.catalog, v.report):
		why = "is catching up"
	case v.report.Behind > 0:
		why = "is not keeping up with the other members"
	default:
		return nil
	}
	return fault.New(fault.Unavailable, "%s %s; \"clusterctl status\" says more", m.Self.Name, why)
}
