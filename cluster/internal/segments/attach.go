package segments

import (
	"context"
	"errors"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/archive/store"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/layout"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// stageLimit is how long one turn may take. A member finishes the segment that it has begun.
const stageLimit = 20 * time.Second

// AttachTurn does one turn of an attach, so that a client sees progress however much there is. While
// the attach is unfinished the catalog has not changed. to is the position to get down to, or nil for
// all that any member has.
func (f *Files) AttachTurn(
	ctx context.Context, e *epoch.Epoch, r *catalog.Recording, mutation catalog.Mutation, to *batch.Position,
) (unfinished bool, err error) {
	if err := r.CheckAllLocal("attach segments to"); err != nil {
		return false, err
	}
	asOf := f.asOfNow()
	seats := f.Raft.Servers()
	before := f.askToStage(ctx, seats, 2*peer.Timeout, api.Stage{AsOf: asOf, Recording: r.ID})
	goal, err := rules.PlanAttach(r, e.Quorum, before, to)
	if err != nil {
		return false, err
	}

	members := seats.Where(func(s raftstate.Server) bool { return before.Answered(s.ID) })
	request := api.Stage{AsOf: asOf, Recording: r.ID, To: &goal.To, Holder: goal.Holder, Held: goal.Held}
	after := f.askToStage(ctx, members, stageLimit, request)
	turn, refusal := rules.NextAttach(r, e.Quorum, goal.To, before, after)
	if turn.Unfinished {
		return true, nil
	}
	if refusal == nil {
		mutation.Attach, refusal = f.checkedAttach(r, turn.Start)
	}
	if refusal == nil {
		if err := syncBacklog(ctx, e, r.ID); err != nil {
			return false, err
		}
		return false, e.Commit(ctx, mutation)
	}
	// What is staged is kept only for a client that will try again.
	if !errors.Is(refusal, fault.Unavailable) {
		f.askToStage(ctx, members, 2*peer.Timeout, api.Stage{AsOf: asOf, Recording: r.ID, Discard: true})
	}
	return false, refusal
}

// checkedAttach returns the attach of the staged segments from first on, unless they must be refused.
func (f *Files) checkedAttach(r *catalog.Recording, first batch.Position) (*catalog.Attach, error) {
	attach := &catalog.Attach{To: first, Checked: r.Extent()}
	// A standby has its source's limits, and leaves it to the source to apply them.
	hasLimits := r.Has(catalog.HasRetention) && f.Store.Applied().Site.TakesWrites()
	folded := r.IsFoldedFrom(first)
	if !hasLimits && !folded && !r.HasFrames() {
		return attach, nil
	}
	replica, err := f.Plane.Replica(r.ID)
	if err != nil {
		return nil, err
	}
	defer replica.Release()
	staging, err := replica.Log().Staging()
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%v", err)
	}
	if hasLimits {
		if err := f.checkOutlastsLimits(r, replica.Log(), staging, first); err != nil {
			return nil, err
		}
	}
	if r.HasFrames() {
		attach.Byte, err = firstByte(staging, first)
		if err != nil {
			return nil, fault.New(fault.Unavailable, "%v", err)
		}
	}
	if !folded {
		return attach, nil
	}
	// The catalog needs the segments' spans to unfold its own, and can tell whether they are the ones.
	attach.Carried, err = staging.Carried(first)
	if err != nil {
		return nil, fault.New(fault.Unavailable, "%v", err)
	}
	_, err = r.Unfolded(*attach)
	return attach, err
}

// firstByte returns the byte position at which a staged segment of Aeron's frames begins.
func firstByte(staging *store.Staging, first batch.Position) (*catalog.BytePosition, error) {
	b, err := staging.FirstBatch(first)
	if err != nil {
		return nil, err
	}
	begin, _, err := layout.Bounds(b)
	return &begin, err
}

// syncBacklog comes before an active recording gets a new front. A member must sync the recording to take
// that in, and applies no other change to the catalog meanwhile, so little should be left by then.
func syncBacklog(ctx context.Context, e *epoch.Epoch, id catalog.RecordingID) error {
	replica, err := e.Replica(ctx, id)
	if err != nil {
		return err
	}
	defer replica.Release()
	view := replica.View()
	if view.Recording.Stopped || view.Recording.SyncLevel != catalog.SyncNone {
		return nil
	}
	return e.SyncOnMajority(ctx, id, view.Commit)
}

func (f *Files) askToStage(
	ctx context.Context, members raftstate.Servers, limit time.Duration, request api.Stage,
) rules.StageReports {
	found := rules.StageReports{}
	for reply := range f.Calls.Stage.Poll(ctx, members, limit, request) {
		if reply.Err == nil {
			found[reply.From.ID] = reply.Out
		}
	}
	return found
}

// checkOutlastsLimits refuses to attach the staged segments from first on if retention would delete
// them again, and with them what may be their last copy.
func (f *Files) checkOutlastsLimits(
	r *catalog.Recording, log *store.Log, staging *store.Staging, first batch.Position,
) error {
	limits := r.Retention
	bytes, oldest, err := staging.Measure(first)
	if err != nil {
		return fault.New(fault.Unavailable, "%v", err)
	}
	if rules.TooLarge(limits, bytes+log.BytesFrom(0)) || rules.TooOld(limits, oldest, f.Clock.ForAges()) {
		return fault.New(fault.Conflict, "the limits of recording %d would delete the attached segments at once; "+
			"raise or remove them with \"clusterctl retain\", or attach less with --from", r.ID)
	}
	return nil
}
