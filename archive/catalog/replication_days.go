package catalog

import (
	"cmp"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A copy of a chain is a chain. Its newest day has the replication, whose source is the day being copied. When that
// day has been copied to its roll, the copy rolls too, and the replication moves on in the same mutation.

// SourceDay is the day of the source that a copy's roll goes on to.
type SourceDay struct {
	Recording RecordingID `json:"recording"`
	Chain     RecordingID `json:"chain"`
}

// ChainID names the source's chain, or else its recording. Either reaches the source's newest day.
func (s Source) ChainID() RecordingID { return cmp.Or(s.Chain, s.Recording) }

// GoesOnAtRoll reports whether the day after the present one is to be copied too.
func (s Source) GoesOnAtRoll() bool { return s.LastDay == 0 || s.LastDay > s.Recording }

// OwesDays reports whether later days were asked for even if they have no messages.
func (s Source) OwesDays() bool { return s.LastDay > s.Recording }

// laterDay returns the LastDay that satisfies two requests.
func laterDay(a, b RecordingID) RecordingID {
	if a == 0 || b == 0 {
		return 0
	}
	return max(a, b)
}

// IsCopyOfChain reports whether the newest replication into the recording was from that chain.
func (r *Recording) IsCopyOfChain(cluster ClusterID, chain RecordingID) bool {
	return r.Replication != nil && r.Replication.Cluster == cluster && r.Replication.ChainID() == chain
}

// NewestCopyOfChain returns the last day of the newest copy of that chain, or nil.
func (s *Recordings) NewestCopyOfChain(cluster ClusterID, chain RecordingID) *Recording {
	return first(s.find(term{kind: bySourceChain, name: string(cluster), number: uint64(chain)}, newestFirst))
}

// CheckCanRollWithSource is CheckRollable for a running copy whose source has rolled.
func (r *Recording) CheckCanRollWithSource() error {
	switch {
	case !r.Replicating() || r.Stopped:
		return changedMeanwhile(r)
	case r.Aeron != nil:
		return fault.New(fault.Conflict, "the source has rolled, and recording %d cannot, since Aeron clients "+
			"know it by its id; replicate with --new", r.ID)
	}
	return nil
}

// takeReplicationFrom moves a replication to a successor. source is nil unless it is running.
func (r *Recording) takeReplicationFrom(day *Recording, source *SourceDay) {
	if day.Replication == nil {
		return
	}
	ended, moved := *day.Replication, *day.Replication
	last := day.Replication.SourceCursor(day.Stop)
	ended.State, ended.Problem, ended.Spans = ReplicationRolled, "", nil
	day.Replication = &ended

	// The span of the last message is what tells, when the copy goes on, that the source still has that message.
	moved.Spans = nil
	if last.Span != 0 {
		moved.Spans = []SourceSpan{{ID: last.Span, First: day.Stop - 1}}
	}
	if source != nil {
		moved.Recording, moved.Chain = source.Recording, source.Chain
	}
	r.Replication = &moved
}
