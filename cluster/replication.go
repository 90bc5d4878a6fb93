package cluster

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// replicate checks a request against the source and notes it in the catalog. A copier does the rest.
func (e *epoch) replicate(r *http.Request, request api.Replicate) (out api.Replicating, err error) {
	ctx := r.Context()
	switch {
	case (request.Recording == 0) == (request.Channel == ""):
		return out, fault.New(fault.Invalid, "name the source's recording by either its id or its channel")
	case request.New && request.Into != 0:
		return out, fault.New(fault.Invalid, "a copy goes either into a recording or into a new one; ask for one of the two")
	case request.ThroughStops && !request.Follow:
		return out, fault.New(fault.Invalid, "only a replication that follows can go through stops")
	}
	c, err := e.confirm(ctx)
	if err != nil {
		return out, err
	}
	mutation := mutationFor(ctx, request.Once)
	outcome, done, err := c.Repeated(mutation)
	if err != nil {
		return out, err
	}
	if !done {
		if mutation, out.Until, err = e.planReplication(ctx, request); err == nil {
			outcome, err = e.propose(ctx, mutation)
		}
		if err != nil {
			return out, err
		}
	}
	out.Recording, err = e.presentAfterChange(ctx, outcome.Recording)
	if p := out.Recording.Replication; done && p != nil && p.Until != nil {
		out.Until = *p.Until
	} else if done && p != nil { // it has merged with one that follows
		if out.Until = out.Recording.End; p.Lag == nil && p.State == catalog.ReplicationRunning && !request.Follow {
			return out, fault.New(fault.OutcomeUnknown, "the source has not answered yet")
		} else if p.Lag != nil {
			out.Until += batch.Position(*p.Lag)
		}
	}
	return out, err
}

func (e *epoch) planReplication(ctx context.Context, request api.Replicate) (mutation catalog.Mutation, until batch.Position, err error) {
	s, err := e.dialSource(ctx, request.Source)
	if err != nil {
		return mutation, 0, err
	}
	defer s.Close()
	if s.cluster == e.self().Cluster {
		return mutation, 0, fault.New(fault.Invalid, "the source is this same cluster; send the request to the cluster that is to get the copy")
	}
	name := client.Name{Text: request.Channel, Stream: request.Stream, ByName: true}
	if request.Recording != 0 {
		name = client.Name{Text: fmt.Sprint(request.Recording), Stream: request.Stream, ByID: !request.Unambiguous}
	}
	theirs, err := s.Find(ctx, name)
	if err != nil {
		return mutation, 0, fromSource(err)
	}
	if until = theirs.End; request.Follow {
		until = catalog.Unbounded
	}
	if at := request.Until; at != nil && (*at < theirs.Start || *at > until) {
		return mutation, 0, fault.New(fault.OutOfRange, "position %d is out of range for the source's recording %d; use one from %d to %d",
			*at, theirs.ID, theirs.Start, theirs.End).At(min(max(*at, theirs.Start), theirs.End))
	} else if at != nil {
		until = *at
	}
	terms := &catalog.Source{Addresses: s.addresses, Cluster: s.cluster, Recording: theirs.ID, Until: until, Follow: request.Follow, ThroughStops: request.ThroughStops}
	mutation = mutationFor(ctx, request.Once)
	mutation.Recording = request.Into
	if request.Into == 0 && !request.New {
		mutation.Recording = counterpart(e.plane.Reconciled(), e.self().Cluster, s.cluster, theirs)
	}
	if mutation.Recording != 0 {
		mutation.Replicate = terms
		return mutation, until, e.checkDestination(ctx, s, theirs, mutation.Recording)
	}
	if err := e.checkChannel(theirs.Channel); err != nil {
		return mutation, 0, err
	}
	if theirs.Retention != (model.Retention{}) && e.plane.Reconciled().Active(theirs.Channel, theirs.Stream) == nil {
		if theirs.Start, err = e.leaseForNewCopy(ctx, s, theirs); err != nil {
			return mutation, 0, err
		}
	}
	mutation.Create = &catalog.Create{
		Channel: theirs.Channel, Stream: theirs.Stream, SyncLevel: theirs.SyncLevel, SegmentSize: theirs.SegmentSize, Tag: e.config.Env.ids().Tag(),
		Start: theirs.Start, MaxActive: e.config.MaxRecordings, Source: terms, Unique: !request.New,
	}
	return mutation, until, nil
}

