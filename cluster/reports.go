package cluster

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// settleLimit is how long a member may put off its report to get past a passing state.
const settleLimit = 300 * time.Millisecond

type reportRequest struct {
	// Settle asks the member to give itself a moment to reach this catalog entry and attach.
	Settle catalog.Index `json:"settle,omitempty"`
}

// report is what a member says of itself.
type report struct {
	api.PlaneReport
	Term      raftstate.Term `json:"term"`
	Stopping  bool           `json:"stopping,omitempty"`
	Version   string         `json:"version"`
	Waited    time.Duration  `json:"waited"`
	MaxFormat catalog.Format `json:"max_format,omitempty"`
	Skew      time.Duration  `json:"skew,omitempty"`

	// Only a leader has these.
	Epoch         catalog.Index                  `json:"epoch,omitempty"`
	Blocked       map[catalog.RecordingID]string `json:"blocked,omitempty"`
	ChangeWaiting string                         `json:"change_waiting,omitempty"`
}

func (m *member) report(ctx context.Context, request reportRequest) (report, error) {
	began := time.Now()
	out := report{PlaneReport: m.plane.Report(), Version: Version}
	for pause := time.Millisecond; request.Settle != 0 && time.Since(began) < settleLimit && (out.Index < request.Settle || out.Settling()) && wait.Sleep(ctx, pause); {
		out.PlaneReport, out.Waited, pause = m.plane.Report(), time.Since(began), min(2*pause, 50*time.Millisecond)
	}
	state := m.raft.State()
	out.Term, out.Stopping = state.Term, m.stopping.Load()
	out.MaxFormat, out.Skew = m.config.MaxFormat, m.clock.Skew()
	out.Troubles = append(out.Troubles, m.troubles()...)
	if e := m.epoch.Load(); e != nil && state.Leading {
		e.mu.Lock()
		defer e.mu.Unlock()
		out.Epoch, out.Blocked, out.ChangeWaiting = e.number, maps.Clone(e.blocked), e.waiting
	}
	return out, nil
}

// troubles lists what is wrong outside the data plane. Each goes after the member's name in a sentence.
func (m *member) troubles() []string {
	troubles := m.credentials.troubles()
	if former := m.formerTrouble(); former != "" {
		troubles = append(troubles, former)
	}
	if m.raft.State().Leading && !m.clock.Known() {
		troubles = append(troubles, "cannot lead until a majority agrees on the time; set the clocks, or start the other members")
	}
	return troubles
}

// reports holds the answer of every member that is up.
type reports map[catalog.MemberID]answer[report]

func (m *member) gatherReports(ctx context.Context, settle catalog.Index) (reports, error) {
	found, _, err := m.gatherReportsAndRefusals(ctx, settle)
	return found, err
}

// gatherReportsAndRefusals also returns what the members say that run but cannot report yet.
func (m *member) gatherReportsAndRefusals(ctx context.Context, settle catalog.Index) (reports, map[catalog.MemberID]error, error) {
	found, refusals := reports{}, map[catalog.MemberID]error{}
	for a := range poll(ctx, m, m.raft.Servers(), peerTimeout, api.ReportPath, m.report, reportRequest{Settle: settle}) {
		if a.err == nil {
			found[a.from.ID] = a
		} else if errors.Is(a.err, fault.Unavailable) {
			refusals[a.from.ID] = a.err
		}
	}
	return found, refusals, m.pollCutShort(ctx)
}

func (found reports) up(id catalog.MemberID) bool {
	_, answered := found[id]
	return answered
}

func (found reports) whichAreUp(ids []catalog.MemberID) []catalog.MemberID {
	return slices.DeleteFunc(slices.Clone(ids), func(id catalog.MemberID) bool { return !found.up(id) })
}

// current reports whether a member knows of and holds every recording as of a catalog entry.
func (found reports) current(id catalog.MemberID, index catalog.Index) bool {
	a, answered := found[id]
	return answered && a.out.Index >= index && a.out.Current()
}

func (found reports) holdsWhole(id catalog.MemberID, r *catalog.Recording) bool {
	h, listed := find(found[id].out.Holdings, func(h api.Holding) bool { return h.Recording == r.ID })
	return found.up(id) && (!listed || h.Held >= r.Stop && len(h.Damage) == 0)
}
