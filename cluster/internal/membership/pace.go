package membership

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// lookEvery is how often a leader that takes appends looks for members that are catching up.
	lookEvery = 500 * time.Millisecond
	// settleTime is how long after its arrival a member that falls behind is not yet taken to be too slow.
	settleTime = 10 * time.Second
)

// pacer is what a leader remembers of the members that are catching up. It outlasts an epoch, since each
// step of a promotion opens a new one, but not a term. Apart from shown, only PaceProducers uses it.
type pacer struct {
	term    raftstate.Term
	lookout plane.Lookout
	chases  map[catalog.MemberID]rules.Chase
	pace    rules.Pace
	// arrived is when each member was last seen to be new, or on its way back.
	arrived map[catalog.MemberID]time.Time

	// share is what each producer was allowed at the last look, when this member had written so much.
	share    float64
	lookedAt time.Time
	written  int64

	shown atomic.Pointer[api.PaceReport]
}

// enter forgets what is left of an earlier term, and reports whether the term is new. Others may have led
// for hours since then.
func (p *pacer) enter(term raftstate.Term) (fresh bool) {
	if term == p.term {
		return false
	}
	p.term, p.lookout, p.chases, p.pace, p.share = term, plane.Lookout{}, nil, rules.Pace{}, 0
	p.arrived = nil
	p.shown.Store(nil)
	return true
}

// noteArrival reports whether a member is arriving now, or lately was. Producers that are let go send a burst,
// which can leave the member behind again before it has had a chance to keep up.
func (p *pacer) noteArrival(id catalog.MemberID, arrivingNow bool, now time.Time) (lately bool) {
	maps.DeleteFunc(p.arrived, func(_ catalog.MemberID, at time.Time) bool { return now.Sub(at) > settleTime })
	if arrivingNow {
		if p.arrived == nil {
			p.arrived = map[catalog.MemberID]time.Time{}
		}
		p.arrived[id] = now
	}
	_, lately = p.arrived[id]
	return lately
}

// PaceReport says how the members that are catching up fare, and whether producers are slowed for one.
func (m *Membership) PaceReport() api.PaceReport {
	if report := m.pacer.shown.Load(); report != nil {
		return *report
	}
	return api.PaceReport{}
}

// PaceProducers is a leader's duty. It measures the members that are catching up against the producers, and
// slows those as rules.NextPace says. It sleeps while nothing is appended, and asks nobody while all keep up.
func (m *Membership) PaceProducers(e *epoch.Epoch) {
	ctx := e.Context()
	if m.pacer.enter(e.Term) {
		m.Plane.SetPace(0)
	}
	for {
		quiet := len(m.pacer.chases) == 0
		if quiet && !m.Plane.AwaitWrite(ctx) {
			return
		}
		now := time.Now()
		sightings := m.pacer.lookout.Look(m.Plane)
		reports, err := m.askIfAnyIsBehind(e, sightings)
		if err != nil || e.Ended() {
			return
		}
		m.followChases(now, sightings, reports)
		m.setPace(now, m.canLose(e, reports))
		if !wait.Sleep(ctx, lookEvery) {
			return
		}
	}
}

// askIfAnyIsBehind leaves out the members that are known to be away, which would only hold up the answers.
func (m *Membership) askIfAnyIsBehind(
	e *epoch.Epoch, sightings map[catalog.MemberID]plane.Sighting,
) (rules.Reports, error) {
	anyBehind := len(m.pacer.chases) > 0
	var present raftstate.Servers
	for _, seat := range m.Raft.Servers() {
		sighting, linked := sightings[seat.ID]
		_, chasing := m.pacer.chases[seat.ID]
		if linked || chasing || seat.ID == m.Self.ID() {
			present = append(present, seat)
		}
		anyBehind = anyBehind || sighting.Trailing
	}
	if !anyBehind {
		return nil, nil
	}
	found, err := m.Calls.GatherReports(e.Context(), present, 0)
	return found.Reports, err
}

