package aerontest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/remote"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
)

// Session is a control session with one member. Its errors have the codes of the Go client's.
type Session struct {
	socket   *udp.Socket
	archive  *remote.Archive
	patience time.Duration
}

// Connect opens a session at a member's aeron_listen. It waits so long for each answer.
func (h Host) Connect(ctx context.Context, door, token string, patience time.Duration) (*Session, error) {
	address, err := netip.ParseAddrPort(door)
	if err != nil {
		return nil, err
	}
	socket, err := h.listen()
	if err != nil {
		return nil, err
	}
	archive, err := remote.Connect(ctx, remote.Config{
		Socket: socket, Address: address, Stream: catalog.StreamID(control.RequestStream),
		Credentials: token, Timeout: patience,
	})
	if err != nil {
		return nil, errors.Join(coded(err), socket.Close())
	}
	return &Session{socket: socket, archive: archive, patience: patience}, nil
}

// Close ends the session.
func (s *Session) Close(ctx context.Context) {
	s.archive.Close(ctx)
	_ = s.socket.Close() // a datagram has left or is lost
}

// Record has the cluster record a Publisher's channel. It is ErrConflict if that is so already.
func (s *Session) Record(ctx context.Context, channel string) error {
	request := control.NewRequest(control.StartRecording)
	request.Channel, request.Stream, request.Location = channel, dataStream, control.Remote
	_, err := s.archive.Ask(ctx, request)
	return coded(err)
}

// Position returns the recording position, or the stop position.
func (s *Session) Position(ctx context.Context, id catalog.RecordingID) (catalog.BytePosition, error) {
	request := control.NewRequest(control.MaxPosition)
	request.Recording = int64(id)
	position, err := s.archive.Ask(ctx, request)
	return catalog.BytePosition(position), coded(err)
}

// Replay passes on the messages between two positions. It returns nil once the member has marked the end of its
// stream, and where that was.
func (s *Session) Replay(
	ctx context.Context, id catalog.RecordingID, from, to catalog.BytePosition, each func(message []byte),
) (end catalog.BytePosition, err error) {
	receiver, err := s.socket.Receive(udp.ReceiverConfig{StreamID: replayStream, Window: 64 << 10, Silence: s.patience})
	if err != nil {
		return 0, err
	}
	defer receiver.Close()
	request := control.NewRequest(control.Replay)
	request.Recording, request.Position, request.Length = int64(id), from, int64(to-from)
	request.Channel, request.Stream = fmt.Sprint("aeron:udp?endpoint=", s.socket.Address()), replayStream
	if _, err := s.archive.Ask(ctx, request); err != nil {
		return 0, coded(err)
	}
	inTime, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	image, err := receiver.Accept(inTime)
	if err != nil {
		return 0, coded(err)
	}
	image.Start()
	defer image.Leave()
	for messages := udp.NewMessages(image, math.MaxInt); ; {
		message, err := messages.Next(ctx)
		if errors.Is(err, io.EOF) {
			end, _ = image.Missing()
			return end, nil
		}
		if err != nil {
			return 0, coded(err)
		}
		each(message)
	}
}

var codes = map[control.ErrorCode]fault.Code{
	control.ActiveSubscription:     fault.Conflict,
	control.UnknownRecording:       fault.NotFound,
	control.AuthenticationRejected: fault.Unauthorized,
	control.UnauthorisedAction:     fault.Forbidden,
}

// coded takes whatever has no code of its own for an outage, since Aeron has no word for one.
func coded(err error) error {
	if err == nil {
		return nil
	}
	if refusal, refused := errors.AsType[*control.Error](err); refused && codes[refusal.Code] != "" {
		return fault.New(codes[refusal.Code], "%v", err)
	}
	return fault.New(fault.Unavailable, "%v", err)
}
