package udp

import (
	"slices"
	"sort"
	"sync"

	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
)

const (
	// chunkSize holds the longest frame.
	chunkSize        = longestDatagram
	datagramsPerSend = 256
)

var chunkBuffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// backlog is a sender's frames, from the oldest that may be asked for again to the newest that was written.
// Datagrams are sent straight from it.
type backlog struct {
	stream   frame.Stream
	geometry frame.Geometry
	// chunks follow each other, and the last one stops at end.
	chunks []Run
	end    frame.Position
}

func (b *backlog) start() frame.Position {
	if len(b.chunks) == 0 {
		return b.end
	}
	return b.chunks[0].Start
}

// space returns the last chunk's unused bytes, of which there are at least size.
func (b *backlog) space(size int) []byte {
	if n := len(b.chunks); n == 0 || len(b.chunks[n-1].Frames)+size > chunkSize {
		buffer := chunkBuffers.Get().(*[chunkSize]byte)
		b.chunks = append(b.chunks, Run{Start: b.end, End: b.end, Frames: buffer[:0]})
	}
	used := b.chunks[len(b.chunks)-1].Frames
	return used[len(used):chunkSize]
}

// keep adds the first bytes of the space to the backlog.
func (b *backlog) keep(size int, end frame.Position) {
	last := &b.chunks[len(b.chunks)-1]
	last.Frames = last.Frames[:len(last.Frames)+size]
	last.End, b.end = end, end
}

// addRun copies at most a chunk of ready-made frames, and returns the rest.
func (b *backlog) addRun(frames []byte) (rest []byte, err error) {
	first := frame.Frame(frames)
	if !b.fits(first, b.end) {
		return nil, fault.New(fault.Invalid, "the frame for position %d is cut short, or does not fit a term of %d "+
			"bytes with an MTU of %d", b.end, b.geometry.TermLength, b.geometry.MTU)
	}
	if first.IsPad() {
		b.addPadding(first.Span())
		return frames[frame.HeaderLength:], nil
	}
	space := b.space(first.Size())
	copied := space[:copy(space, frames)]
	size, end := 0, b.end
	for f := frame.Frame(copied); b.fits(f, end) && !f.IsPad(); f = copied[size:] {
		termID, termOffset := frame.TermOf(b.geometry, end)
		f.Stamp(b.stream, termID, termOffset)
		size += int(f.Span())
		end += f.Span()
	}
	b.keep(size, end)
	return frames[size:], nil
}

// fits reports whether f begins with a whole frame that may stand at a position.
func (b *backlog) fits(f frame.Frame, at frame.Position) bool {
	if len(f) < frame.HeaderLength || f.Length() < frame.HeaderLength || f.Type() > frame.TypeData {
		return false
	}
	return f.Size() <= min(len(f), int(b.geometry.MTU)) && at+f.Span() <= frame.TermEnd(b.geometry, at)
}

// addMessage frames a message as a stock publisher does.
func (b *backlog) addMessage(message []byte) {
	restOfTerm := frame.TermEnd(b.geometry, b.end) - b.end
	if frame.Position(frame.FramedLength(b.geometry, len(message))) > restOfTerm {
		b.addPadding(restOfTerm)
	}
	for flags := frame.First; ; flags = 0 {
		fragment := message[:min(len(message), int(b.geometry.MTU)-frame.HeaderLength)]
		message = message[len(fragment):]
		if len(message) == 0 {
			b.addFrame(frame.TypeData, flags|frame.Last, frame.HeaderLength+len(fragment), fragment)
			return
		}
		b.addFrame(frame.TypeData, flags, frame.HeaderLength+len(fragment), fragment)
	}
}

// addPadding uses several PADs for a long stretch, since newer stock receivers drop one that reaches too far.
func (b *backlog) addPadding(span frame.Position) {
	for span > 0 {
		length := min(span, frame.Position(b.geometry.TermLength/8))
		b.addFrame(frame.TypePad, frame.Whole, int(length), nil)
		span -= length
	}
}

func (b *backlog) addFrame(kind frame.Type, flags frame.Flags, length int, payload []byte) {
	header := frame.Header{Length: int32(length), Flags: flags, Type: kind, Stream: b.stream}
	header.TermID, header.TermOffset = frame.TermOf(b.geometry, b.end)
	size := frame.Align(frame.HeaderLength + len(payload))
	space := b.space(size)
	written := append(header.Append(space[:0]), payload...)
	clear(space[len(written):size])
	b.keep(size, b.end+frame.Position(frame.Align(length)))
}

// chunkAt returns the index of the first chunk that ends after a position.
func (b *backlog) chunkAt(position frame.Position) int {
	return sort.Search(len(b.chunks), func(i int) bool { return b.chunks[i].End > position })
}

// hasFrameAt reports whether a frame that is still kept begins at a position.
func (b *backlog) hasFrameAt(position frame.Position) bool {
	i := b.chunkAt(position)
	if i == len(b.chunks) {
		return false
	}
	_, onFrame := b.chunks[i].from(position)
	return onFrame
}

// pack cuts frames into at most datagramsPerSend datagrams, from a frame's position up to a limit, and returns
// where they end. Of a PAD only the header need lie within the limit.
func (b *backlog) pack(datagrams [][]byte, from, limit frame.Position) ([][]byte, frame.Position) {
	for _, chunk := range b.chunks[b.chunkAt(from):] {
		var rest []byte
		if skipsNothing := chunk.End-chunk.Start == frame.Position(len(chunk.Frames)); skipsNothing {
			rest = chunk.Frames[from-chunk.Start:]
		} else {
			run, _ := chunk.from(from)
			rest = run.Frames
		}
		for len(rest) > 0 {
			room := min(frame.Position(b.geometry.MTU), limit-from, frame.TermEnd(b.geometry, from)-from)
			size, span := firstDatagram(rest, int(room))
			if size == 0 || len(datagrams) == datagramsPerSend {
				return datagrams, from
			}
			datagrams = append(datagrams, rest[:size])
			rest = rest[size:]
			from += span
		}
	}
	return datagrams, from
}

// firstDatagram measures the frames that fit in room. A PAD ends its datagram.
func firstDatagram(frames []byte, room int) (size int, span frame.Position) {
	for size < len(frames) {
		f := frame.Frame(frames[size:])
		if size+f.Size() > room {
			break
		}
		size += f.Size()
		span += f.Span()
		if f.IsPad() {
			break
		}
	}
	return size, span
}

// release frees the chunks that lie wholly below a position.
func (b *backlog) release(position frame.Position) {
	n := b.chunkAt(position)
	for _, chunk := range b.chunks[:n] {
		chunkBuffers.Put((*[chunkSize]byte)(chunk.Frames[:chunkSize]))
	}
	b.chunks = slices.Delete(b.chunks, 0, n)
}
