package rules

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// Describe is what the catalog alone says of a recording.
func Describe(r *catalog.Recording) model.Recording {
	out := model.Recording{
		ID:            r.ID,
		Channel:       r.Channel,
		Stream:        r.Stream,
		State:         model.RecordingActive,
		Start:         r.Start,
		End:           r.Settled(),
		SyncLevel:     r.SyncLevel,
		SegmentSize:   r.SegmentSize,
		Created:       r.Created.Std().UTC(),
		LocalFrom:     r.LocalFrom,
		ColdBytes:     r.ColdBytes,
		DetachedFrom:  r.DeletedBelow,
		Detached:      r.Detached(),
		Retention:     r.Retention,
		Holds:         r.Holds,
		Replication:   describeReplication(r.Replication),
		ProducerNames: slices.Sorted(maps.Keys(r.Claims)),
		ReleasedNames: r.Released.Len(),
		Aeron:         describeAeron(r),
		Chain:         r.Chain,
		Previous:      r.Previous,
		Next:          r.Next,
	}
	if r.Chain != 0 {
		out.Day = r.DaysBefore + 1
	}
	if r.Has(catalog.HasSchedule) {
		out.Daily = &model.Daily{At: r.Daily.At, Zone: r.Daily.Zone, Due: r.Daily.Due.Std().UTC()}
	}
	if r.Stopped {
		out.State = model.RecordingStopped
		out.Stopped = r.StoppedAt.Std().UTC()
	}
	for _, cut := range r.Cuts {
		if cut.IsLoss() {
			loss := model.PossibleLoss{Position: cut.Position, Accepted: cut.Time.Std().UTC()}
			out.PossibleLosses = append(out.PossibleLosses, loss)
		}
	}
	// A standby notes cuts in the order in which it follows them.
	slices.SortStableFunc(out.PossibleLosses, func(a, b model.PossibleLoss) int { return a.Accepted.Compare(b.Accepted) })
	for _, loss := range r.Losses {
		out.PossibleLosses = append(out.PossibleLosses, describeLoss(loss))
	}
	for _, lease := range r.Leases {
		described := model.Lease{Name: lease.Name, Position: lease.Position, Lapses: lease.Lapses.Std().UTC()}
		out.Leases = append(out.Leases, described)
	}
	return out
}

func describeLoss(loss catalog.Loss) model.PossibleLoss {
	return model.PossibleLoss{
		Position:       loss.Position,
		Accepted:       loss.Time.Std().UTC(),
		Count:          uint64(loss.End - loss.Position),
		SetAsideOn:     loss.Member.Name(),
		Cause:          loss.Cause,
		Unacknowledged: !loss.Acknowledged,
	}
}

// UnacknowledgedLosses counts a recording's losses that wait for an operator to accept them.
func UnacknowledgedLosses(r *catalog.Recording) (count int) {
	for _, loss := range r.Losses {
		if !loss.Acknowledged {
			count++
		}
	}
	return count
}

func describeReplication(p *catalog.Replication) *model.Replication {
	if p == nil {
		return nil
	}
	return &model.Replication{
		State:           p.State,
		Source:          p.Addresses,
		SourceCluster:   p.Cluster,
		SourceRecording: p.Recording,
		Follow:          p.Follow,
		Until:           UnlessUnbounded(p.Until),
		Problem:         p.Problem,
	}
}

// AddSourceView completes the description of a recording that is being copied into.
func AddSourceView(out *model.Recording, terms *catalog.Replication, view api.SourceView) {
	out.Replication.Live = view.Live
	out.Replication.Problem = SourceTrouble(view)
	if view.Heard {
		goal := max(min(view.End, terms.Until), out.End)
		out.Replication.Lag = new(uint64(goal - out.End))
	}
}

// SourceTrouble is empty while a replication does all that its user expects.
func SourceTrouble(view api.SourceView) string {
	if view.Problem == "" && view.Newer != 0 {
		return fmt.Sprintf("the source's channel has gone on in recording %d, which is not being copied; "+
			"replicate the channel again", view.Newer)
	}
	return view.Problem
}

// UnlessUnbounded gives a bound as users see it: nil if there is none.
func UnlessUnbounded(position batch.Position) *batch.Position {
	if position == catalog.Unbounded {
		return nil
	}
	return &position
}
