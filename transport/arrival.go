package transport

import (
	"context"
	"io"
)

type arrivalKey struct{}

// OnAnswer returns a context under which Call calls arrived whenever more of a successful answer comes in.
func OnAnswer(ctx context.Context, arrived func()) context.Context {
	return context.WithValue(ctx, arrivalKey{}, arrived)
}

// reported makes an answer's body heed OnAnswer.
func reported(ctx context.Context, body io.Reader) io.Reader {
	if arrived, wanted := ctx.Value(arrivalKey{}).(func()); wanted {
		return noticing{source: body, arrived: arrived}
	}
	return body
}

// OnArrival has Read call arrived whenever bytes come in, whether or not they complete a frame. Only the
// reading goroutine may call it.
func (c *Conn) OnArrival(arrived func()) {
	c.in.source = noticing{source: c.in.source, arrived: arrived}
}

// Unread is how many of the bytes received Read has not yet returned. Only the reading goroutine may call it.
func (c *Conn) Unread() int { return c.in.unread() }

// noticing is a reader that says when it has got bytes.
type noticing struct {
	source  io.Reader
	arrived func()
}

func (n noticing) Read(p []byte) (int, error) {
	count, err := n.source.Read(p)
	if count > 0 {
		n.arrived()
	}
	return count, err
}
