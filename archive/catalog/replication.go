package catalog

import (
	"cmp"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// ReplicationState says whether a copy goes on, or how it ended.
type ReplicationState string

// The states of a replication.
const (
	ReplicationRunning ReplicationState = "running"
	ReplicationSynced  ReplicationState = "synced"  // all that was asked for is copied
	ReplicationStopped ReplicationState = "stopped" // by a user
	ReplicationFailed  ReplicationState = "failed"
	ReplicationRolled  ReplicationState = "rolled" // it has moved to the next day
)

// Source is what a recording is copied from, and how far.
type Source struct {
	Addresses []string    `json:"addresses"`
	Cluster   ClusterID   `json:"cluster"`
	Recording RecordingID `json:"recording"`
	// Until may be Unbounded if Follow is set.
	Until        batch.Position `json:"until"`
	Follow       bool           `json:"follow,omitempty"`
	ThroughStops bool           `json:"through_stops,omitempty"`
	// Aeron is set if Aeron clients can see the source. Format 2 adds it.
	Aeron bool `json:"aeron,omitempty"`
	// Chain is the source's, unless one day alone was asked for. LastDay is the last to copy, or 0 for however
	// many there are or will be. Format 2 adds both.
	Chain   RecordingID `json:"chain,omitempty"`
	LastDay RecordingID `json:"last_day,omitempty"`
}

// Replication is the newest copy into a recording.
type Replication struct {
	ID Index `json:"id"` // the entry that began it
	Source
	State   ReplicationState `json:"state"`
	Problem string           `json:"problem,omitempty"`
	WasLive bool             `json:"was_live,omitempty"`
	// Spans are the source's spans that the messages came from, in order. Each is noted before its
	// first message is stored.
	Spans []SourceSpan `json:"spans,omitempty"`
}

// SourceSpan is a span of the source, from the first position that was read of it.
type SourceSpan struct {
	ID    batch.SpanID   `json:"id"`
	First batch.Position `json:"first"`
}

// ReplicationNote is news from the leader that runs a replication. One of the fields after ID is set.
type ReplicationNote struct {
	ID   Index       `json:"id"`
	Span *SourceSpan `json:"span,omitempty"`
	// LiveAt is where the copy first merged into the source's live stream.
	LiveAt *batch.Position `json:"live_at,omitempty"`
	// Released has the fingerprints of producer names that the source has released. Format 2 adds it.
	Released []byte `json:"released,omitempty"`
	// Aeron has the source's descriptor and tail. Format 2 adds it.
	Aeron *Aeron `json:"aeron,omitempty"`
	// End needs a stopped recording, or a Stop in the same mutation.
	End     ReplicationState `json:"end,omitempty"`
	Problem string           `json:"problem,omitempty"`
}

// SourceCursor returns the cursor in the source for a position of the copy. Its span is zero if
// nothing shows where the message before it came from.
func (p *Replication) SourceCursor(position batch.Position) Cursor {
	for _, span := range slices.Backward(p.Spans) {
		if span.First < position {
			return Cursor{position, span.ID}
		}
	}
	return Cursor{Position: position}
}

// Replicating reports whether the recording is being copied into.
func (r *Recording) Replicating() bool {
	return r.Replication != nil && r.Replication.State == ReplicationRunning
}

// IsCopyOf reports whether the newest replication into the recording was from that one.
func (r *Recording) IsCopyOf(cluster ClusterID, id RecordingID) bool {
	return r.Replication != nil && r.Replication.Cluster == cluster && r.Replication.Recording == id
}

// CheckNotReplicating refuses what would make a running copy differ from its source.
func (r *Recording) CheckNotReplicating() error {
	if r.Replicating() {
		return fault.New(fault.Conflict,
			"recording %d is being replicated into from cluster %s; stop the replication first",
			r.ID, r.Replication.Cluster)
	}
	return nil
}

// forgetSourceSpans is for a copy that is about to get messages from elsewhere.
func (r *Recording) forgetSourceSpans() {
	if r.Replication != nil {
		own := *r.Replication
		own.Spans = nil
		r.Replication = &own
	}
}

// replicate begins a copy into a stopped recording, or gives a running one new terms.
func (c *Catalog) replicate(r *Recording, source Source) error {
	if source.Chain != 0 && r.IsCopyOfChain(source.Cluster, source.Chain) {
		source.Recording = r.Replication.Recording // it may have rolled since the request was looked at
	}
	next := &Replication{ID: c.Index, Source: source, State: ReplicationRunning}
	if was := r.Replication; r.IsCopyOf(source.Cluster, source.Recording) {
		next.Spans = was.Spans
		next.Chain = cmp.Or(next.Chain, was.Chain)
		if r.Replicating() {
			// Whoever waits for the earlier terms must still get what they asked for.
			next.Until = max(next.Until, was.Until)
			next.LastDay = laterDay(next.LastDay, was.LastDay)
			next.Follow = next.Follow || was.Follow
			next.ThroughStops = next.ThroughStops || was.ThroughStops
			next.WasLive = was.WasLive
			r.Replication = next
			return nil
		}
	}
	if err := r.CheckNotReplicating(); err != nil {
		return err
	}
	if !r.Stopped && r.LastSpan().ID != c.NewestSpan() {
		return fault.New(fault.Conflict, "recording %d is active; stop it before replicating into it", r.ID)
	}
	r.Replication = next
	c.announce(EventReplicating, r, r.Settled(), "")
	return nil
}

func (c *Catalog) noteReplication(r *Recording, note ReplicationNote) error {
	if r.Replication == nil || r.Replication.ID != note.ID {
		return changedMeanwhile(r)
	}
	stillCopying := r.Replicating() && !r.Stopped
	if note.End != "" && stillCopying {
		return changedMeanwhile(r)
	}
	own := *r.Replication
	switch {
	case own.State == ReplicationFailed && note.End == ReplicationStopped:
		own.State = note.End // a user has seen the failure
	case !r.Replicating():
		return changedMeanwhile(r)
	case note.Span != nil:
		replaced := func(s SourceSpan) bool { return s.First >= note.Span.First }
		own.Spans = append(slices.DeleteFunc(slices.Clone(own.Spans), replaced), *note.Span)
	case note.Released != nil:
		return c.releaseAsSourceDid(r, note.Released)
	case note.Aeron != nil:
		return c.followSource(r, *note.Aeron)
	case note.LiveAt != nil && !own.WasLive:
		own.WasLive = true
		c.announce(EventReplicationLive, r, *note.LiveAt, "")
	case note.End != "":
		own.State, own.Problem = note.End, note.Problem
		if note.End == ReplicationSynced {
			c.announce(EventReplicationSynced, r, r.Stop, "")
		}
		detail := string(note.End)
		if note.Problem != "" {
			detail += ": " + note.Problem
		}
		c.announce(EventReplicationEnded, r, r.Stop, detail)
	}
	r.Replication = &own
	return nil
}
