package mirror

import (
	"context"
	"fmt"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/epoch"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
	"github.com/tapedeck/tapedeck/cluster/model"
)

// CheckRequest refuses a request to replicate that contradicts itself.
func CheckRequest(request api.Replicate) error {
	byID, byChannel := request.Recording != 0, request.Channel != ""
	switch {
	case byID == byChannel:
		return fault.New(fault.Invalid, "name the source's recording by either its id or its channel")
	case request.New && request.Into != 0:
		return fault.New(fault.Invalid, "a copy goes either into a recording or into a new one; ask for one of the two")
	case request.ThroughStops && !request.Follow:
		return fault.New(fault.Invalid, "only a replication that follows can go through stops")
	}
	return nil
}

// Begin checks a request against its source, and notes the replication in the catalog. A copier does
// the rest. It returns the recording that is copied into, and how far the request wants it to get.
func (m *Mirror) Begin(
	ctx context.Context, e *epoch.Epoch, mutation catalog.Mutation, request api.Replicate,
) (into catalog.RecordingID, until batch.Position, err error) {
	s, err := m.dialSource(ctx, request.Source)
	if err != nil {
		return 0, 0, err
	}
	defer s.close()
	if s.cluster == m.Self.Cluster() {
		return 0, 0, fault.New(fault.Invalid,
			"the source is this same cluster; send the request to the cluster that is to get the copy")
	}
	theirs, err := s.client.Find(ctx, nameInSource(request))
	if err != nil {
		return 0, 0, fromSource(err)
	}
	until, err = goalOf(request, theirs)
	if err != nil {
		return 0, 0, err
	}
	terms := &catalog.Source{
		Addresses:    s.addresses,
		Cluster:      s.cluster,
		Recording:    theirs.ID,
		Until:        until,
		Follow:       request.Follow,
		ThroughStops: request.ThroughStops,
		// At format 1 an exposed recording is copied as a native one, and one of frames is refused below.
		Aeron: theirs.Aeron != nil && m.Store.Applied().Format() >= catalog.Format2,
	}

	mutation.Recording = request.Into
	if request.Into == 0 && !request.New {
		mutation.Recording = counterpart(m.Plane.Reconciled(), m.Self.Cluster(), s.cluster, theirs)
	}
	if mutation.Recording != 0 {
		mutation.Replicate = terms
		err = m.checkDestination(ctx, e, s, theirs, mutation.Recording)
	} else {
		mutation.Create, err = m.planNewCopy(ctx, s, theirs, terms, !request.New)
	}
	if err != nil {
		return 0, 0, err
	}
	outcome, err := e.Propose(ctx, mutation)
	return outcome.Recording, until, err
}

func nameInSource(request api.Replicate) client.Name {
	if request.Recording != 0 {
		return client.Name{Text: fmt.Sprint(request.Recording), Stream: request.Stream, ByID: !request.Unambiguous}
	}
	return client.Name{Text: request.Channel, Stream: request.Stream, ByName: true}
}

// goalOf returns the position up to which a request wants the source's recording copied.
func goalOf(request api.Replicate, theirs model.Recording) (batch.Position, error) {
	furthest := theirs.End
	if request.Follow {
		furthest = catalog.Unbounded
	}
	if request.Until == nil {
		return furthest, nil
	}
	until := *request.Until
	if until < theirs.Start || until > furthest {
		nearest := min(max(until, theirs.Start), theirs.End)
		return 0, fault.New(fault.OutOfRange,
			"position %d is out of range for the source's recording %d; use one from %d to %d",
			until, theirs.ID, theirs.Start, theirs.End).At(nearest)
	}
	return until, nil
}

// counterpart returns the newest copy of another cluster's recording, or else its original, or 0.
func counterpart(c *catalog.Catalog, here, there catalog.ClusterID, theirs model.Recording) catalog.RecordingID {
	if r := c.Recordings.NewestCopyOf(there, theirs.ID); r != nil {
		return r.ID
	}
	copiedFromHere := theirs.Replication != nil && theirs.Replication.SourceCluster == here
	if !copiedFromHere {
		return 0
	}
	original, err := c.Recording(theirs.Replication.SourceRecording)
	if err != nil {
		return 0
	}
	return original.ID
}

// checkDestination refuses now what the copier would fail on. The copier checks again before it copies.
func (m *Mirror) checkDestination(
	ctx context.Context, e *epoch.Epoch, s *source, theirs model.Recording, id catalog.RecordingID,
) error {
	ours, view, err := e.Whole(ctx, id)
	if err != nil {
		return err
	}
	defer ours.Release()
	r := view.Recording
	if !r.Stopped || r.Replicating() {
		return nil // the catalog judges those
	}
	if err := checkTakesFrames(r, s.cluster, theirs); err != nil {
		return err
	}
	active := activeInTheWay(m.Plane.Reconciled(), r.Channel, r.Stream, r.HasFrames())
	if active != nil && theirs.End > r.Stop {
		return fault.New(fault.Conflict,
			"recording %d is active on %q, stream %d, which recording %d needs to be copied into; stop it first",
			active.ID, r.Channel, r.Stream, id)
	}
	_, err = s.cursorAfter(ctx, theirs, ours, r.Stop)
	return err
}

// planNewCopy describes the recording that a first replication creates. If it is to be unique, a
// request that races with this one gets the same recording.
func (m *Mirror) planNewCopy(
	ctx context.Context, s *source, theirs model.Recording, terms *catalog.Source, unique bool,
) (*catalog.Create, error) {
	if err := rules.CheckChannel(theirs.Channel, m.MaxChannelSize); err != nil {
		return nil, err
	}
	startMayMove := theirs.Retention != catalog.Retention{}
	channelFree := activeInTheWay(m.Plane.Reconciled(), theirs.Channel, theirs.Stream, rules.HasFrames(theirs)) == nil
	if startMayMove && channelFree {
		var err error
		theirs, err = m.leaseForNewCopy(ctx, s, theirs)
		if err != nil {
			return nil, err
		}
	}
	create := &catalog.Create{
		Channel:     theirs.Channel,
		Stream:      theirs.Stream,
		SyncLevel:   theirs.SyncLevel,
		SegmentSize: theirs.SegmentSize,
		Tag:         m.IDs.Tag(),
		Start:       theirs.Start,
		MaxActive:   m.MaxRecordings,
		Source:      terms,
		Unique:      unique,
	}
	if !rules.HasFrames(theirs) {
		return create, nil
	}
	var err error
	create.Aeron, err = rules.AeronEntry(*theirs.Aeron, theirs.Aeron.Floor)
	return create, fromSource(err)
}
