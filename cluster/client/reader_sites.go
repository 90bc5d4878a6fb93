package client

// This file has how a reader takes its range to another site.

import (
	"context"
	"errors"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/transport"
)

// carryOver makes the rest of the range valid in a later stay. A range names the catalog entry that it was worked out
// in, which means nothing at another site. Cursors do, so the site is asked afresh about those.
func (r *Reader) carryOver(ctx context.Context, all, answered []transport.Target, to *stay) error {
	if r.bounds.Delivery != 0 || r.member != "" {
		return r.checkAtHome(to)
	}
	members, err := r.targets(ctx, all, answered)
	if err != nil {
		return err
	}
	here, err := r.probe(ctx, members, to, r.cursor)
	switch {
	case errors.Is(err, ErrNotFound) && to.duty == inCharge:
		// The range's tag lets a member say whether the recording was purged or lost.
		r.bounds.AsOf = 0
		return nil
	case errors.Is(err, ErrNotFound):
		return r.client.directory.explain(to)
	case err != nil:
		return err
	}
	// A following reader takes whatever history comes next, but none that is older than the one in which it began.
	if isOutdated := to.duty == standIn && here.Era < r.bounds.Era; isOutdated {
		return fault.New(fault.Unavailable, "%v; it has yet to follow the latest change to recording %d",
			r.client.directory.explain(to), r.bounds.Recording)
	}
	// Any other reader must get the messages that it asked for.
	if horizon := r.bounds.Horizon; !r.bounds.Follow && horizon.Position > r.cursor.Position {
		_, err := r.probe(ctx, members, to, horizon)
		if err := r.endBefore(err); err != nil {
			return err
		}
	}
	r.bounds.Recording = here.Recording
	r.bounds.AsOf = here.AsOf
	r.bounds.Era = here.Era
	return nil
}

// checkAtHome is for a reader of a named member or of a subscription, neither of which any other site has.
func (r *Reader) checkAtHome(to *stay) error {
	switch {
	case to.cluster == r.planned.cluster:
		return nil
	case to.duty == inCharge:
		return fault.New(fault.Stopped, "the replay belongs to cluster %s, and cluster %s has taken over; "+
			"ask for it again from position %d", r.planned.cluster, to.cluster, r.cursor.Position).At(r.cursor.Position)
	}
	return r.client.directory.explain(to)
}

// probe asks whether all that lies before a cursor is in a site's history.
func (r *Reader) probe(ctx context.Context, members []transport.Target, in *stay, at Cursor) (api.ReplayRange, error) {
	query := api.ReplayQuery{
		Recording: r.bounds.Recording, AllDays: !r.bounds.OneDay, From: &at, Length: new(uint64(0)), Stale: r.stale,
		Mode: api.Mode{Follow: r.bounds.Follow},
	}
	won := r.askAny(ctx, members, in, query)
	dayUnknown := errors.Is(won.err, ErrNotFound) || errors.Is(won.err, ErrLost)
	if dayUnknown && r.firstDay != query.Recording {
		// The site may never have heard of the roll, and only an earlier day can then say where the loss begins.
		query.Recording = r.firstDay
		if again := r.askAny(ctx, members, in, query); !errors.Is(again.err, ErrNotFound) {
			won = again
		}
	}
	if refusal, refused := errors.AsType[*Error](won.err); refused && isBeyondTheEnd(refusal, at) {
		return api.ReplayRange{}, fault.New(fault.Lost,
			"recording %d ends at position %d in cluster %s, which has taken over; go on from there",
			r.bounds.Recording, *refusal.Position, in.cluster).At(*refusal.Position)
	}
	if won.err != nil {
		return api.ReplayRange{}, won.err
	}
	won.answer.close()
	return won.answer.opened.Range.ReplayRange, nil
}

// isBeyondTheEnd picks the refusal that a cursor gets if it has no span by which a loss could be told.
func isBeyondTheEnd(refusal *Error, at Cursor) bool {
	return refusal.Code == fault.OutOfRange && refusal.Position != nil && *refusal.Position < at.Position
}

// endBefore takes the answer about the range's horizon. If history was cut within the range, the reader gets what is
// left before the cut, and then that error. Any other failure is returned.
func (r *Reader) endBefore(answer error) error {
	cut, refused := errors.AsType[*Error](answer)
	isCut := refused && cut.Position != nil && (cut.Code == fault.Lost || cut.Code == fault.Truncated)
	if !isCut {
		return answer
	}
	if *cut.Position < r.bounds.Until {
		r.endAt(max(*cut.Position, r.cursor.Position))
		r.cut = fault.New(cut.Code, "%s", cut.Message).At(r.bounds.Until)
	}
	return nil
}
