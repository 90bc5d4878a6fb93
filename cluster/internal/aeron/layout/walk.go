package layout

import (
	"encoding/binary"
	"math"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// message is a message with its place in the stream. Its frames lie in one term, with nothing between them.
type message struct {
	data       []byte
	start, end catalog.BytePosition
	// reserved and frames are those parts of its note. At most one is not empty.
	reserved, frames []byte
}

// firstFrame describes the frame at m.start. begins says that no frame has been dropped before it.
func (m *message) firstFrame(t *terms, begins bool) listedFrame {
	if len(m.frames) > 0 {
		return firstListed(m.frames)
	}
	f := listedFrame{length: min(len(m.data), t.maxPayload)}
	f.kind = fragmentKind(begins, f.length == len(m.data))
	if len(m.reserved) > 0 {
		f.reserved = le.Uint64(m.reserved)
	}
	return f
}

// drop leaves what follows the first frame.
func (m *message) drop(first listedFrame) {
	m.data = m.data[first.length:]
	m.start += catalog.BytePosition(frameSize(first.length))
	m.reserved = m.reserved[min(len(m.reserved), reservedSize):]
	m.frames = m.frames[min(len(m.frames), listedSize):]
}

// dropBefore drops the frames that begin before a position, which lies before m.end. It reports whether the
// position is in the padding before the message or at the beginning of a frame.
func (m *message) dropBefore(t *terms, at catalog.BytePosition) bool {
	if at <= m.start {
		return true
	}
	for m.start < at {
		m.drop(m.firstFrame(t, false))
	}
	return m.start == at
}

// walk goes through the messages of one batch, and trusts nothing in its trailer.
type walk struct {
	terms
	// reached is the next message's position, and where the one before it ended.
	reached catalog.Mark
	until   batch.Position
	body    batch.Body

	hasTrailer bool
	end        catalog.BytePosition // as the trailer says
	unnoted    int                  // messages before the next note
	parts      uint64               // of that note
	notes      []byte               // from its first part on
}

// enter begins at the first batch in data, and returns the others. It skips the messages before from, and the
// walk will leave out those from until on. Only a batch without a trailer needs from.Byte.
func (w *walk) enter(data []byte, from catalog.Mark, until batch.Position) (rest []byte, err error) {
	h := batch.Batch(data).Header()
	b := batch.Batch(data[:h.Size])
	if from.Position < h.First || from.Position >= h.End() {
		return nil, fault.New(fault.Damaged, "the batch at position %d lacks message %d", h.First, from.Position)
	}
	*w = walk{terms: w.terms, until: min(until, h.End()), body: b.Body(), hasTrailer: b.HasTrailer()}
	if !w.hasTrailer {
		for range from.Position - h.First {
			_, w.body, _ = w.body.Next() // if the body is short, the next step says so
		}
		w.reached = from
		w.unnoted = math.MaxInt
		return data[h.Size:], nil
	}

	w.reached.Position = h.First
	w.reached.Byte, w.end, err = Bounds(b)
	if err != nil {
		return nil, err
	}
	w.notes = b.Trailer()[boundsSize:]
	err = w.beginNote()
	var skipped message
	for err == nil && w.reached.Position < from.Position {
		err = w.step(&skipped)
	}
	return data[h.Size:], err
}

func (w *walk) done() bool { return w.reached.Position >= w.until }

// step reads the next message.
func (w *walk) step(m *message) error {
	data, rest, ok := w.body.Next()
	if !ok {
		return fault.New(fault.Damaged, "a batch holds fewer messages than it counts").At(w.reached.Position)
	}
	w.body = rest
	*m = message{data: data, start: w.reached.Byte}
	extent := w.extent(len(data))
	var err error
	if w.unnoted > 0 {
		w.unnoted--
	} else if extent, err = w.applyNote(m); err != nil {
		return err
	}

	if left := w.left(m.start); extent > left {
		if w.hasTrailer {
			return errTrailer
		}
		if extent > w.length {
			return fault.New(fault.TooLarge, "the message at position %d has %d bytes, too many for a term of %d",
				w.reached.Position, len(data), w.length).At(w.reached.Position)
		}
		m.start += catalog.BytePosition(left)
	}
	m.end = m.start + catalog.BytePosition(extent)
	w.reached = catalog.Mark{Position: w.reached.Position + 1, Byte: m.end}
	return nil
}

// beginNote reads which message the next note is for.
func (w *walk) beginNote() error {
	if len(w.notes) == 0 {
		w.unnoted = math.MaxInt
		w.parts = 0
		return nil
	}
	head, ok := w.takeNumber(math.MaxUint32 << partBits)
	w.unnoted = int(head >> partBits)
	w.parts = head & (1<<partBits - 1)
	const exclusive = partReserved | partFrames
	if !ok || w.parts == 0 || w.parts&exclusive == exclusive {
		return errTrailer
	}
	return nil
}

// applyNote fills in what a message's note says, and returns the extent of its frames.
func (w *walk) applyNote(m *message) (extent int, err error) {
	ok := true
	if w.parts&partGap != 0 {
		var units uint64
		units, ok = w.takeNumber(uint64(max(w.end-m.start, 0) / alignment))
		m.start += catalog.BytePosition(units * alignment)
	}
	extent = w.extent(len(m.data))
	switch {
	case ok && w.parts&partReserved != 0:
		m.reserved, ok = w.takeBytes(w.fragments(len(m.data)) * reservedSize)
	case ok && w.parts&partFrames != 0:
		extent, ok = w.takeFrames(m)
	}
	if !ok {
		return 0, errTrailer
	}
	return extent, w.beginNote()
}

// takeFrames reads a list of frames, which must make up just that message.
func (w *walk) takeFrames(m *message) (extent int, ok bool) {
	count, ok := w.takeNumber(uint64(len(w.notes)))
	if !ok || count == 0 {
		return 0, false
	}
	if m.frames, ok = w.takeBytes(int(count) * listedSize); !ok {
		return 0, false
	}
	length := 0
	for i := range int(count) {
		f := firstListed(m.frames[i*listedSize:])
		isData := !f.kind.isPadding() && f.kind&versionMask == 0
		inOrder := f.kind.begins() == (i == 0) && f.kind.ends() == (i == int(count)-1)
		if !isData || !inOrder || f.length > w.maxPayload {
			return 0, false
		}
		length += f.length
		extent += frameSize(f.length)
	}
	return extent, length == len(m.data)
}

func (w *walk) takeNumber(most uint64) (number uint64, ok bool) {
	number, width := binary.Uvarint(w.notes)
	if width <= 0 || number > most {
		return 0, false
	}
	w.notes = w.notes[width:]
	return number, true
}

func (w *walk) takeBytes(count int) (taken []byte, ok bool) {
	if count > len(w.notes) {
		return nil, false
	}
	taken, w.notes = w.notes[:count], w.notes[count:]
	return taken, true
}