// followChases measures each member that is behind, from when it is first seen to trail until it is a
// dependable voter that keeps up. It forgets one that has gone silent, and all once nothing is appended.
func (m *Membership) followChases(now time.Time, sightings map[catalog.MemberID]plane.Sighting, reports rules.Reports) {
	c := m.Plane.Reconciled()
	own, ownCame := reports[m.Self.ID()]
	chases := map[catalog.MemberID]rules.Chase{}
	for _, seat := range m.Raft.Servers() {
		sighting, linked := sightings[seat.ID]
		chase, chasing := m.pacer.chases[seat.ID]
		report, answered := reports[seat.ID]
		newcomer := c.Change != nil && c.Change.Add == seat.ID
		arriving := m.pacer.noteArrival(seat.ID, newcomer || sighting.Arriving && sighting.Trailing, now)
		if !chasing && !sighting.Trailing {
			continue
		}
		if answered && ownCame {
			chase.Member = seat.ID
			chase.Arriving = chase.Arriving || sighting.Arriving || arriving
			chase = chase.Observe(now, report.PlaneReport, own.PlaneReport)
		}
		keepsUp := linked && !sighting.Trailing && answered && rules.Dependable(c, report.PlaneReport)
		done := keepsUp && !newcomer
		nothingGrows := chase.Span >= rules.ChaseWindow && chase.Growth == 0
		if !done && !nothingGrows && !chase.Stale(now) {
			chases[seat.ID] = chase
		}
	}
	m.pacer.chases = chases
}

// canLose does not count a voter that is still being chased. It may be only just live, and would fall
// behind again if the producers were let go.
func (m *Membership) canLose(e *epoch.Epoch, reports rules.Reports) int {
	able := 0
	for _, voter := range e.Quorum.Voters {
		report, answered := reports[voter]
		_, chasing := m.pacer.chases[voter]
		if answered && !chasing && rules.Dependable(m.Plane.Reconciled(), report.PlaneReport) {
			able++
		}
	}
	return max(able-rules.Majority(len(e.Quorum.Voters)), 0)
}

// setPace decides, tells the plane, and publishes the outcome.
func (m *Membership) setPace(now time.Time, canLose int) {
	p := &m.pacer
	var report api.PaceReport
	var menders []rules.Chase
	for _, id := range slices.Sorted(maps.Keys(p.chases)) {
		chase := p.chases[id]
		if chase.Span > 0 {
			report.Chases = append(report.Chases, api.Chase{Member: id, Intake: chase.Intake, Growth: chase.Growth})
		}
		if rules.Mends(chase, m.Raft.Servers(), m.Plane.Reconciled().Change) {
			menders = append(menders, chase)
		}
	}

	use := m.Plane.PaceUse()
	before := p.pace
	p.pace = rules.NextPace(before, rules.PaceInput{Now: now, CanLose: canLose, Menders: menders, Held: use.Held})
	switch {
	case before.For == "" && p.pace.For != "":
		m.Log.Info().Str("for", p.pace.For.Name()).Int64("bytes_per_s", int64(p.pace.Rate)).
			Msg("slowing producers, so that a member can catch up")
	case before.For != "" && p.pace.For == "":
		m.Log.Info().Str("for", before.For.Name()).Msg("no longer slowing producers")
	}

	written, writtenAt := m.Plane.Written(), time.Now()
	seconds := writtenAt.Sub(p.lookedAt).Seconds()
	p.share = rules.NextShare(p.pace.Rate, p.share, rules.Traffic{
		Growth:    float64(written-p.written) / seconds,
		Busiest:   float64(use.Busiest) / seconds,
		Producers: use.Producers,
	})
	p.written, p.lookedAt = written, writtenAt
	m.Plane.SetPace(p.share)

	report.PacedFor, report.Pace = p.pace.For, p.pace.Rate
	p.shown.Store(&report)
}
