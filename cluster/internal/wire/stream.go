package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

// openTimeout is how long a member waits for the first frame of a stream.
const openTimeout = 10 * time.Second

// Document is what a JSON frame can hold.
type Document interface {
	PublishOpen | PublishOpened | ReplayOpen | ReplayOpened | FollowOpen | FollowOpened |
		ProducerNames | DayEntered | SupplyOpen | SupplyOpened | TurnEnded | *fault.Error
}

// Send queues a JSON frame, and never blocks.
func Send[T Document](conn *transport.Conn, t transport.FrameType, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.Post(t, data)
}

// Decode reads a JSON frame's payload.
func Decode[T Document](payload []byte) (value T, err error) {
	if err := json.Unmarshal(payload, &value); err != nil {
		return value, fault.New(fault.Invalid, "a frame holds malformed JSON: %v", err)
	}
	return value, nil
}

// Read is conn.Read, with an Error frame turned into its error. A closed connection never
// matches io.EOF, which callers keep for a range that is complete.
func Read(conn *transport.Conn) (transport.FrameType, []byte, error) {
	t, payload, err := conn.Read()
	if err != nil {
		return 0, nil, broken(err)
	}
	if t != Error {
		return t, payload, nil
	}
	refusal, err := Decode[*fault.Error](payload)
	if err != nil || refusal == nil {
		return 0, nil, Unexpected(t)
	}
	return 0, nil, refusal
}

// Refuse ends a stream with an error. Only the goroutine that reads the connection may call it.
func Refuse(conn *transport.Conn, err error) {
	_ = Send(conn, Error, fault.From(err, fault.Unavailable)) // the peer may be gone
	conn.Finish()
}

// Dial opens a stream and exchanges its first frames. ctx bounds only that.
func Dial[Answer, Request Document](
	ctx context.Context, dialer *transport.Dialer, to transport.Target, path string, request Request,
) (*transport.Conn, Answer, error) {
	var answer Answer
	conn, err := dialer.Open(ctx, to, path)
	if err != nil {
		return nil, answer, broken(err)
	}
	disarm := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = Send(conn, Open, request)
	if err == nil {
		answer, err = expect[Answer](conn, Opened)
	}
	inTime := disarm()
	if !inTime {
		err = fmt.Errorf("no answer from %s: %w", to.Address, context.Cause(ctx))
	}
	if err != nil {
		_ = conn.Close()
		return nil, answer, err
	}
	return conn, answer, nil
}

// Accept reads the Open frame of a stream.
func Accept[Request Document](conn *transport.Conn) (Request, error) {
	_ = conn.SetReadDeadline(time.Now().Add(openTimeout)) // a closed connection fails the read anyway
	request, err := expect[Request](conn, Open)
	_ = conn.SetReadDeadline(time.Time{})
	return request, err
}

func expect[T Document](conn *transport.Conn, want transport.FrameType) (value T, err error) {
	t, payload, err := Read(conn)
	if err != nil {
		return value, err
	}
	if t != want {
		return value, Unexpected(t)
	}
	return Decode[T](payload)
}

var errHungUp = errors.New("the connection was closed")

// broken keeps a closed connection from looking like the end of a range.
func broken(err error) error {
	if errors.Is(err, io.EOF) {
		return errHungUp
	}
	return err
}
