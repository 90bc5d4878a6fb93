package aeron

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/access"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
)

// requestLimit frees a session from a request that its client has long given up on.
const requestLimit = time.Minute

// handler serves a request, and returns what its OK carries.
type handler func(*session, context.Context, job) (relevant int64, err error)

// errAnswered is how a handler says that no OK is due: it has answered otherwise, or no answer is expected.
var errAnswered = errors.New("answered")

// route says who may make a request, and what serves it. The role repeats the service's, for the requests
// that never get there and for the audit log.
type route struct {
	role   access.Role
	handle handler
}

var routes = map[control.Template]route{
	control.Close:     {access.Read, (*session).close},
	control.KeepAlive: {access.Read, (*session).keepAlive},
	control.ArchiveID: {access.Read, (*session).archiveID},

	control.ListOne:           {access.Read, (*session).listOne},
	control.List:              {access.Read, (*session).list},
	control.ListByChannel:     {access.Read, (*session).list},
	control.ListSubscriptions: {access.Read, (*session).listSubscriptions},
	control.FindLast:          {access.Read, (*session).findLast},
	control.StartPosition:     {access.Read, (*session).position},
	control.StopPosition:      {access.Read, (*session).position},
	control.RecordingPosition: {access.Read, (*session).position},
	control.MaxPosition:       {access.Read, (*session).position},

	control.Replay:         {access.Read, (*session).replay},
	control.ReplayToken:    {access.Read, (*session).replayToken},
	control.StopReplay:     {access.Read, (*session).stopReplay},
	control.StopAllReplays: {access.Read, (*session).stopAllReplays},

	control.StartRecording:     {access.Write, (*session).start},
	control.OldStartRecording:  {access.Write, (*session).start},
	control.Extend:             {access.Write, (*session).extend},
	control.OldExtend:          {access.Write, (*session).extend},
	control.StopByChannel:      {access.Write, (*session).stopByChannel},
	control.StopBySubscription: {access.Write, (*session).stopBySubscription},
	control.StopByRecording:    {access.Write, (*session).stopByRecording},

	control.UpdateChannel:  {access.Admin, (*session).updateChannel},
	control.Truncate:       {access.Admin, (*session).truncate},
	control.Purge:          {access.Admin, (*session).purge},
	control.DetachSegments: {access.Admin, (*session).detachSegments},
	control.PurgeSegments:  {access.Admin, (*session).purgeSegments},
	control.DeleteDetached: {access.Admin, (*session).deleteDetached},
	control.AttachSegments: {access.Admin, (*session).attachSegments},

	control.Replicate:       {access.Admin, (*session).replicate},
	control.OldReplicate:    {access.Admin, (*session).replicate},
	control.StopReplication: {access.Admin, (*session).stopReplication},

	control.AnswerChallenge: cannot("this archive sends no challenge; give the token as the connect's credentials"),
	control.BoundedReplay: cannot("a replay cannot be bounded by a counter, which lives in your media driver; " +
		"use startReplay with a length. No replay passes what the cluster has committed"),
	control.TaggedReplicate: cannot("tags name things in an archive's media driver, and this archive has none; " +
		"use replicate"),
	control.Migrate: cannot("migrateSegments is not supported; keep both recordings, " +
		"or use replicate to add one to the end of the other"),
}

// cannot is the route of a request that has no meaning here. why names the way out.
func cannot(why string) route {
	return route{access.Read, func(*session, context.Context, job) (int64, error) {
		return 0, control.Errorf(control.Generic, "%s", why)
	}}
}

// serve does what a request asks, and answers it.
func (s *session) serve(j job) {
	ctx, cancel := context.WithTimeout(s.right, requestLimit)
	defer cancel()
	way, known := routes[j.request.Template]
	if !known {
		way = cannot(fmt.Sprintf("%v is not supported", j.request.Template))
	}

	var relevant int64
	err := s.caller.NeedsSomewhere(way.role)
	if err == nil {
		relevant, err = way.handle(s, ctx, j)
	}
	// Any reader may stop replays, but only an admin's request reaches those of others.
	stopsReplays := j.request.Template == control.StopReplay || j.request.Template == control.StopAllReplays
	switch {
	case errors.Is(err, fault.Forbidden):
		s.door.refusals.Warn().Str("caller", s.caller.Name).Str("from", s.caller.Address).
			Stringer("action", j.request.Template).Err(err).Msg("refused an Aeron request")
	case way.role == access.Admin, stopsReplays && s.caller.Role >= access.Admin:
		s.audit(j.request, err)
	}

	switch {
	case err == nil:
		s.respond(j.request.Correlation, control.OK, relevant)
	case !errors.Is(err, errAnswered):
		s.send(failure(s.id, j.request.Correlation, err))
	}
}

// audit logs an admin's request, with the fields that say what it acts on and no others.
func (s *session) audit(request *control.Request, result error) {
	outcome := "done"
	if result != nil {
		outcome = string(fault.From(result, fault.Invalid).Code)
	}
	event := s.door.log.Info().Str("caller", s.caller.Name).Str("from", s.caller.Address).
		Str("action", "aeron "+request.Template.String()).Str("outcome", outcome)
	if request.Recording != control.Null {
		event.Int64("recording", request.Recording)
	}
	if request.Position != control.Null {
		event.Int64("position", int64(request.Position))
	}
	if request.ID != control.Null {
		event.Int64("id", request.ID)
	}
	if request.Channel != "" {
		event.Str("channel", fmt.Sprintf("%.200s", request.Channel))
	}
	event.Msg("admin action")
}

func (s *session) close(context.Context, job) (int64, error) {
	s.end(errClosed)
	return 0, errAnswered
}

// keepAlive has nothing to do, since a session lives as long as its two streams.
func (s *session) keepAlive(context.Context, job) (int64, error) { return 0, errAnswered }

// archiveID is the same on every member, since they have the same recordings.
func (s *session) archiveID(context.Context, job) (int64, error) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(s.door.service.Self.Cluster()))
	return int64(hash.Sum64() >> 1), nil
}

// recording returns the recording that a request is about. Ids begin at 1, and 0 has other meanings further in.
func (j job) recording() (catalog.RecordingID, error) {
	if j.request.Recording < 1 {
		return 0, control.Errorf(control.UnknownRecording,
			"there is no recording %d; ids begin at 1, and listRecordings has them", j.request.Recording)
	}
	return catalog.RecordingID(j.request.Recording), nil
}

func (j job) streamID() catalog.StreamID { return catalog.StreamID(j.request.Stream) }
