package epoch

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

const (
	// CopyTurn is how long a member copies or syncs before it says how far it has got.
	CopyTurn = 2 * time.Second
	// syncPatience is how long members that are busy may go without finishing a segment.
	syncPatience = time.Minute
)

// wantedCopy is a position up to which the leader and a majority are to hold a recording.
type wantedCopy struct {
	want    api.Want
	reached rules.Reached
}

func (e *Epoch) isDone(c wantedCopy) bool { return e.Quorum.HoldsUpTo(c.reached, c.want.End) }

// copyForOneTurn has the members work at the copies that are not done, and notes how far they get. It
// returns as soon as all are done, and reports whether any member has gained anything.
func (e *Epoch) copyForOneTurn(ctx context.Context, members raftstate.Servers, copies []wantedCopy) (progressed bool) {
	open := slices.DeleteFunc(slices.Clone(copies), e.isDone)
	if len(open) == 0 {
		return false
	}
	request := api.CopyUpTo{AsOf: api.AsOf{Index: e.store.Applied().Index}}
	for _, c := range open {
		request.Wants = append(request.Wants, c.want)
	}
	for reply := range e.calls.CopyUpTo.Poll(ctx, members, 3*CopyTurn, request) {
		if reply.Err != nil || len(reply.Out) != len(open) {
			continue
		}
		allDone := true
		for i, c := range open {
			if reply.Out[i] > c.reached[reply.From.ID] {
				progressed = true
			}
			c.reached[reply.From.ID] = reply.Out[i]
			if !e.isDone(c) {
				allDone = false
			}
		}
		if allDone {
			break
		}
	}
	return progressed
}

// AnswerCopyUpTo copies what a leader wants for one turn, and returns how far it has got with each want.
func (l *Leadership) AnswerCopyUpTo(ctx context.Context, request api.CopyUpTo) ([]batch.Position, error) {
	waiting, cancel := context.WithTimeout(ctx, CopyTurn)
	defer cancel()
	if _, err := l.Plane.Await(waiting, request.Index); err != nil {
		return nil, err
	}
	return l.Plane.CopyUpTo(ctx, request.Wants, CopyTurn), nil
}

// SyncOnMajority returns once this member and a majority have synced a recording up to end. It heeds InTurns.
func (e *Epoch) SyncOnMajority(ctx context.Context, id catalog.RecordingID, end batch.Position) error {
	return e.syncOnMajority(ctx, []catalog.End{{Recording: id, At: end}}, func(synced batch.Position) error {
		if !IsInTurns(ctx) {
			return nil
		}
		return fault.New(fault.Unavailable, "a majority has synced recording %d only up to position %d of %d so far; "+
			"try again", id, synced, end).At(synced)
	})
}

// SyncAllOnMajority is SyncOnMajority for many recordings at once, and without turns.
func (e *Epoch) SyncAllOnMajority(ctx context.Context, ends []catalog.End) error {
	return e.syncOnMajority(ctx, ends, func(batch.Position) error { return nil })
}

// syncOnMajority calls afterTurn, whose error ends it, whenever the members have used a whole turn. That is told how
// far the first unfinished recording has got.
func (e *Epoch) syncOnMajority(
	ctx context.Context, ends []catalog.End, afterTurn func(synced batch.Position) error,
) error {
	open := make([]wantedCopy, len(ends))
	for i, end := range ends {
		open[i] = wantedCopy{want: api.Want{Recording: end.Recording, End: end.At, Synced: true}, reached: rules.Reached{}}
	}
	lastProgress := time.Now()
	for {
		began := time.Now()
		progressed := e.copyForOneTurn(ctx, e.Voters, open)
		open = slices.DeleteFunc(open, e.isDone)
		if len(open) == 0 {
			return nil
		}
		synced := open[0]
		if progressed {
			lastProgress = time.Now()
		}
		// Members that cannot go on say so at once. One that takes its whole turn may be at a large segment.
		busy := time.Since(began) >= CopyTurn && ctx.Err() == nil
		worthWaiting := progressed || busy && time.Since(lastProgress) < syncPatience
		if !worthWaiting {
			return fault.New(fault.Unavailable, "a majority has not synced recording %d up to position %d",
				synced.want.Recording, synced.want.End)
		}
		if busy {
			if err := afterTurn(e.Quorum.HeldUpTo(synced.reached)); err != nil {
				return err
			}
		}
	}
}
