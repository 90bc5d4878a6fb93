package plane

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Survey reports on the recordings that are active but fenced. c must be a reconciled catalog, so
// that no live append can come after the report.
func (p *Plane) Survey(c *catalog.Catalog) ([]api.Holding, error) {
	holdings := []api.Holding{}
	for _, recording := range rules.Fenced(c) {
		h, err := p.surveyOne(recording)
		if err != nil {
			return nil, err
		}
		holdings = append(holdings, h)
	}
	return holdings, nil
}

func (p *Plane) surveyOne(recording *catalog.Recording) (api.Holding, error) {
	r, err := p.Replica(recording.ID)
	if err != nil {
		return api.Holding{}, err
	}
	defer r.Release()
	if recording.SyncLevel != catalog.SyncNone {
		if err := r.log.Sync(); err != nil {
			return api.Holding{}, err
		}
	}
	return r.holding(), nil
}

// holding brings the replica's state up to date with its log, and describes it. It takes r.mu.
func (r *Replica) holding() api.Holding {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recording == nil {
		return api.Holding{Recording: r.id}
	}
	if err := r.noticeDamage(); err != nil {
		r.plane.fatal(err)
	}
	r.advance()
	h := api.Holding{
		Recording: r.id,
		Start:     r.recording.LocalStart(),
		Held:      r.held,
		Commit:    r.commit,
		Bytes:     r.log.Bytes(),
		Suspect:   r.standing != ledger.Trusted,
		Unsure:    r.standing == ledger.Unsure,
		Damage:    r.damage,
		Current:   r.View().Live,
		Replaying: r.following.replayTo != 0,
	}
	if r.recording.Stopped {
		h.Current = r.log.Synced() >= r.recording.Stop
		h.Replaying = r.held < r.recording.Stop
	}
	return h
}

// Report describes the plane as it is now. It leaves out stopped recordings with which all is well.
func (p *Plane) Report() api.PlaneReport {
	p.disk.Measure()
	report := api.PlaneReport{
		CatchUp:     p.catchUp.current(),
		HistorySent: p.historySent.Load(),
		Written:     p.Written(),
		DiskFree:    p.disk.Free(),
		DiskTotal:   p.disk.Total(),
		DiskFull:    p.disk.Full(),
		FreeInodes:  p.disk.FreeInodes(),
		Inodes:      p.disk.Inodes(),
		OutOfInodes: p.disk.OutOfInodes(),
	}
	c := p.Reconciled()
	if c == nil {
		return report
	}
	// A membership change counts on every recording that a report leaves out, and takes no report that is
	// behind in the catalog. So it waits for the roll call, under a leader of any release.
	if c.Change == nil || !p.callingRoll.Load() {
		report.Index = c.Index
	}
	report.Losses = p.Losses()
	report.Troubles = p.troubles()
	report.Following = p.takesPartIn(c.Epoch.Number)
	report.Behind, report.Unanswered = p.lateness()
	p.addHoldings(&report, c)
	return report
}

// addHoldings adds up the bytes, and lists the recordings of c that are active or not in good order. Those
// are all open or in the backlog, or have failed to open.
func (p *Plane) addHoldings(report *api.PlaneReport, c *catalog.Catalog) {
	unopened := p.unopened.all() // first, since a recording leaves this list only once it is open
	report.Bytes = p.ledger.RestingBytes()
	mostListed := backlogShare
	if c.Format() == catalog.Format1 {
		mostListed = math.MaxInt // the leader may be of a release that takes whatever is not listed for whole
	}
	open, lacking, unlisted := p.openAndBacklog(mostListed)
	report.Unlisted = unlisted
	for _, r := range open {
		recording := c.Recordings.Get(r.id)
		if recording == nil {
			continue
		}
		delete(unopened, r.id)
		h := r.holding()
		// Status must not call a member trusted that a restart would find suspect.
		h.Suspect = h.Suspect || p.ledger.Suspected(r.id)
		counted, _ := p.ledger.Resting(r.id)
		report.Bytes += h.Bytes - counted.Bytes
		if !recording.Stopped {
			report.Uncommitted += r.log.BytesFrom(h.Commit)
		}
		if !recording.Stopped || !h.Sound() {
			report.Holdings = append(report.Holdings, h)
		}
	}
	for _, id := range lacking {
		if r := c.Recordings.Get(id); r != nil && unopened[id] == nil {
			h := emptyHolding(r)
			h.Replaying = true
			h.Suspect = p.ledger.Suspected(id)
			report.Holdings = append(report.Holdings, h)
		}
	}
	for id := range unopened {
		if r := c.Recordings.Get(id); r != nil {
			h := emptyHolding(r)
			h.Suspect = true
			report.Holdings = append(report.Holdings, h)
		}
	}
	slices.SortFunc(report.Holdings, func(a, b api.Holding) int { return cmp.Compare(a.Recording, b.Recording) })
}

func emptyHolding(r *catalog.Recording) api.Holding {
	return api.Holding{Recording: r.ID, Start: r.LocalStart(), Held: r.LocalStart(), Commit: r.Stop}
}

// takesPartIn reports whether this member leads an epoch, or is connected to its leader.
func (p *Plane) takesPartIn(epoch catalog.Index) bool {
	if epoch == 0 {
		return false
	}
	u := p.upstream.Load()
	follows := u != nil && u.epoch == epoch
	return follows || p.leads(epoch)
}

// troubles words what keeps failing in the background.
func (p *Plane) troubles() (troubles []string) {
	if err := p.sweepTrouble.get(); err != nil {
		troubles = append(troubles, fmt.Sprintf("cannot delete purged files, or move detached ones: %v", err))
	}
	if err := p.markTrouble.get(); err != nil {
		troubles = append(troubles, fmt.Sprintf("has no mark file, so a crash would count as a power loss: %v", err))
	}
	if unopened := p.unopened.all(); len(unopened) > 0 {
		first := slices.Min(slices.Collect(maps.Keys(unopened)))
		troubles = append(troubles, fmt.Sprintf("cannot %v; mend or replace its disk", unopened[first]))
	}
	return troubles
}

// trouble is the outcome of a background job's last try. It takes no lock.
type trouble struct{ last atomic.Pointer[error] }

func (t *trouble) set(err error) { t.last.Store(&err) }

func (t *trouble) get() error {
	if last := t.last.Load(); last != nil {
		return *last
	}
	return nil
}

// Lags returns how many messages this member knows itself to lack and, if it leads, how many of
// those committed in this epoch each other voter has not acknowledged.
func (p *Plane) Lags() (own uint64, peers map[catalog.MemberID]uint64) {
	own = p.backlogMessages()
	peers = map[catalog.MemberID]uint64{}
	p.eachLocked(func(r *Replica) {
		needs := max(r.commit, r.following.replayTo, r.held)
		has := max(r.held, min(r.recording.LocalStart(), r.commit)) // what no member keeps is not lacking
		own += uint64(needs - has)
		if r.lead == nil {
			return
		}
		for i, voter := range r.lead.span.Voters {
			if i == r.lead.self {
				continue
			}
			acknowledged := max(r.lead.matched[i], r.lead.span.First)
			peers[voter] += uint64(r.commit - min(r.commit, acknowledged))
		}
	})
	return own, peers
}
