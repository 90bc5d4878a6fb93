package aeron

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/internal/service"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
)

const (
	// maxQueued is how many requests may wait in a session. Then its stream is not read, which holds the
	// client back.
	maxQueued = 16
	// maxPosted is how many signals may wait. One stop can bring a signal for every active recording.
	// A session that has more is ended, since it must not miss one unawares.
	maxPosted = 8192
)

var (
	errClosed       = errors.New("the client has closed it")
	errStreamEnded  = errors.New("its request stream has ended")
	errNotListening = errors.New("the client does not read its responses")
)

// session is one client's conversation. One goroutine serves its requests in order and sends all its
// answers, so a signal never overtakes the answer to the request that caused it.
type session struct {
	id        control.SessionID
	door      *Door
	stream    *requestStream
	responses *udp.Sender
	caller    service.Caller
	// right ends if the caller's token is withdrawn. Requests run under it, and so are finished even if
	// the client does not wait for their answers.
	right context.Context

	jobs chan job
	// open ends, with the reason, when the session is to take no more requests.
	open context.Context
	end  context.CancelCauseFunc

	// recording is the correlation id of its last start or extend, or Null.
	recording atomic.Int64
	tokens    replayTokens

	mu      sync.Mutex
	posted  []control.Message
	hasMail wait.Bell

	buffer []byte // for encoding
}

// job is a request, and the stream that it came on.
type job struct {
	request *control.Request
	stream  *requestStream
}

func newSession(d *Door, stream *requestStream, responses *udp.Sender, granted grant) *session {
	s := &session{
		id:        control.SessionID(unguessable()),
		door:      d,
		stream:    stream,
		responses: responses,
		caller:    service.Caller{Caller: granted.caller, Address: stream.source().String()},
		right:     granted.lasts,
		jobs:      make(chan job, maxQueued),
		hasMail:   wait.NewBell(),
	}
	s.open, s.end = context.WithCancelCause(granted.lasts)
	s.recording.Store(control.Null)
	return s
}

// run answers the connect, and serves the session to its end.
func (s *session) run(connect control.CorrelationID) {
	s.respond(connect, control.OK, int64(s.id))
	for s.open.Err() == nil {
		select {
		case next := <-s.jobs:
			s.serve(next)
		case <-s.hasMail:
			s.sendPosted()
		case <-s.stream.ended:
			s.end(errStreamEnded)
		case <-s.responses.Done():
			s.end(errNotListening)
		case <-s.open.Done():
		}
	}

	// A client may send a request and leave at once.
	cause := context.Cause(s.open)
	for len(s.jobs) > 0 && s.right.Err() == nil && !errors.Is(cause, errClosed) {
		s.serve(<-s.jobs)
	}
	s.farewell(cause)
}

// farewell ends the response stream, from which the client learns that the session is over.
func (s *session) farewell(cause error) {
	defer s.responses.Revoke()
	log := s.door.log.Debug()
	if errors.Is(cause, fault.Unauthorized) || errors.Is(cause, fault.Forbidden) {
		log = s.door.log.Info()
		s.send(failure(s.id, control.Null, cause))
		ctx, cancel := context.WithTimeout(s.door.life.Context(), patience)
		defer cancel()
		_ = s.responses.Finish(ctx) // the session ends whether or not that was read
	}
	log.Str("caller", s.caller.Name).Str("from", s.caller.Address).Str("reason", cause.Error()).
		Msg("an Aeron session has ended")
}

// enqueue waits while the session has too many requests.
func (s *session) enqueue(next job) {
	select {
	case s.jobs <- next:
	case <-s.open.Done():
	}
}

// post has the session send a message after whatever it is answering. It never blocks, and any goroutine
// may call it.
func (s *session) post(message control.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.posted) >= maxPosted {
		s.end(errNotListening)
	}
	if s.open.Err() == nil {
		s.posted = append(s.posted, message)
		s.hasMail.Ring()
	}
}

// postFailure reports that something has gone wrong since a request was answered.
func (s *session) postFailure(correlation control.CorrelationID, cause error) {
	s.post(failure(s.id, correlation, cause))
}

func (s *session) sendPosted() {
	s.mu.Lock()
	posted := s.posted
	s.posted = nil
	s.mu.Unlock()
	for _, message := range posted {
		s.send(message)
	}
}

func (s *session) respond(correlation control.CorrelationID, code control.Code, relevant int64) {
	s.send(&control.Response{
		Session: s.id, Correlation: correlation, Relevant: relevant, Code: code, Version: control.ProtocolVersion,
	})
}

// send is for a message that fits in any response stream.
func (s *session) send(message control.Message) { _ = s.trySend(message) }

// trySend ends the session if the client makes no room in time. It fails then, or with fault.TooLarge.
func (s *session) trySend(message control.Message) error {
	s.buffer = control.Append(s.buffer[:0], message)
	err := s.responses.Offer(s.buffer)
	if errors.Is(err, udp.ErrFull) {
		ctx, cancel := context.WithTimeout(s.door.life.Context(), patience)
		defer cancel()
		err = s.responses.Send(ctx, s.buffer)
	}
	if err != nil && !errors.Is(err, fault.TooLarge) {
		s.end(errNotListening)
		s.responses.Revoke() // so that nothing more waits for it
	}
	return err
}

// sessionTable has a door's sessions. The zero value is empty.
type sessionTable struct {
	mu   sync.Mutex
	byID map[control.SessionID]*session
}

func (t *sessionTable) add(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[control.SessionID]*session{}
	}
	t.byID[s.id] = s
}

func (t *sessionTable) remove(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, s.id)
}

func (t *sessionTable) find(id control.SessionID) *session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (t *sessionTable) all() []*session {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byID))
}

func (t *sessionTable) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byID)
}
