package plane

import (
	"context"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

// Where two voters are a majority, a batch that the leader holds is committed the moment that a follower holds it.
// A leader that vouches for a batch tells the follower so, and the follower's readers need not wait for a round trip
// to the leader. They may then be ahead of the leader's own commit position, so the leader waits for what it has
// vouched for before it says where a recording ends.

// mayVouch reports whether a reader would gain if the next batches were written before they are sent. It needs
// r.mu, and a lead.
func (r *Replica) mayVouch(now time.Time) bool {
	l := r.lead
	in := rules.Vouching{
		Voters:      len(l.span.Voters),
		LeaderVotes: l.self != notAVoter,
		SyncLevel:   r.recording.SyncLevel,
	}
	for _, f := range l.followers {
		if f.voter != notAVoter {
			in.Attached++
			in.Watched = in.Watched || f.watched
		}
	}
	if !in.Watched {
		return false
	}
	if len(l.unacked) > 0 {
		in.OldestWait = now.Sub(l.unacked[0].fresh.at)
	}
	return rules.MayVouch(in)
}

// vouchUpTo notes that the followers whose readers wait are about to be vouched to. It needs r.mu, and a lead.
func (r *Replica) vouchUpTo(end batch.Position) {
	for _, f := range r.lead.followers {
		if f.wantsVouching() {
			r.lead.vouched[f.voter] = end
		}
	}
	r.show() // before any of them can have the batches
}

// wantsVouching needs the replica's lock.
func (f *follower) wantsVouching() bool { return f.watched && f.voter != notAVoter }

// vouchedEnd is the furthest that a follower may have shown its readers on the leader's word. It needs the
// replica's lock.
func (l *lead) vouchedEnd() batch.Position {
	if l == nil || len(l.vouched) == 0 {
		return 0
	}
	return slices.Max(l.vouched)
}

// AwaitVouched returns once this leader's commit position of each recording covers all that any reader had seen at
// the call. It fails if the lead has ended before that.
func (p *Plane) AwaitVouched(ctx context.Context, ids []catalog.RecordingID) error {
	ahead := map[*Replica]batch.Position{}
	for _, id := range ids {
		if r := p.findReplica(id); r != nil {
			if v := r.View(); v.Vouched > v.Commit {
				ahead[r] = v.Vouched
			}
		}
	}
	for r, seen := range ahead {
		// A follower that refuses the batches lowers Vouched.
		v, err := r.Await(ctx, func(v *View) bool { return !v.Leading || v.Commit >= min(seen, v.Vouched) })
		if err != nil {
			return fault.New(fault.Unavailable,
				"no follower has confirmed the newest messages of recording %d; try again", r.id)
		}
		if !v.Leading && v.Commit < seen {
			return errNotLeading
		}
	}
	return nil
}
