package mirror

import (
	"cmp"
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
	if err := m.Plane.Reconciled().Site.CheckTakesWrites(); err != nil {
		return 0, 0, err
	}
	s, err := m.dialAnother(ctx, request.Source)
	if err != nil {
		return 0, 0, err
	}
	defer s.close()
	asked, err := s.findDays(ctx, request)
	if err != nil {
		return 0, 0, err
	}
	terms, err := m.termsOf(request, s, asked)
	if err != nil {
		return 0, 0, err
	}

	c := m.Plane.Reconciled()
	mutation.Recording = request.Into
	if request.Into == 0 && !request.New {
		mutation.Recording = counterpart(c, m.Self.Cluster(), s.cluster, asked)
	}
	if mutation.Recording != 0 {
		mutation.Replicate = terms
		mutation.Recording = c.SubjectOf(mutation)
		err = m.planCarryingOn(ctx, e, s, asked, terms, mutation.Recording)
	} else {
		mutation.Create, err = m.planNewCopy(ctx, s, asked, terms, !request.New)
	}
	if err != nil {
		return 0, 0, err
	}
	outcome, err := e.Propose(ctx, mutation)
	return outcome.Recording, terms.Until, err
}

// askedDays is the days of the source that a request names, as they are now.
type askedDays struct {
	first  sourceDay
	newest model.Recording
	// whole means all of the chain, and closed means the first day alone. Otherwise it is those from the first on.
	whole, closed bool
}

// findDays reads a request as a replay would: a name is the whole chain, and an id is that day unless the request
// goes through stops.
func (s *source) findDays(ctx context.Context, request api.Replicate) (askedDays, error) {
	named, err := s.client.Find(ctx, nameInSource(request))
	if err != nil {
		return askedDays{}, fromSource(err)
	}
	asked := askedDays{newest: named, whole: request.Channel != ""}
	asked.closed = !asked.whole && !request.ThroughStops
	if named.Next != 0 {
		asked.newest, err = s.client.NewestDay(ctx, named.ChainID())
		if err != nil {
			return askedDays{}, fromSource(err)
		}
	}
	if asked.whole {
		named, err = s.oldestDay(ctx, asked.newest)
	}
	asked.first = dayOf(named, asked.newest)
	return asked, err
}

// last is the day in which the messages end that are there so far.
func (a askedDays) last() model.Recording {
	if a.closed {
		return a.first.Recording
	}
	return a.newest
}

// termsOf returns what a request asks of the source, from its first day on.
func (m *Mirror) termsOf(request api.Replicate, s *source, asked askedDays) (*catalog.Source, error) {
	until, err := goalOf(request, asked.first.Start, asked.last())
	if err != nil {
		return nil, err
	}
	terms := &catalog.Source{
		Addresses:    s.addresses,
		Cluster:      s.cluster,
		Recording:    asked.first.ID,
		Until:        until,
		Follow:       request.Follow,
		ThroughStops: request.ThroughStops,
	}
	// At format 1 an exposed recording is copied as a native one. One of frames, or of several days, is refused
	// for what it needs of the mutation.
	if m.Store.Applied().Format() < catalog.Format2 && asked.first.ID == asked.last().ID {
		return terms, nil
	}
	terms.Aeron = asked.first.Aeron != nil
	if !asked.closed {
		terms.Chain = asked.newest.ChainID()
	}
	if upToNow := !request.Follow && request.Until == nil; asked.closed || upToNow {
		terms.LastDay = asked.last().ID
	}
	return terms, nil
}

func nameInSource(request api.Replicate) client.Name {
	if request.Recording != 0 {
		return client.Name{Text: fmt.Sprint(request.Recording), Stream: request.Stream, ByID: !request.Unambiguous}
	}
	return client.Name{Text: request.Channel, Stream: request.Stream, ByName: true}
}

