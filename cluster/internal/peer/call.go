package peer

import (
	"context"
	"iter"
	"net/http"
	"net/url"
	"time"

	"github.com/tapedeck/tapedeck/consensus/raftstate"
	"github.com/tapedeck/tapedeck/transport"
)

// maxRequest covers a request about every active recording.
const maxRequest = 64 << 20

// Call is one kind of question between members.
//
// It has functions in fields where one would expect methods. Go compiles a generic type's methods again, for each
// kind of call, in every package that can reach Calls, and that would be much of the time that a build takes.
type Call[In, Out any] struct {
	// Answer is how this member answers, whether it asks itself or another member asks. It is set
	// before the member takes such calls, and not changed afterwards.
	Answer func(context.Context, In) (Out, error)

	// Send puts the question to whoever is at a target. A member's refusal is a *fault.Error, and a
	// network error is not.
	Send func(ctx context.Context, to transport.Target, in In) (Out, error)

	// Ask puts the question to a member of the cluster, which may be this one.
	Ask func(ctx context.Context, member raftstate.Server, in In) (Out, error)

	// Poll puts the question to all the members at once, and yields the replies that come within the
	// limit. Questions that are still open when the caller has heard enough, or when a limit below Timeout is
	// over, run their course. That keeps their connections usable.
	Poll func(ctx context.Context, members raftstate.Servers, limit time.Duration, in In) iter.Seq[Reply[Out]]

	// These are for a field that cannot go in the body. Most calls have none.
	writeQuery func(In) url.Values
	readQuery  func(*In, url.Values)
}

// Reply is one member's answer to a question put to several.
type Reply[Out any] struct {
	From  raftstate.Server
	Out   Out
	Err   error
	Asked time.Time
	Took  time.Duration
}

// route does the work of a Call.
type route[In, Out any] struct {
	call Call[In, Out]
	self *Self
	path string
}

func newRoute[In, Out any](self *Self, path string) *route[In, Out] {
	r := &route[In, Out]{self: self, path: path}
	r.call = Call[In, Out]{Send: r.send, Ask: r.ask, Poll: r.poll}
	return r
}

func declare[In, Out any](calls *Calls, field **Call[In, Out], path string, answeredBy Answerer) {
	r := newRoute[In, Out](calls.self, path)
	*field = &r.call
	endpoint := Endpoint{Path: path, AnsweredBy: answeredBy, Handler: transport.HandlePeer(maxRequest, r.receive)}
	calls.endpoints = append(calls.endpoints, endpoint)
}

func (r *route[In, Out]) receive(request *http.Request, in In) (Out, error) {
	if r.call.readQuery != nil {
		r.call.readQuery(&in, request.URL.Query())
	}
	return r.call.Answer(request.Context(), in)
}

func (r *route[In, Out]) send(ctx context.Context, to transport.Target, in In) (Out, error) {
	path := r.path
	if r.call.writeQuery != nil {
		path += "?" + r.call.writeQuery(in).Encode()
	}
	if onlyAsks(r.path) {
		ctx = transport.Repeatable(ctx)
	}
	return transport.Call[Out](ctx, r.self.Dialer, to, http.MethodPost, path, in)
}

func (r *route[In, Out]) ask(ctx context.Context, member raftstate.Server, in In) (Out, error) {
	if member.ID == r.self.ID() {
		return r.call.Answer(ctx, in)
	}
	return r.send(ctx, r.self.Target(member), in)
}

func (r *route[In, Out]) poll(
	ctx context.Context, members raftstate.Servers, limit time.Duration, in In,
) iter.Seq[Reply[Out]] {
	return func(yield func(Reply[Out]) bool) {
		// A call that is cancelled takes its connection with it. On busy members, the handshakes for new ones would
		// make every answer of the next poll late too. So the calls outlive a short poll.
		callLimit := max(limit, Timeout)
		asking, cancel := context.WithTimeout(r.self.Life.Context(), callLimit)
		time.AfterFunc(callLimit, cancel)
		over := time.After(limit)
		replies := make(chan Reply[Out], len(members))
		for _, member := range members {
			r.self.Life.Go(func() {
				reply := Reply[Out]{From: member, Asked: time.Now()}
				reply.Out, reply.Err = r.ask(asking, member, in)
				reply.Took = time.Since(reply.Asked)
				replies <- reply
			})
		}
		for range members {
			select {
			case reply := <-replies:
				if !yield(reply) {
					return
				}
			case <-over:
				return
			case <-asking.Done():
				return
			case <-ctx.Done():
				return
			}
		}
	}
}
