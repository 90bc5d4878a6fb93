package cluster

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/model"
)

const maxProducerName = 255

// maxStart leaves a recording room to grow, and keeps positions within a signed number.
const maxStart = 1 << 62

func (m *member) checkChannel(channel string) error {
	switch {
	case channel == "":
		return fault.New(fault.Invalid, "the channel name is empty; give one such as \"orders\"")
	case int64(len(channel)) > m.config.MaxChannelSize:
		return fault.New(fault.TooLarge, "a channel name of %d bytes is over the limit of %d; shorten it or raise max_channel_size",
			len(channel), m.config.MaxChannelSize)
	}
	return nil
}

func (e *epoch) start(r *http.Request, request api.Start) (model.Recording, error) {
	if err := e.checkChannel(request.Channel); err != nil {
		return model.Recording{}, err
	}
	if request.Start > maxStart {
		return model.Recording{}, fault.New(fault.OutOfRange, "a recording cannot start above position %d", uint64(maxStart)).At(maxStart)
	}
	if len(request.Producer) > maxProducerName {
		return model.Recording{}, fault.New(fault.Invalid, "a producer's name must be 1 to %d bytes long", maxProducerName)
	}
	stream := *cmp.Or(request.Stream, new(usualStream(e.store.Applied(), request.Channel)))
	level := *cmp.Or(request.SyncLevel, new(usualLevel(e.store.Applied(), request.Channel, stream)))
	mutation := mutationFor(r.Context(), request.Once)
	mutation.Create = &catalog.Create{
		Channel: request.Channel, Stream: stream, SyncLevel: level,
		SegmentSize: cmp.Or(request.SegmentSize, e.config.SegmentSize), Tag: e.config.Env.ids().Tag(),
		Producer: request.Producer, Unique: request.Unique, Start: request.Start, Exclusive: request.Exclusive || request.Start != 0, MaxActive: e.config.MaxRecordings,
	}
	outcome, err := e.propose(r.Context(), mutation)
	if err != nil {
		return model.Recording{}, err
	}
	return e.presentAfterChange(r.Context(), outcome.Recording)
}

// usualStream is the default one, unless that would fork a channel that is active on stream 0.
func usualStream(c *catalog.Catalog, channel string) catalog.StreamID {
	if c.Active(channel, 0) != nil && c.Active(channel, catalog.DefaultStream) == nil {
		return 0
	}
	return catalog.DefaultStream
}

// usualLevel is the sync level of a stream's active recording, or else of its last one.
func usualLevel(c *catalog.Catalog, channel string, stream catalog.StreamID) catalog.SyncLevel {
	if r := c.Current(channel, stream); r != nil {
		return r.SyncLevel
	}
	return catalog.SyncNone
}

// operate runs an operation on the recording in the path and describes the result. A request that
// has already taken effect is not even looked at again, since the state that it judged has moved on.
func (e *epoch) operate(r *http.Request, once api.Once, operation func(*catalog.Recording, catalog.Mutation) error) (model.Recording, error) {
	id, err := recordingID(r)
	if err != nil {
		return model.Recording{}, err
	}
	c, err := e.confirm(r.Context())
	if err != nil {
		return model.Recording{}, err
	}
	mutation := mutationFor(r.Context(), once)
	mutation.Recording = id
	_, done, err := c.Repeated(mutation)
	if err != nil {
		return model.Recording{}, err
	}
	if !done {
		recording, err := e.usable(r.Context(), id)
		if err == nil {
			err = operation(recording, mutation)
		}
		if err != nil {
			return model.Recording{}, err
		}
	}
	return e.presentAfterChange(r.Context(), id)
}

// presentAfterChange never answers with a refusal, since the change has been made.
func (e *epoch) presentAfterChange(ctx context.Context, id catalog.RecordingID) (model.Recording, error) {
	c, err := e.awaitTakeover(ctx, id)
	if err != nil {
		return model.Recording{}, fault.New(fault.OutcomeUnknown, "%v", err)
	}
	recording, err := c.Recording(id)
	if err != nil {
		return model.Recording{ID: id, State: model.RecordingStopped}, nil // purged since
	}
	return e.present(recording, e.whyBlocked(id)), nil
}

func (e *epoch) commit(ctx context.Context, mutation catalog.Mutation) error {
	_, err := e.propose(ctx, mutation)
	return err
}

func (e *epoch) stop(r *http.Request, once api.Once) (model.Recording, error) {
	return e.operate(r, once, func(recording *catalog.Recording, mutation catalog.Mutation) error {
		if recording.Stopped {
			return nil
		}
		return e.stopRecording(mutation)
	})
}

