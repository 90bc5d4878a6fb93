package cluster

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/transport"
)

// examineLimit is how long a probe or a scrape waits for locks that a hung write may hold.
const examineLimit = 750 * time.Millisecond

// vitals is what a member can tell of itself without asking another.
type vitals struct {
	api.PlaneReport
	catalog *catalog.Catalog
	lag     uint64
	peerLag map[catalog.MemberID]uint64
}

// examiner reads vitals on a goroutine of its own, so that a hung disk holds up only that one.
type examiner struct {
	*member

	mu      sync.Mutex
	latest  *vitals
	running chan struct{} // closed when the examination that is under way ends
}

// examine returns new vitals, or else the last ones, which may be nil. The member must be ready.
func (x *examiner) examine() (v *vitals, fresh bool) {
	x.mu.Lock()
	if x.running == nil {
		x.running = make(chan struct{})
		x.workers.Go(x.read)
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

func (x *examiner) read() {
	v := &vitals{PlaneReport: x.plane.Report(), catalog: x.store.Applied()}
	v.lag, v.peerLag = x.plane.Lags()
	x.mu.Lock()
	defer x.mu.Unlock()
	close(x.running)
	x.latest, x.running = v, nil
}

// live overlooks fenced recordings, which have no live stream to follow.
func (v *vitals) live() bool {
	return v.Following && !slices.ContainsFunc(v.Holdings, func(h api.Holding) bool {
		r, err := v.catalog.Recording(h.Recording)
		return !h.Current && err == nil && (r.Stopped || v.catalog.Running(r))
	})
}

func (v *vitals) suspect() bool {
	return slices.ContainsFunc(v.Holdings, func(h api.Holding) bool { return h.Suspect || len(h.Damage) > 0 })
}

func probe(check func(context.Context) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if err := check(r.Context()); err != nil {
			transport.WriteError(w, err)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
}

func (m *member) stalled() time.Duration { return max(m.raft.Stalled(), m.plane.Stalled()) }

// checkAlive passes a member that waits for the others, since restarting it would not help.
func (m *member) checkAlive(context.Context) error {
	if m.isReady() && m.stalled() >= m.config.DiskTimeout {
		return fault.New(fault.Unavailable, "a write on %s has hung for over %v; check its disk", m.config.Name, m.config.DiskTimeout)
	}
	return nil
}

// checkReady gives the member a moment to settle, as it must whenever a recording starts or stops.
func (x *examiner) checkReady(ctx context.Context) error {
	for began := time.Now(); ; {
		v, fresh := x.examine()
		err := x.unready(v, fresh)
		if err == nil || !fresh || !v.Settling() || time.Since(began) > settleLimit || !wait.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

func (m *member) unready(v *vitals, fresh bool) error {
	var why string
	switch {
	case m.stopping.Load():
		why = "is stopping"
	case !fresh:
		why = "is held up by its disk"
	case m.raft.State().Leader.ID == "":
		why = "knows of no leader"
	case v.suspect():
		why = "is suspect until it has caught up"
	case !v.live():
		why = "is catching up"
	default:
		return nil
	}
	return fault.New(fault.Unavailable, "%s %s; \"clusterctl status\" says more", m.config.Name, why)
}