// counterpart returns the newest copy of another cluster's recording, or else its original, or 0.
func counterpart(c *catalog.Catalog, here, there catalog.ClusterID, theirs model.Recording) catalog.RecordingID {
	for _, r := range slices.Backward(c.Recordings) {
		if r.IsCopyOf(there, theirs.ID) {
			return r.ID
		}
	}
	if p := theirs.Replication; p != nil && p.SourceCluster == here {
		if original, err := c.Recording(p.SourceRecording); err == nil {
			return original.ID
		}
	}
	return 0
}

// checkDestination refuses now what the copier would fail on. It checks again before it copies.
func (e *epoch) checkDestination(ctx context.Context, s *source, theirs model.Recording, id catalog.RecordingID) error {
	ours, v, err := e.whole(ctx, id)
	if err != nil || !v.Recording.Stopped || v.Recording.Replicating() {
		return err // the catalog judges those
	}
	r := v.Recording
	if active := e.plane.Reconciled().Active(r.Channel, r.Stream); active != nil && theirs.End > r.Stop {
		return fault.New(fault.Conflict, "recording %d is active on %q, stream %d, which recording %d needs to be copied into; stop it first", active.ID, r.Channel, r.Stream, id)
	}
	_, err = s.cursorAfter(ctx, theirs, ours, r.Stop)
	return err
}

func (e *epoch) replications(r *http.Request, _ api.None) ([]model.Recording, error) {
	return e.listed(r.Context(), listing{copiesOnly: true})
}

func (e *epoch) stopReplication(r *http.Request, once api.Once) (model.Recording, error) {
	return e.operate(r, once, func(recording *catalog.Recording, mutation catalog.Mutation) error {
		switch p := recording.Replication; {
		case p == nil:
			return fault.New(fault.NotFound, "recording %d is no copy; list the replications to see which are", recording.ID)
		case recording.Replicating() && !recording.Stopped:
			return e.stopRecording(mutation)
		case recording.Replicating() || p.State == catalog.ReplicationFailed:
			mutation.Note = &catalog.ReplicationNote{ID: p.ID, End: catalog.ReplicationStopped}
			return e.commit(r.Context(), mutation)
		}
		return nil
	})
}

// sourceView is what a leader last heard from the source of a replication.
type sourceView struct {
	End     batch.Position `json:"end"`
	Heard   bool           `json:"heard"`
	Live    bool           `json:"live"`
	Problem string         `json:"problem,omitempty"`
	// Newer is a later recording of the source's channel, of which there is no copy here.
	Newer catalog.RecordingID `json:"newer,omitempty"`
}

// trouble is empty while the replication does all that its user expects.
func (v sourceView) trouble() string {
	if v.Problem == "" && v.Newer != 0 {
		return fmt.Sprintf("the source's channel has gone on in recording %d, which is not being copied; replicate the channel again", v.Newer)
	}
	return v.Problem
}

type sourceViews = map[catalog.Index]sourceView

// ownSourceViews is empty unless this member leads.
func (m *member) ownSourceViews(context.Context, api.None) (sourceViews, error) {
	e := m.epoch.Load()
	if e == nil {
		return sourceViews{}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.copies), nil
}

func describeReplication(p *catalog.Replication) *model.Replication {
	if p == nil {
		return nil
	}
	return &model.Replication{
		State: p.State, Source: p.Addresses, SourceCluster: p.Cluster, SourceRecording: p.Recording,
		Follow: p.Follow, Until: unlessUnbounded(p.Until), Problem: p.Problem,
	}
}

// addTo completes the description of a recording that is being copied into.
func (v sourceView) addTo(out *model.Recording, p *catalog.Replication) {
	out.Replication.Live, out.Replication.Problem = v.Live, v.trouble()
	if v.Heard {
		out.Replication.Lag = new(uint64(max(min(v.End, p.Until), out.End) - out.End))
	}
}
