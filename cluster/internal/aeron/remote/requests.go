package remote

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// Ask makes a request that one response answers, and returns that response's result. It fills in the request's
// session and correlation id. If the archive refuses, the error is a *control.Error.
func (a *Archive) Ask(ctx context.Context, request *control.Request) (int64, error) {
	answer, err := a.exchange(ctx, a.requests, request, nil)
	if err != nil {
		return 0, err
	}
	return relevant(answer)
}

// Tell makes a request, and does not wait for an answer.
func (a *Archive) Tell(request *control.Request) error {
	return a.requests.Offer(a.encode(request))
}

// Describe returns a recording's descriptor.
func (a *Archive) Describe(ctx context.Context, recording int64) (*control.Descriptor, error) {
	request := control.NewRequest(control.ListOne)
	request.Recording = recording
	answer, err := a.exchange(ctx, a.requests, request, nil)
	if err != nil {
		return nil, err
	}
	if descriptor, found := answer.(*control.Descriptor); found {
		return descriptor, nil
	}
	if _, err := relevant(answer); err != nil {
		return nil, err
	}
	return nil, control.Errorf(control.UnknownRecording, "the archive at %v has no recording %d; list its recordings",
		a.config.Address, recording)
}

// Replay is a replay over a response channel.
type Replay struct {
	ID int64
	// Receiver offers the replay's one session.
	Receiver *udp.Receiver
	// asking is the stream that the request went on.
	asking *udp.Sender
}

// Close lets go of the replay's streams, and does not stop it.
func (r *Replay) Close() {
	r.asking.Revoke()
	if r.Receiver != nil {
		r.Receiver.Close()
	}
}

// ReplayOverResponse makes a replay request whose stream waits at a control address, and comes to the session's
// socket. It fills in the request's channel and token, and receiving's stream, session and control address.
func (a *Archive) ReplayOverResponse(
	ctx context.Context, request *control.Request, at netip.AddrPort, receiving udp.ReceiverConfig,
) (*Replay, error) {
	forToken := control.NewRequest(control.ReplayToken)
	forToken.Recording = request.Recording
	token, err := a.Ask(ctx, forToken)
	if err != nil {
		return nil, err
	}
	// Each response stream is announced on a request stream of its own.
	asking, err := a.dial(true)
	if err != nil {
		return nil, err
	}
	replay := &Replay{asking: asking}
	request.Token, request.Channel = token, ResponseChannel(at)
	receiving.StreamID = catalog.StreamID(request.Stream)

	answer, err := a.exchange(ctx, asking, request, nil)
	if err == nil {
		replay.ID, err = relevant(answer)
	}
	if err == nil {
		ctx, cancel := a.inTime(ctx, request)
		defer cancel()
		replay.Receiver, err = a.receiveResponse(ctx, asking, at, receiving)
	}
	if err != nil {
		replay.Close()
		return nil, err
	}
	return replay, nil
}

func (a *Archive) inTime(ctx context.Context, request *control.Request) (context.Context, context.CancelFunc) {
	late := fmt.Errorf("the archive at %v has not answered %v within %v; check that it can reach %v",
		a.config.Address, request.Template, a.config.Timeout, a.config.ReturnAddress)
	return context.WithTimeoutCause(ctx, a.config.Timeout, late)
}

// exchange sends a request on a stream, calls meanwhile if that is set, and waits for the first answer.
func (a *Archive) exchange(
	ctx context.Context, stream *udp.Sender, request *control.Request, meanwhile func(context.Context) error,
) (control.Message, error) {
	ctx, cancel := a.inTime(ctx, request)
	defer cancel()
	encoded := a.encode(request)
	answer := make(chan control.Message, 1)
	a.mu.Lock()
	a.waiting[request.Correlation] = answer
	a.mu.Unlock()
	defer a.stopWaiting(request.Correlation)

	err := stream.Send(ctx, encoded)
	if err == nil && meanwhile != nil {
		err = meanwhile(ctx)
	}
	if err == nil {
		select {
		case message := <-answer:
			return message, nil
		case <-stream.Done():
			err = a.awaitLastWord(ctx, stream)
		case <-a.alive.Done():
			err = context.Cause(a.alive)
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	// An archive that refuses a session says why, and ends it at once.
	if len(answer) > 0 {
		return <-answer, nil
	}
	if errors.Is(err, udp.ErrNoReceiver) {
		err = fmt.Errorf("no archive answers at %v on stream %d; check that it runs, and that UDP can pass both ways",
			a.config.Address, a.config.Stream)
	}
	return nil, err
}

// awaitLastWord gives an answer that is on its way the time to arrive, and returns why a request stream has ended.
func (a *Archive) awaitLastWord(ctx context.Context, stream *udp.Sender) error {
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	select {
	case <-a.alive.Done():
	case <-ctx.Done():
	}
	if err := stream.Err(); err != nil {
		return fmt.Errorf("the archive at %v no longer takes requests: %w", a.config.Address, err)
	}
	return errClosed
}

func (a *Archive) encode(request *control.Request) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.correlation++
	request.Session, request.Correlation = a.session, a.correlation
	return control.Append(nil, request)
}

// stopWaiting returns where the answer to a request was wanted, or nil.
func (a *Archive) stopWaiting(correlation control.CorrelationID) chan<- control.Message {
	a.mu.Lock()
	defer a.mu.Unlock()
	answer := a.waiting[correlation]
	delete(a.waiting, correlation)
	return answer
}

func relevant(answer control.Message) (int64, error) {
	response, isResponse := answer.(*control.Response)
	if !isResponse {
		return 0, fmt.Errorf("the archive sent a %T where a response was due", answer)
	}
	if err := response.Err(); err != nil {
		return 0, err
	}
	return response.Relevant, nil
}
