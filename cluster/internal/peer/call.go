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
type Call[In, Out any] struct {
	// Answer is how this member answers, whether it asks itself or another member asks. It is set
	// before the member takes such calls, and not changed afterwards.
	Answer func(context.Context, In) (Out, error)

	self *Self
	path string
	// These are for a field that cannot go in the body. Most calls have none.
	writeQuery func(In) url.Values
	readQuery  func(*In, url.Values)
}

func declare[In, Out any](calls *Calls, field **Call[In, Out], path string, answeredBy Answerer) {
	call := &Call[In, Out]{self: calls.self, path: path}
	*field = call
	endpoint := Endpoint{Path: path, AnsweredBy: answeredBy, Handler: transport.HandlePeer(maxRequest, call.receive)}
	calls.endpoints = append(calls.endpoints, endpoint)
}

func (c *Call[In, Out]) receive(r *http.Request, in In) (Out, error) {
	if c.readQuery != nil {
		c.readQuery(&in, r.URL.Query())
	}
	return c.Answer(r.Context(), in)
}

// Send puts the question to whoever is at a target. A member's refusal is a *fault.Error, and a
// network error is not.
func (c *Call[In, Out]) Send(ctx context.Context, to transport.Target, in In) (Out, error) {
	path := c.path
	if c.writeQuery != nil {
		path += "?" + c.writeQuery(in).Encode()
	}
	if onlyAsks(c.path) {
		ctx = transport.Repeatable(ctx)
	}
	return transport.Call[Out](ctx, c.self.Dialer, to, http.MethodPost, path, in)
}

// Ask puts the question to a member of the cluster, which may be this one.
func (c *Call[In, Out]) Ask(ctx context.Context, member raftstate.Server, in In) (Out, error) {
	if member.ID == c.self.ID() {
		return c.Answer(ctx, in)
	}
	return c.Send(ctx, c.self.Target(member), in)
}

// Reply is one member's answer to a question put to several.
type Reply[Out any] struct {
	From  raftstate.Server
	Out   Out
	Err   error
	Asked time.Time
	Took  time.Duration
}

// Poll puts the question to all the members at once, and yields the replies that come within the
// limit. Questions that are still open when the caller has heard enough run their course, which keeps
// their connections usable.
func (c *Call[In, Out]) Poll(
	ctx context.Context, members raftstate.Servers, limit time.Duration, in In,
) iter.Seq[Reply[Out]] {
	return func(yield func(Reply[Out]) bool) {
		asking, cancel := context.WithTimeout(c.self.Life.Context(), limit)
		time.AfterFunc(limit, cancel)
		replies := make(chan Reply[Out], len(members))
		for _, member := range members {
			c.self.Life.Go(func() {
				reply := Reply[Out]{From: member, Asked: time.Now()}
				reply.Out, reply.Err = c.Ask(asking, member, in)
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
			case <-asking.Done():
				return
			case <-ctx.Done():
				return
			}
		}
	}
}
