package plane

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/internal/wire"
)

// unacked is a producer's messages that wait for the commit position.
type unacked struct {
	session *session
	ack     wire.Ack
	fresh   arrival
}

// AwaitCommit returns once this member, as leader, has committed up to end.
func (r *Replica) AwaitCommit(ctx context.Context, end batch.Position) error {
	span := r.View().Recording.LastSpan().ID
	v, err := r.Await(ctx, func(v *View) bool { return !v.Leading || v.Commit >= end })
	if err != nil {
		return err
	}
	if !v.Leading || v.Recording.LastSpan().ID != span {
		return errNotLeading
	}
	return nil
}

// advanceCommit raises the commit position as far as rules.Commit allows, and tells readers, producers
// and followers. It needs r.mu, and a lead.
func (r *Replica) advanceCommit() {
	l := r.lead
	if l.self != notAVoter {
		l.matched[l.self] = r.held
	}
	l.scratch = append(l.scratch[:0], l.matched...)
	commit := rules.Commit(r.commit, r.held, l.scratch)
	if commit > r.commit && commit > r.held {
		panic(fmt.Sprintf("plane: the leader of recording %d holds up to %d, and would commit from %d up to %d",
			r.id, r.held, r.commit, commit))
	}
	// What earlier leaders committed is not this one's traffic.
	if counted := max(r.commit, l.span.First); commit > counted {
		r.rate.add(uint64(commit-counted), time.Now())
	}
	r.commit = commit
	r.mark.SetCommitted(r.held, r.commit)

	// Readers come before producers. A producer may begin a replay as soon as it has its acknowledgement,
	// and that replay must reach the acknowledged messages.
	r.show()
	r.acknowledgeCommitted()
	for _, f := range l.followers {
		if f.watched {
			f.tellCommit()
		}
	}
}

// acknowledgeCommitted answers the producers whose messages are committed. It needs r.mu, and a lead.
func (r *Replica) acknowledgeCommitted() {
	l := r.lead
	count := 0
	for count < len(l.unacked) && l.unacked[count].ack.End() <= r.commit {
		count++
	}
	if count == 0 {
		return
	}
	due := l.unacked[:count]
	for rest := due; len(rest) > 0; {
		ack, entries := joinAcks(rest)
		rest[0].session.acknowledge(ack, entries)
		rest = rest[entries:]
	}
	now := time.Now()
	for _, u := range due {
		r.plane.Meters.committed(u.fresh, u.ack.Count, now)
		r.plane.copyJudge.noteCommit(u.fresh, now)
	}
	l.unacked = slices.Delete(l.unacked, 0, count)
}

// joinAcks makes one acknowledgement of the first entries, as far as they are one session's and leave no
// gap. It returns how many entries that covers.
func joinAcks(due []unacked) (joined wire.Ack, entries int) {
	joined = due[0].ack
	for entries = 1; entries < len(due); entries++ {
		next := &due[entries]
		if next.session != due[0].session || next.ack.Position != joined.End() {
			break
		}
		joined.Count += next.ack.Count
		joined.Span = next.ack.Span
	}
	return joined, entries
}
