package plane

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// Survey reports on the recordings that are active but fenced. c must be a reconciled catalog, so
// that no live append can come after the report.
func (p *Plane) Survey(c *catalog.Catalog) ([]api.Holding, error) {
	holdings := []api.Holding{}
	for _, r := range c.Recordings {
		if r.Stopped || c.Running(r) {
			continue
		}
		s, err := p.Replica(r.ID)
		if err == nil && r.SyncLevel != catalog.SyncNone {
			err = s.log.Sync()
		}
		if err != nil {
			return nil, err
		}
		holdings = append(holdings, s.holding())
	}
	return holdings, nil
}

func (s *Replica) holding() api.Holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recording == nil {
		return api.Holding{Recording: s.id}
	}
	if err := s.noticeDamage(); err != nil {
		s.plane.Fatal(err)
	}
	s.advance()
	r := s.recording
	h := api.Holding{
		Recording: s.id, Start: r.Start, Held: s.held, Commit: s.commit, Bytes: s.log.BytesFrom(0),
		Suspect: s.standing != ledger.Trusted, Unsure: s.standing == ledger.Unsure,
		Damage: s.damage, Current: s.View().Live, Replaying: s.follow.replayTo != 0,
	}
	if r.Stopped {
		h.Current, h.Replaying = s.log.Synced() >= r.Stop, s.held < r.Stop
	}
	return h
}

// Report describes the plane as it is now.
func (p *Plane) Report() api.PlaneReport {
	p.disk.measure()
	report := api.PlaneReport{
		CatchUp: p.catchUp.current(), HistorySent: p.historySent.Load(),
		DiskFree: p.disk.free.Load(), DiskTotal: p.disk.total.Load(), DiskFull: p.disk.full(),
	}
	c, u := p.Reconciled(), p.upstream.Load()
	if c == nil {
		return report
	}
	report.Index, report.Losses = c.Index, p.Losses()
	if err := p.sweepFailure.Load(); err != nil {
		report.Troubles = append(report.Troubles, fmt.Sprintf("cannot delete purged files, or move detached ones: %v", *err))
	}
	if err := p.markFailure.Load(); err != nil {
		report.Troubles = append(report.Troubles, fmt.Sprintf("has no mark file, so a crash would count as a power loss: %v", *err))
	}
	report.Following = c.Epoch.Number != 0 && (p.leading.Load() == uint64(c.Epoch.Number) || u != nil && u.epoch == c.Epoch.Number)
	for _, r := range c.Recordings {
		s, err := p.Replica(r.ID)
		if err != nil {
			continue
		}
		h := s.holding()
		// Status must not call a member trusted that a restart would find suspect.
		h.Suspect = h.Suspect || p.ledger.Suspected(r.ID)
		if report.Bytes += h.Bytes; !r.Stopped || !h.Current || h.Suspect || len(h.Damage) > 0 {
			report.Holdings = append(report.Holdings, h)
		}
	}
	return report
}
