package layout

import (
	"io"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

// UnpackerConfig describes an Unpacker.
type UnpackerConfig struct {
	Geometry catalog.Geometry
	Session  catalog.SessionID
	Stream   catalog.StreamID
	// From is the position of the first frame, and Mark is that of its Place.
	From catalog.BytePosition
	Mark catalog.Mark
	// Limit ends the frames: a data frame that begins before it is made whole. It may be Endless.
	Limit catalog.BytePosition
}

// Unpacker rebuilds a stream's frames from batches. It is for one goroutine.
type Unpacker struct {
	stream stream
	at     catalog.BytePosition // of the next frame
	limit  catalog.BytePosition
	padTo  catalog.BytePosition // if it is beyond at, padding comes next

	batches []byte // that walk has yet to enter
	until   batch.Position
	walk    walk
	rest    message // the frames of the present message that are still to make; none if start == end
	begins  bool    // they include its first
	// first is the only message that the frames may begin in the middle of.
	first batch.Position
}

// NewUnpacker returns an unpacker that has no batches yet.
func NewUnpacker(config UnpackerConfig) *Unpacker {
	t := termsOf(config.Geometry)
	return &Unpacker{
		stream: stream{terms: t, session: config.Session, id: config.Stream},
		at:     config.From,
		limit:  config.Limit,
		walk:   walk{terms: t, reached: config.Mark},
		first:  config.Mark.Position,
	}
}

// Position is that of the next frame.
func (u *Unpacker) Position() catalog.BytePosition { return u.at }

// Load gives the unpacker checked batches that hold its next messages, up to until. It may be called once Read
// has returned nothing, and the batches must stay as they are until Read does so again.
func (u *Unpacker) Load(batches []byte, until batch.Position) { u.batches, u.until = batches, until }

// PadTo says that there is only padding up to a position. It may be called when Load may.
func (u *Unpacker) PadTo(tail catalog.BytePosition) { u.padTo = tail }

// EndAt lowers the limit.
func (u *Unpacker) EndAt(limit catalog.BytePosition) { u.limit = min(u.limit, limit) }

// Read fills dst, which must have room for the MTU, with a run. It returns 0 and no error when it needs more
// batches, and io.EOF at the limit. No padding frame is longer than an eighth of a term.
func (u *Unpacker) Read(dst []byte) (n int, err error) {
	if u.at >= u.limit {
		return 0, io.EOF
	}
	if len(dst) < headerSize+u.stream.maxPayload {
		return 0, io.ErrShortBuffer
	}
	for u.at < u.limit {
		var size int
		switch {
		case u.at < u.padTo:
			size = u.putPadding(dst[n:])
		case u.rest.start < u.rest.end:
			size = u.putFrame(dst[n:])
		default:
			n += u.putSimple(dst[n:])
			if found, err := u.nextMessage(); !found {
				return n, err
			}
			continue
		}
		if size == 0 {
			break
		}
		n += size
	}
	return n, nil
}

// putPadding returns 0 if dst has no room, as putFrame does.
func (u *Unpacker) putPadding(dst []byte) int {
	if len(dst) < headerSize {
		return 0
	}
	// Several frames may have made this padding, so one of them may have ended at the limit.
	extent := min(u.padTo, u.limit) - u.at
	length := min(int(frame.Align(extent)), u.stream.left(u.at), u.stream.length/8)
	u.stream.putHeader(dst, u.at, length, padding, 0)
	u.at += catalog.BytePosition(length)
	return headerSize
}

func (u *Unpacker) putFrame(dst []byte) int {
	f := u.rest.firstFrame(&u.stream.terms, u.begins)
	if len(dst) < frameSize(f.length) {
		return 0
	}
	size := u.stream.putData(dst, u.at, u.rest.data[:f.length], f.kind, f.reserved)
	u.rest.drop(f)
	u.begins = false
	u.at = u.rest.start
	return size
}

// putSimple is the quick way for messages that have no note and are one frame in the present term.
func (u *Unpacker) putSimple(dst []byte) (used int) {
	w := &u.walk
	if w.done() || w.reached.Byte != u.at {
		return 0
	}
	body, room := w.body, min(len(dst), w.left(u.at), int(u.limit-u.at))
	most := min(w.unnoted, int(w.until-w.reached.Position))
	count := 0
	for ; count < most; count++ {
		data, rest, ok := body.Next()
		if !ok || len(data) > w.maxPayload || used+frameSize(len(data)) > room {
			break
		}
		used += u.stream.putData(dst[used:], u.at+catalog.BytePosition(used), data, wholeMessage, 0)
		body = rest
	}
	w.passed(body, count, used)
	u.at = w.reached.Byte
	return used
}

// nextMessage makes the next message the present one, if the batches have another.
func (u *Unpacker) nextMessage() (found bool, err error) {
	w := &u.walk
	if w.done() {
		if len(u.batches) == 0 || w.reached.Position >= u.until {
			return false, nil
		}
		if u.batches, err = w.enter(u.batches, w.reached, u.until); err != nil {
			return false, err
		}
	}
	position := w.reached.Position
	var m message
	if err := w.step(&m); err != nil {
		return false, err
	}
	begins := m.start >= u.at
	if !begins && (position != u.first || m.end <= u.at || !m.dropBefore(&w.terms, u.at)) {
		return false, fault.New(fault.Damaged, "the message at position %d has no frame at the byte position %d",
			position, u.at).At(position)
	}
	u.rest, u.begins, u.padTo = m, begins, m.start
	return true, nil
}
