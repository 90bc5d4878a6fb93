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

// CopyTurn is how long a member copies before it says how far it has got.
const CopyTurn = 2 * time.Second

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

// SyncOnMajority returns once this member and a majority have synced a recording up to end.
func (e *Epoch) SyncOnMajority(ctx context.Context, id catalog.RecordingID, end batch.Position) error {
	synced := wantedCopy{want: api.Want{Recording: id, End: end, Synced: true}, reached: rules.Reached{}}
	for {
		progressed := e.copyForOneTurn(ctx, e.Voters, []wantedCopy{synced})
		if e.isDone(synced) {
			return nil
		}
		if !progressed {
			return fault.New(fault.Unavailable, "a majority has not synced recording %d up to position %d", id, end)
		}
	}
}
