// Package remote is a small client of an Aeron Archive, which may be a stock one or another Tapedeck.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

const (
	responseStream catalog.StreamID = 20
	// A descriptor has two channels of up to 4 KiB, a replay request one, and a message may be an eighth of a term.
	termLength = 128 << 10
	maxMessage = termLength / 8
	mtu        = 1408

	defaultTimeout = 10 * time.Second
	// farewell is how long the last requests are resent if they were lost.
	farewell = 200 * time.Millisecond
)

var errClosed = errors.New("the session with the archive is closed")

// Config says how to reach an archive.
type Config struct {
	// Socket sends the requests and receives the responses. It stays the caller's.
	Socket *udp.Socket
	// Address and Stream are where the archive takes requests. Usually that is control.RequestStream.
	Address netip.AddrPort
	Stream  catalog.StreamID
	// ReturnAddress is how the archive reaches the socket. The default is where that is bound.
	ReturnAddress netip.AddrPort
	// ResponseControl, if set, is the control address of a response channel. The archive then needs no return address.
	ResponseControl netip.AddrPort

	Credentials string
	// Name is shown in the archive's log.
	Name string
	// Timeout bounds the wait for each answer. The default is 10 s.
	Timeout time.Duration
	// OnNews, if set, gets the signals and the errors that answer no waiting request, in order. It must not block.
	OnNews func(control.Message)
}

// Archive is a control session. It is safe for concurrent use.
type Archive struct {
	config    Config
	requests  *udp.Sender
	responses *udp.Receiver
	session   control.SessionID
	reading   sync.WaitGroup
	// alive ends, with the reason, when no more answers can come.
	alive context.Context
	end   context.CancelCauseFunc

	mu          sync.Mutex
	correlation control.CorrelationID
	waiting     map[control.CorrelationID]chan control.Message
}

// Connect opens a session. If the archive refuses it, the error is a *control.Error.
func Connect(ctx context.Context, config Config) (*Archive, error) {
	config.ReturnAddress = cmp.Or(config.ReturnAddress, config.Socket.Address())
	config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
	a := &Archive{config: config, waiting: map[control.CorrelationID]chan control.Message{}}
	a.alive, a.end = context.WithCancelCause(context.WithoutCancel(ctx))
	var err error
	if a.requests, err = a.dial(config.ResponseControl.IsValid()); err != nil {
		a.end(err)
		return nil, err
	}
	if err := a.connect(ctx); err != nil {
		a.release()
		return nil, err
	}
	return a, nil
}

func (a *Archive) dial(wantResponse bool) (*udp.Sender, error) {
	return a.config.Socket.Send(udp.SenderConfig{
		Stream:      frame.Stream{SessionID: catalog.SessionID(udp.RandomID()), StreamID: a.config.Stream},
		Geometry:    frame.Geometry{TermLength: termLength, MTU: mtu, InitialTermID: udp.RandomID()},
		Destination: a.config.Address, WantResponse: wantResponse, Linger: farewell, Timeout: a.config.Timeout / 2,
	})
}

func (a *Archive) connect(ctx context.Context) error {
	request := control.NewRequest(control.Connect)
	request.Version, request.Stream = control.ProtocolVersion, int32(responseStream)
	request.Credentials, request.ClientInfo = a.config.Credentials, "name="+a.config.Name

	// Only the archive learns the session id, so nobody else can answer in its name.
	session := catalog.SessionID(udp.RandomID())
	request.Channel = fmt.Sprintf("aeron:udp?endpoint=%v|session-id=%d", a.config.ReturnAddress, session)
	if a.config.ResponseControl.IsValid() {
		request.Channel = ResponseChannel(a.config.ResponseControl)
	}
	request.Channel += fmt.Sprintf("|term-length=%d|mtu=%d", termLength, mtu)

	answer, err := a.exchange(ctx, a.requests, request, func(ctx context.Context) (err error) {
		receiving := udp.ReceiverConfig{StreamID: responseStream, SessionID: &session, Window: termLength / 2}
		if a.config.ResponseControl.IsValid() {
			a.responses, err = a.receiveResponse(ctx, a.requests, a.config.ResponseControl, receiving)
		} else {
			a.responses, err = a.config.Socket.Receive(receiving)
		}
		if err == nil {
			a.reading.Go(func() { a.end(a.read()) })
		}
		return err
	})
	if err != nil {
		return err
	}
	if _, isChallenge := answer.(*control.Challenge); isChallenge {
		return control.Errorf(control.AuthenticationRejected, "the archive at %v sends a challenge, which cannot be "+
			"answered from here; let it accept the credentials as they are", a.config.Address)
	}
	id, err := relevant(answer)
	if err != nil {
		return err
	}
	a.session = control.SessionID(id)
	// A stock archive gives up on a session that makes no request soon.
	return a.Tell(control.NewRequest(control.KeepAlive))
}

// ResponseChannel returns the channel on which an archive waits at a control address to be asked for a stream.
func ResponseChannel(at netip.AddrPort) string {
	return fmt.Sprintf("aeron:udp?control=%v|control-mode=response", at)
}

// receiveResponse waits until the archive has named the session of the stream that answers a request stream.
func (a *Archive) receiveResponse(
	ctx context.Context, requests *udp.Sender, at netip.AddrPort, config udp.ReceiverConfig,
) (*udp.Receiver, error) {
	session, err := requests.ResponseSession(ctx)
	if err != nil {
		return nil, err
	}
	config.SessionID, config.Control, config.Response = &session, at, true
	return a.config.Socket.Receive(config)
}

// read hands out what the archive sends, and returns why that has ended.
func (a *Archive) read() error {
	image, err := a.responses.Accept(a.alive)
	if err != nil {
		return err
	}
	image.Start()
	defer image.Leave()
	for messages := udp.NewMessages(image, maxMessage); ; {
		encoded, err := messages.Next(a.alive)
		if err != nil {
			return fmt.Errorf("the archive at %v no longer answers: %w", a.config.Address, err)
		}
		message, err := control.Decode(encoded)
		switch {
		case errors.Is(err, control.ErrUnknown): // a later archive may have more to say
		case err != nil:
			return fmt.Errorf("the archive at %v sent a %w", a.config.Address, err)
		default:
			a.deliver(message)
		}
	}
}

func (a *Archive) deliver(message control.Message) {
	correlation, isNews := control.CorrelationID(control.Null), false
	switch m := message.(type) {
	case *control.Response:
		correlation, isNews = m.Correlation, m.Code == control.Failed
	case *control.Descriptor:
		correlation = m.Correlation
	case *control.Challenge:
		correlation = m.Correlation
	case *control.Signal:
		isNews = true
	}
	if asker := a.stopWaiting(correlation); asker != nil {
		asker <- message
	} else if isNews && a.config.OnNews != nil {
		a.config.OnNews(message)
	}
}

// Close ends the session, but not its recordings and replays. It waits a moment for the last requests to arrive.
func (a *Archive) Close(ctx context.Context) {
	if a.Tell(control.NewRequest(control.Close)) == nil {
		ctx, cancel := context.WithTimeout(ctx, 2*farewell)
		defer cancel()
		_ = a.requests.Finish(ctx) // an archive also ends a session whose stream falls silent
	}
	a.release()
}

func (a *Archive) release() {
	a.end(errClosed)
	a.reading.Wait()
	a.requests.Close()
	if a.responses != nil {
		a.responses.Close()
	}
}
