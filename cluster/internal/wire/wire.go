// Package wire is the frames on the publish, replay and follow streams. docs/internals/formats.md draws them.
//
// A publish or replay stream begins with Open and its answer, Opened or Error, all in JSON. After
// that a frame is a batch, or four little-endian uint64 fields and perhaps batches.
package wire

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/transport"
)

// The frame types. A number is never given another meaning.
const (
	Open   transport.FrameType = 1
	Opened transport.FrameType = 2
	Error  transport.FrameType = 3 // a fault.Error; the last frame

	Batch transport.FrameType = 4 // producer to leader
	Acked transport.FrameType = 5 // leader to producer: an Ack

	Piece transport.FrameType = 6 // member to reader: span, end, bytes behind, 0, batches
	Names transport.FrameType = 7 // member to reader: the producer names, as JSON
	End   transport.FrameType = 8 // member to reader: the range is complete

	// The follow stream's frames each hold a Link.
	Attach    transport.FrameType = 9  // follower: I hold up to Position; send from there
	Attached  transport.FrameType = 10 // leader: I have appended or sent up to Position
	Detached  transport.FrameType = 11 // leader: replay up to Position from a peer first; follower: stop sending
	Data      transport.FrameType = 12 // leader: the commit Position, and perhaps batches
	Held      transport.FrameType = 13 // follower: I hold up to Position
	Heartbeat transport.FrameType = 14
)

const (
	// FieldsSize is the length of the fixed fields that most frames begin with.
	FieldsSize = 32
	// MaxData is the limit for frames that carry stored batches.
	MaxData = batch.MaxSize + 1<<20
	// Window is how many batches a producer may have unacknowledged. Members remember as many.
	Window = 64
	// BatchSize is what a producer fills a batch to, unless one message is larger.
	BatchSize = 256 << 10

	openTimeout = 10 * time.Second
)

// Fields is the encoded front of a frame.
type Fields [FieldsSize]byte

func fields(a, b, c, d uint64) (f Fields) {
	for i, value := range [...]uint64{a, b, c, d} {
		binary.LittleEndian.PutUint64(f[8*i:], value)
	}
	return f
}

func parse(payload []byte) (f [4]uint64, rest []byte, err error) {
	if len(payload) < FieldsSize {
		return f, nil, fault.New(fault.Invalid, "a frame of %d bytes is too short for its fields", len(payload))
	}
	for i := range f {
		f[i] = binary.LittleEndian.Uint64(payload[8*i:])
	}
	return f, payload[FieldsSize:], nil
}

// Unexpected is the error for a frame type that has no place in a stream.
func Unexpected(t transport.FrameType) error {
	return fault.New(fault.Invalid, "frame type %d has no place in this stream", t)
}

type document interface {
	PublishOpen | PublishOpened | ReplayOpen | ReplayOpened | FollowOpen | FollowOpened | ProducerNames | *fault.Error
}

// Send writes a JSON frame.
func Send[T document](conn *transport.Conn, t transport.FrameType, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return conn.Post(t, data)
}

// Decode reads a JSON frame's payload.
func Decode[T document](payload []byte) (value T, err error) {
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
func Dial[Answer, Request document](ctx context.Context, dialer *transport.Dialer, to transport.Target, path string, request Request) (
	_ *transport.Conn, answer Answer, err error,
) {
	conn, err := dialer.Open(ctx, to, path) // not the result, which a return may clear while it is being closed
	if err != nil {
		return nil, answer, broken(err)
	}
	release := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err = Send(conn, Open, request); err == nil {
		answer, err = expect[Answer](conn, Opened)
	}
	if !release() {
		err = fmt.Errorf("no answer from %s: %w", to.Address, context.Cause(ctx))
	}
	if err != nil {
		_ = conn.Close()
		return nil, answer, err
	}
	return conn, answer, nil
}

// Accept reads the Open frame of a stream.
func Accept[Request document](conn *transport.Conn) (Request, error) {
	_ = conn.SetReadDeadline(time.Now().Add(openTimeout)) // a closed connection fails the read anyway
	request, err := expect[Request](conn, Open)
	_ = conn.SetReadDeadline(time.Time{})
	return request, err
}

func expect[T document](conn *transport.Conn, want transport.FrameType) (value T, err error) {
	t, payload, err := Read(conn)
	if err != nil {
		return value, err
	}
	if t != want {
		return value, Unexpected(t)
	}
	return Decode[T](payload)
}

// FollowOpen begins the stream on which a member gets live data from the leader of an epoch.
type FollowOpen struct {
	Member catalog.MemberID `json:"member"`
	Epoch  catalog.Index    `json:"epoch"`
}

// FollowOpened accepts it.
type FollowOpened struct{}

// Link is the fields of a frame on the follow stream.
type Link struct {
	Recording catalog.RecordingID
	Span      batch.SpanID
	Position  batch.Position
	Flags     LinkFlags
}

// LinkFlags are what a follower says of itself.
type LinkFlags uint64

const (
	// Watched asks for each new commit position at once, because readers are waiting for it.
	Watched LinkFlags = 1 << iota
	// Full, on a heartbeat, says that the disk is below its reserve.
	Full
)

// Post queues a frame that holds only the fields. A failure shows on the next read.
func (l Link) Post(conn *transport.Conn, t transport.FrameType) {
	f := l.Fields()
	_ = conn.Post(t, f[:])
}

// Fields encodes l.
func (l Link) Fields() Fields {
	return fields(uint64(l.Recording), uint64(l.Span), uint64(l.Position), uint64(l.Flags))
}

// ParseLink decodes the fields and returns what follows them.
func ParseLink(payload []byte) (Link, []byte, error) {
	f, rest, err := parse(payload)
	return Link{catalog.RecordingID(f[0]), batch.SpanID(f[1]), batch.Position(f[2]), LinkFlags(f[3])}, rest, err
}