// stopRecording ceases appending, has a majority sync everything, and commits the stop position. It
// does not heed the caller's context: a sealed span never resumes, so it must stop or the epoch end.
func (e *epoch) stopRecording(mutation catalog.Mutation) error {
	s, err := e.plane.Replica(mutation.Recording)
	if err != nil {
		return err
	}
	span, end, err := s.Seal()
	if err == nil {
		// Producers get their last acknowledgements before they hear of the stop.
		ctx, cancel := context.WithTimeout(e.ctx, holdTurn)
		_ = s.AwaitCommit(ctx, end)
		cancel()
		err = e.secure(e.ctx, mutation.Recording, end)
	}
	if err == nil {
		mutation.Stop = &catalog.Stop{Span: span, At: end}
		err = e.commit(e.ctx, mutation)
	}
	// Another request may have stopped it meanwhile.
	if now, gone := e.store.Applied().Recording(mutation.Recording); gone != nil || now.Stopped || now.LastSpan().ID != span && span != 0 {
		if gone == nil && now.Stopped {
			if _, err = e.plane.Await(e.ctx, e.store.Applied().Index); err != nil {
				return errCommittedUnseen
			}
		}
		return err
	}
	if span != 0 {
		e.end()
	}
	return err
}

func (e *epoch) extend(r *http.Request, once api.Once) (model.Recording, error) {
	return e.operate(r, once, func(recording *catalog.Recording, mutation catalog.Mutation) error {
		if !recording.Stopped {
			return fault.New(fault.Conflict, "recording %d is already active", recording.ID)
		}
		return e.extendRecording(r.Context(), recording, mutation, 0)
	})
}

func (e *epoch) extendRecording(ctx context.Context, r *catalog.Recording, mutation catalog.Mutation, replication catalog.Index) error {
	if err := e.secure(ctx, r.ID, r.Stop); err != nil {
		return err
	}
	mutation.Extend = &catalog.Extend{From: r.Stop, After: r.LastSpan().ID, MaxActive: e.config.MaxRecordings, Replication: replication}
	return e.commit(ctx, mutation)
}

func (e *epoch) rename(r *http.Request, request api.Rename) (model.Recording, error) {
	if err := e.checkChannel(request.Channel); err != nil {
		return model.Recording{}, err
	}
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Rename = request.Channel
		return e.commit(r.Context(), mutation)
	})
}

var errNoPosition = fault.New(fault.Invalid, "the request names no position; add one")

func (e *epoch) truncate(r *http.Request, request api.At) (model.Recording, error) {
	if request.Position == nil {
		return model.Recording{}, errNoPosition
	}
	return e.operate(r, request.Once, func(_ *catalog.Recording, mutation catalog.Mutation) error {
		mutation.Truncate = &catalog.Truncate{At: *request.Position}
		return e.commit(r.Context(), mutation)
	})
}

func (e *epoch) purge(r *http.Request, once api.Once) (api.None, error) {
	id, err := recordingID(r)
	if err == nil && r.Header.Get(snapshotsOnlyHeader) != "" {
		err = checkIsSnapshot(e.store.Applied(), id)
	}
	if err != nil {
		return api.None{}, err
	}
	mutation := mutationFor(r.Context(), once)
	mutation.Recording, mutation.Purge = id, true
	return api.None{}, e.commit(r.Context(), mutation)
}

// checkIsSnapshot passes a purged recording too, so that a retry gets its first outcome.
func checkIsSnapshot(c *catalog.Catalog, id catalog.RecordingID) error {
	r, err := c.Recording(id)
	switch {
	case c.Deleted(id):
		return nil
	case err == nil && !strings.HasPrefix(r.Channel, api.SnapshotChannels):
		return fault.New(fault.Forbidden, "recording %d is no snapshot, so purging it needs the role admin; use another credential", id)
	}
	return err
}

// claim fences a name's former holder, waits until what that one appended has committed, and only
// then says where the numbering stands.
func (e *epoch) claim(r *http.Request, request api.Claim) (api.Claimed, error) {
	ctx := r.Context()
	if request.Name == "" || len(request.Name) > maxProducerName {
		return api.Claimed{}, fault.New(fault.Invalid, "a producer's name must be 1 to %d bytes long", maxProducerName)
	}
	id, err := recordingID(r)
	if err != nil {
		return api.Claimed{}, err
	}
	recording, err := e.usable(ctx, id)
	if err == nil {
		err = recording.CheckNotReplicating()
	}
	if err != nil {
		return api.Claimed{}, err
	}
	mutation := mutationFor(ctx, request.Once)
	mutation.Recording, mutation.Claim = id, request.Name
	outcome, err := e.propose(ctx, mutation)
	if err != nil {
		return api.Claimed{}, err
	}
	s, err := e.plane.Replica(id)
	if err != nil {
		return api.Claimed{}, err
	}
	recording = s.View().Recording
	claim := recording.Claims[request.Name]
	switch {
	case claim.Generation != outcome.Index:
		return api.Claimed{}, fault.New(fault.Fenced, "another producer has just claimed the name %q", request.Name)
	case recording.Stopped:
		return api.Claimed{}, fault.New(fault.Stopped, "recording %d is stopped; extend it or start a new one", id)
	}
	next := s.Log().NextSequence(claim.Producer)
	end := s.Log().End()
	if err := s.AwaitCommit(ctx, end); err != nil || e.ctx.Err() != nil {
		return api.Claimed{}, errCommittedUnseen
	}
	return api.Claimed{Claim: claim, Next: next, AsOf: recording.CursorAt(end)}, nil
}
