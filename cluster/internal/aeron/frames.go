package aeron

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// A frame's header:
//
//	0 length, 4 version, 5 flags, 6 type, 8 term offset, 12 session id or checksum, 16 stream id, 20 term id,
//	24 reserved value
const (
	typePadding = 0
	typeData    = 1
	flagFirst   = 0x80
	flagLast    = 0x40

	maxMessageSize = 16 << 20
	pageSize       = 4096
)

// frame is one frame of a recording. Padding has a body only if it is short enough to be a data frame.
type frame struct {
	position int64
	length   int64 // header included, not rounded up
	isData   bool
	flags    byte
	stamp    uint32 // the session id, or a checksum of body
	reserved uint64
	body     []byte // the payload and the alignment bytes after it
}

func (f frame) end() int64      { return f.position + roundUp(f.length, headerSize) }
func (f frame) payload() []byte { return f.body[:f.length-headerSize] }
func (f frame) begins() bool    { return f.flags&flagFirst != 0 }
func (f frame) ends() bool      { return f.flags&flagLast != 0 }

// appendWire appends a frame as it would travel. If from lies inside it, the rest of it is padding.
func (r *recording) appendWire(to []byte, f frame, from int64) []byte {
	if from > f.position {
		f = frame{position: from, length: f.end() - from, flags: flagFirst | flagLast}
	}
	kind, body := uint16(typeData), f.body
	if !f.isData {
		kind, body = typePadding, nil
	}
	to = le.AppendUint32(to, uint32(f.length))
	to = le.AppendUint16(append(to, 0, f.flags), kind)
	to = le.AppendUint32(to, uint32(f.position%r.termLength))
	to = le.AppendUint32(to, uint32(r.session))
	to = le.AppendUint32(to, uint32(r.stream))
	to = le.AppendUint32(to, uint32(r.initialTerm+int32(f.position/r.termLength)))
	to = le.AppendUint64(to, f.reserved)
	return append(to, body...)
}

// frameReader reads a recording's frames, a segment file at a time.
type frameReader struct {
	dir       fs.FS
	recording *recording

	file     fs.File
	base     int64
	size     int64
	position int64 // that in has reached
	in       *bufio.Reader
	header   [headerSize]byte
	body     []byte
}

func newFrameReader(dir fs.FS, r *recording) *frameReader {
	return &frameReader{dir: dir, recording: r, in: bufio.NewReaderSize(nil, 64<<10)}
}

func (fr *frameReader) close() {
	if fr.file != nil {
		_ = fr.file.Close() // read-only
		fr.file = nil
	}
}

func (r *recording) damagedAt(position int64, format string, args ...any) error {
	return fault.New(fault.Damaged, "Aeron recording %d is damaged at position %d, offset %d of %s: %s; "+
		"restore the file, or skip the recording with Aeron's \"ArchiveTool mark-invalid\"",
		r.id, position, position-r.base(position), r.segmentName(position), fmt.Sprintf(format, args...))
}

// readHeader fills fr.header. Where the file ends too soon, the error is io.ErrUnexpectedEOF.
func (fr *frameReader) readHeader(position int64) (err error) {
	if base := fr.recording.base(position); fr.file == nil || base != fr.base {
		fr.close()
		fr.file, fr.size, err = openFile(fr.dir, fr.recording.segmentName(position))
		if err != nil {
			return err
		}
		fr.base, fr.position = base, -1
	}
	if position-fr.base > fr.size {
		return io.ErrUnexpectedEOF // not every fs.FS lets a seek pass the end
	}
	if skip := position - fr.position; fr.position >= 0 && skip >= 0 && skip <= int64(fr.in.Buffered()) {
		_, _ = fr.in.Discard(int(skip))
	} else if _, err := fr.file.(io.Seeker).Seek(position-fr.base, io.SeekStart); err != nil {
		return err
	} else {
		fr.in.Reset(fr.file)
	}
	fr.position = position
	return fr.read(fr.header[:])
}

func (fr *frameReader) read(into []byte) error {
	n, err := io.ReadFull(fr.in, into)
	fr.position += int64(n)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// frameAt reads and checks the frame at a position. Its body lasts until the next call.
func (fr *frameReader) frameAt(position int64) (f frame, err error) {
	r, h := fr.recording, fr.header[:]
	if err := fr.readHeader(position); err != nil {
		return f, fr.explain(position, err)
	}
	kind, inTerm := le.Uint16(h[6:]), position%r.termLength
	f = frame{
		position: position,
		length:   int64(i32(h)),
		isData:   kind == typeData,
		flags:    h[5],
		stamp:    le.Uint32(h[12:]),
		reserved: le.Uint64(h[24:]),
	}
	switch {
	case f.length < headerSize || inTerm+f.length > r.termLength || f.end() > r.stop:
		return f, r.damagedAt(position, "a frame of length %d does not fit there", f.length)
	case int64(i32(h[8:])) != inTerm || i32(h[20:]) != r.initialTerm+int32(position/r.termLength):
		return f, r.damagedAt(position, "the frame's term id and offset belong elsewhere")
	case h[4] != 0:
		return f, fault.New(fault.NewerFormat, "%s has a frame of version %d at position %d and this release reads "+
			"0; check the file, or run a later release",
			r.segmentName(position), h[4], position)
	case kind == typePadding:
		return fr.withPaddingBody(f)
	case kind != typeData:
		return f, r.damagedAt(position, "the frame has the unknown type %d", kind)
	case i32(h[16:]) != r.stream:
		return f, r.damagedAt(position, "the frame belongs to stream %d, not %d", i32(h[16:]), r.stream)
	case f.length > r.mtu || f.length > headerSize+maxMessageSize:
		return f, r.damagedAt(position, "a frame of length %d is over the MTU or the longest message", f.length)
	}
	f.body, err = fr.readBody(f)
	return f, fr.explain(position, err)
}

func (fr *frameReader) readBody(f frame) ([]byte, error) {
	size := int(f.end() - f.position - headerSize)
	fr.body = slices.Grow(fr.body[:0], size)[:size]
	return fr.body, fr.read(fr.body)
}

// withPaddingBody reads the body of padding that could be a data frame with a damaged type.
func (fr *frameReader) withPaddingBody(f frame) (_ frame, err error) {
	couldBeData := f.length <= fr.recording.mtu && f.length <= headerSize+maxMessageSize
	isInFile := f.end() <= fr.base+fr.size
	if couldBeData && isInFile {
		f.body, err = fr.readBody(f)
	}
	return f, fr.explain(f.position, err)
}

func (fr *frameReader) explain(position int64, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fr.recording.damagedAt(position, "the file is missing")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fr.recording.damagedAt(position, "the file is cut short")
	}
	return err
}

// isUnwritten reports whether a range of positions in one segment holds only zeros, as far as the file goes.
func (r *recording) isUnwritten(dir fs.FS, from, end int64) (bool, error) {
	if from == end {
		return true, nil
	}
	file, size, err := openFile(dir, r.segmentName(from))
	if err != nil {
		return false, err
	}
	defer file.Close()
	offset := from - r.base(from)
	if offset >= size {
		return true, nil
	}
	if _, err := file.(io.Seeker).Seek(offset, io.SeekStart); err != nil {
		return false, err
	}
	in := io.LimitReader(file, end-from)
	chunk := make([]byte, 64<<10)
	for {
		n, err := in.Read(chunk)
		if !isZeros(chunk[:n]) {
			return false, nil
		}
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
}

func isZeros(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
