package plane

import (
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
)

// Holding is what a member has of one recording.
type Holding struct {
	Recording catalog.RecordingID `json:"recording"`
	Start     batch.Position      `json:"start"`
	Held      batch.Position      `json:"held"`
	Commit    batch.Position      `json:"commit"`
	Bytes     int64               `json:"bytes"`
	Suspect   bool                `json:"suspect,omitempty"`
	// Unsure comes with Suspect, and softens it: see ledger.Unsure.
	Unsure bool             `json:"unsure,omitempty"`
	Damage []batch.Position `json:"damage,omitempty"`
	// Current means live if the recording is active, and whole and synced if it is stopped.
	Current bool `json:"current,omitempty"`
	// Replaying means that it is known to be far behind.
	Replaying bool `json:"replaying,omitempty"`
}

// Survey reports on the recordings that are active but fenced. c must be a reconciled catalog, so
// that no live append can come after the report.
func (p *Plane) Survey(c *catalog.Catalog) ([]Holding, error) {
	holdings := []Holding{}
	for _, r := range c.Recordings {
		if r.Stopped || c.Running(r) {
			continue
		}
		s, err := p.Stream(r.ID)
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

func (s *Stream) holding() Holding {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recording == nil {
		return Holding{Recording: s.id}
	}
	if err := s.noticeDamage(); err != nil {
		s.plane.Fatal(err)
	}
	s.advance()
	r := s.recording
	h := Holding{
		Recording: s.id, Start: r.Start, Held: s.held, Commit: s.commit, Bytes: s.log.BytesFrom(0),
		Suspect: s.standing != ledger.Trusted, Unsure: s.standing == ledger.Unsure,
		Damage: s.damage, Current: s.View().Live, Replaying: s.follow.replayTo != 0,
	}
	if r.Stopped {
		h.Current, h.Replaying = s.log.Synced() >= r.Stop, s.held < r.Stop
	}
	return h
}

// Report is a member's data plane as status shows it.
type Report struct {
	Index catalog.Index `json:"index"`
	// Following is true if the member leads, or has a stream from the leader.
	Following bool `json:"following"`
	// Holdings leaves out the stopped recordings about which there is nothing to say.
	Holdings    []Holding `json:"holdings"`
	Bytes       int64     `json:"bytes"`
	CatchUp     *Progress `json:"catch_up,omitempty"`
	HistorySent int64     `json:"history_sent"`
	DiskFree    int64     `json:"disk_free"`
	DiskTotal   int64     `json:"disk_total"`
	DiskFull    bool      `json:"disk_full,omitempty"`
	// Losses are those that the catalog has yet to note.
	Losses []ledger.FoundLoss `json:"losses,omitempty"`
	// Troubles are what keeps failing in the background. Each goes after the member's name in a sentence.
	Troubles []string `json:"troubles,omitempty"`
}

// Report describes the plane as it is now.
func (p *Plane) Report() Report {
	p.disk.measure()
	report := Report{
		CatchUp: p.catchUp.current(), HistorySent: p.historySent.Load(),
		DiskFree: p.disk.free.Load(), DiskTotal: p.disk.total.Load(), DiskFull: p.disk.full(),
	}
	c, u := p.Catalog(), p.upstream.Load()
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
		s, err := p.Stream(r.ID)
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

// Current reports whether the member holds every recording, and follows every active one.
func (r *Report) Current() bool {
	for _, h := range r.Holdings {
		if !h.Current || len(h.Damage) > 0 {
			return false
		}
	}
	return r.Following
}

// Settling reports whether the member is only a moment from being current and trusted, as it is
// just after a recording has started or stopped.
func (r *Report) Settling() bool {
	settled := r.Following
	for _, h := range r.Holdings {
		if len(h.Damage) > 0 || h.Replaying && r.CatchUp != nil && r.CatchUp.Seconds > 0.2 {
			return false
		}
		settled = settled && h.Current && !h.Suspect
	}
	return !settled
}
