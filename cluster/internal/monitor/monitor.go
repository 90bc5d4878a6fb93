// Package monitor says how this member and its cluster are: in reports to other members, in a status,
// in probes and in metrics. It changes nothing.
package monitor

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/admission"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/backup"
	"github.com/tapedeck/tapedeck/cluster/internal/bootstrap"
	"github.com/tapedeck/tapedeck/cluster/internal/clock"
	"github.com/tapedeck/tapedeck/cluster/internal/cursors"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/membership"
	"github.com/tapedeck/tapedeck/cluster/internal/mirror"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/plane"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus"
)

// Monitor watches a member that has started. Its exported fields are set before any method is called,
// and not changed afterwards.
type Monitor struct {
	Self        *peer.Self
	Calls       *peer.Calls
	Seat        *bootstrap.Seat
	Credentials *access.Credentials
	Raft        *consensus.Node
	Store       *store.Store
	// Applied is notified whenever Store has a newer catalog.
	Applied    *wait.Broadcast
	Plane      *plane.Plane
	Clock      *clock.Clock
	Leadership *epoch.Leadership
	Membership *membership.Membership
	Mirror     *mirror.Mirror
	Cursors    *cursors.Keeper
	Backup     *backup.Keeper
	// Replays are the slots of the readers that this member serves.
	Replays     *admission.Slots
	Descriptors *admission.Descriptors
	// Aeron is nil unless the member serves Aeron clients.
	Aeron AeronDoor

	// DiskTimeout and DiskReserve are the settings of those names.
	DiskTimeout time.Duration
	DiskReserve int64

	examiner     examiner
	aeronTrouble atomic.Pointer[string]
}

// AnswerReport says how this member is.
func (m *Monitor) AnswerReport(ctx context.Context, request api.AskReport) (api.Report, error) {
	var out api.Report
	var err error
	out.PlaneReport, out.Waited, err = m.settledReport(ctx, request.Settle)
	if err != nil {
		return api.Report{}, err
	}
	out.Troubles = slices.Concat(out.Troubles, m.troubles())
	out.SlowDisk = m.Leadership.SlowDisk()
	out.OneWay = m.Leadership.OneWay()
	out.Unreached = m.Leadership.Unreached()

	state := m.Raft.State()
	out.Term = state.Term
	out.Stopping = m.Self.Stopping()
	out.Version = m.Self.Version
	out.MaxFormat = m.Self.MaxFormat
	if m.Aeron != nil {
		out.Aeron = m.Aeron.Address().String()
	}
	out.Skew = m.Clock.Skew()
	out.Cold = m.Backup.Report()
	if e := m.Leadership.Current(); e != nil && state.Leading {
		out.Epoch = e.Number
		out.Blocked = e.Blocked()
		out.ChangeWaiting = m.Membership.WaitingFor()
		out.PaceReport = m.Membership.PaceReport()
		out.Site = m.site(m.Store.Applied())
	}
	return out, nil
}

// settledReport gives the plane a moment to reach a catalog entry and get past a passing state, unless
// the entry is 0. It also returns how long that took.
func (m *Monitor) settledReport(
	ctx context.Context, entry catalog.Index,
) (report api.PlaneReport, waited time.Duration, err error) {
	began := time.Now()
	pause := time.Millisecond
	for {
		v, fresh := m.examine()
		if !fresh {
			// An old report is worse than none, since it could vouch for what the member no longer holds.
			return report, 0, fault.New(fault.Unavailable, "its disk has held it up for %v",
				max(m.Leadership.Stalled(), examineLimit).Round(100*time.Millisecond))
		}
		report = v.report
		settled := report.Index >= entry && !report.Settling()
		if entry == 0 || settled || time.Since(began) >= api.SettleLimit || !wait.Sleep(ctx, pause) {
			return report, waited, nil
		}
		waited = time.Since(began)
		pause = min(2*pause, 50*time.Millisecond)
	}
}

// troubles lists what is wrong outside the data plane. Each goes after the member's name in a sentence.
func (m *Monitor) troubles() []string {
	troubles := slices.Concat(m.Credentials.Troubles(), m.Seat.Troubles(), m.Descriptors.Troubles())
	paths := m.Self.Paths(m.Raft.Servers(), m.Raft.Resends())
	troubles = append(troubles, peer.PathTroubles(paths, time.Now())...)
	if m.Raft.State().Leading && !m.Clock.Known() {
		troubles = append(troubles, epoch.NoAgreedTime)
	}
	if trouble := m.aeronTrouble.Load(); trouble != nil && *trouble != "" {
		troubles = append(troubles, *trouble)
	}
	return troubles
}

// Describe adds what this member sees of a recording to what the catalog says. blocked is the leader's
// reason, if it has blocked the recording.
func (m *Monitor) Describe(r *catalog.Recording, blocked string) model.Recording {
	out := rules.Describe(r)
	out.Bytes = m.Plane.Bytes(r.ID)
	if replica := m.Plane.Opened(r.ID); replica != nil && !r.Stopped {
		out.End = max(out.End, replica.View().Commit)
		// An exposed recording's end may take a scan, which a status must not wait for.
		if r.HasFrames() {
			AddAeronEnd(&out, replica)
		}
	}
	if r.Replicating() {
		rules.AddSourceView(&out, r.Replication, m.Mirror.View(r.Replication.ID))
	}
	if blocked != "" {
		out.State = model.RecordingBlocked
		out.Blocked = blocked
	}
	return out
}

// AddAeronEnd completes a description with the end that Aeron clients see, if this member can read that.
func AddAeronEnd(out *model.Recording, replica *plane.Replica) {
	if end, err := replica.ByteEnd(); err == nil && end.Position >= out.End {
		out.End, out.Aeron.End = end.Position, end.Byte // so that both are of one moment
	}
}
