package udp

import (
	"errors"
	"fmt"

	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

var (
	// ErrClosed means that this side has closed the stream or its socket.
	ErrClosed = errors.New("the Aeron stream is closed")

	// ErrRevoked means that the sender has aborted its stream.
	ErrRevoked = errors.New("the publisher revoked its stream")
	// ErrSilent means that nothing has come from the sender for a while. The image stays open.
	ErrSilent = errors.New("the publisher has fallen silent; check that it runs, and that UDP from it can get here")
	// ErrTooLong means that one message was skipped. The stream goes on.
	ErrTooLong = errors.New("an Aeron message is over the size limit")

	// ErrNoReceiver means that nobody answered a new stream.
	ErrNoReceiver = errors.New("no subscriber answered; check that one listens on that channel and stream, " +
		"and that UDP can pass both ways")
	// ErrReceiverGone means that the last receiver left or fell silent before the stream's end.
	ErrReceiverGone = errors.New("the subscriber has gone")
	// ErrFull means that a sender's queue has no room just now.
	ErrFull = errors.New("the subscriber is not keeping up")
)

// GapError means that the stream has reached To, and that its sender can no longer resend what begins at From.
type GapError struct{ From, To frame.Position }

func (e *GapError) Error() string {
	return fmt.Sprintf("the publisher has moved on to position %d, and no longer resends what is missing at %d",
		e.To, e.From)
}