// goalOf returns the position up to which a request wants the source copied, which has days from start to last's end.
func goalOf(request api.Replicate, start batch.Position, last model.Recording) (batch.Position, error) {
	furthest := last.End
	if request.Follow {
		furthest = catalog.Unbounded
	}
	if request.Until == nil {
		return furthest, nil
	}
	until := *request.Until
	if until < start || until > furthest {
		nearest := min(max(until, start), last.End)
		return 0, fault.New(fault.OutOfRange,
			"position %d is out of range for the source's recording %d; use one from %d to %d",
			until, last.ID, start, last.End).At(nearest)
	}
	return until, nil
}

// counterpart returns a day of the newest copy of another cluster's days, or else of their original, or 0.
func counterpart(c *catalog.Catalog, here, there catalog.ClusterID, asked askedDays) catalog.RecordingID {
	earlier := c.Recordings.NewestCopyOf(there, asked.first.ID)
	if chain := asked.newest.ChainID(); !asked.closed {
		earlier = cmp.Or(c.Recordings.NewestCopyOfChain(there, chain), earlier, c.Recordings.NewestCopyOf(there, chain))
	}
	if earlier != nil {
		return earlier.ID
	}
	theirs := asked.last().Replication
	if theirs == nil || theirs.SourceCluster != here || !c.Recordings.Contains(theirs.SourceRecording) {
		return 0
	}
	return theirs.SourceRecording
}

// planCarryingOn sets the day of the source from which a recording goes on, and refuses now what the copier would
// fail on. The copier checks again before it copies.
func (m *Mirror) planCarryingOn(
	ctx context.Context, e *epoch.Epoch, s *source, asked askedDays, terms *catalog.Source, id catalog.RecordingID,
) error {
	r, err := e.Usable(ctx, id)
	if err != nil {
		return err
	}
	if !asked.closed {
		terms.Recording, err = s.dayToGoOnFrom(ctx, asked.newest, r)
		if err != nil {
			return err
		}
	}
	if !r.Stopped || r.Replicating() {
		return nil // the catalog judges those
	}
	theirs, err := s.describeDay(ctx, *terms, r.Stop)
	if err != nil {
		return err
	}
	if err := checkTakesFrames(r, s.cluster, theirs.Recording); err != nil {
		return err
	}
	if asked.last().End > r.Stop {
		if err := checkCanGrow(m.Plane.Reconciled(), r); err != nil {
			return err
		}
	}
	_, err = s.cursorAfter(ctx, e, theirs.Recording, r, r.Stop)
	return err
}

func checkCanGrow(c *catalog.Catalog, r *catalog.Recording) error {
	if err := r.CheckNotRolled("copied into"); err != nil {
		return err
	}
	if active := activeInTheWay(c, r.Channel, r.Stream, r.HasFrames()); active != nil {
		return fault.New(fault.Conflict,
			"recording %d is active on %q, stream %d, which recording %d needs to be copied into; stop it first",
			active.ID, r.Channel, r.Stream, r.ID)
	}
	return nil
}

// firstDayNow describes again the day that a new copy begins with, which retention may have changed.
func (s *source) firstDayNow(ctx context.Context, asked askedDays) (model.Recording, error) {
	if asked.whole && asked.newest.Previous != 0 {
		return s.oldestDay(ctx, asked.newest)
	}
	first, err := s.client.Describe(ctx, asked.first.ID)
	return first, fromSource(err)
}

// planNewCopy describes the recording that a first replication creates. If it is to be unique, a
// request that races with this one gets the same recording.
func (m *Mirror) planNewCopy(
	ctx context.Context, s *source, asked askedDays, terms *catalog.Source, unique bool,
) (*catalog.Create, error) {
	theirs := asked.first.Recording
	if err := rules.CheckChannel(theirs.Channel, m.MaxChannelSize); err != nil {
		return nil, err
	}
	startMayMove := theirs.Retention != catalog.Retention{}
	channelFree := activeInTheWay(m.Plane.Reconciled(), theirs.Channel, theirs.Stream, rules.HasFrames(theirs)) == nil
	if startMayMove && channelFree {
		err := m.leaseForNewCopy(ctx, s, theirs)
		if err != nil {
			return nil, err
		}
		theirs, err = s.firstDayNow(ctx, asked)
		if err != nil {
			return nil, err
		}
		terms.Recording = theirs.ID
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
