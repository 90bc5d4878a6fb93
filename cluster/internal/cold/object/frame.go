package object

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/tapedeck/tapedeck/archive/batch"
)

// A frame is a front, the compressed columns of its headers, and its compressed bodies. The front is:
//
//	 0  uint32  zstd's mark of a skippable frame   20  uint32  bytes of the batches
//	 4  uint32  28, the length of the rest         24  uint32  bytes of the compressed columns
//	 8  uint32  CRC-32C, see frameChecksum         28  uint32  bytes of the compressed bodies
//	12  uint32  version                            32  uint32  the folded sum of the batches' checksums
//	16  uint32  number of batches
const (
	frontSize     = 36
	skippableSize = 8
	frameMark     = 0x184d2a5d
	indexMark     = 0x184d2a5e
	version       = 1

	// frameBytes bounds the batches of a frame, unless it has only one.
	frameBytes = 256 << 10
	// decoderSlack is the room after its output that lets zstd use its fastest code.
	decoderSlack = 64
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errChecksum = errors.New("a frame fails its checksum")
	errNewer    = errors.New("a later release wrote it")

	// All readers share the decoder, and so its memory. Its options are valid.
	decoder, _ = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
)

// front is the decoded front of a frame.
type front struct {
	checksum, version uint32
	count, bytes      int
	columns, bodies   int
	sum               uint32
}

// size is that of the whole frame in the store.
func (f front) size() int64 { return frontSize + int64(f.columns) + int64(f.bodies) }

func readFront(frame []byte) (front, error) {
	f := front{
		checksum: le.Uint32(frame[8:]),
		version:  le.Uint32(frame[12:]),
		count:    int(le.Uint32(frame[16:])),
		bytes:    int(le.Uint32(frame[20:])),
		columns:  int(le.Uint32(frame[24:])),
		bodies:   int(le.Uint32(frame[28:])),
		sum:      le.Uint32(frame[32:]),
	}
	marked := le.Uint32(frame) == frameMark && le.Uint32(frame[4:]) == frontSize-skippableSize
	batchesFit := 0 < f.count && f.count <= f.bytes/batch.HeaderSize
	bounded := f.bytes <= frameBytes || f.count == 1 && f.bytes <= batch.MaxSize
	// Compression adds little to what it cannot shrink.
	compressed := f.size() <= 2*int64(f.bytes)+frameBytes
	if !marked || !batchesFit || !bounded || !compressed {
		return front{}, errMalformed
	}
	return f, nil
}

// frameChecksum also covers the object's nonce and the frame's offset, so a sound frame in the wrong place fails.
func frameChecksum(frame []byte, nonce uint64, offset int64) uint32 {
	place := le.AppendUint64(le.AppendUint64(nil, nonce), uint64(offset))
	return crc32.Update(crc32.Checksum(place, castagnoli), castagnoli, frame[12:])
}

// framer makes frames of batches.
type framer struct {
	encoder *zstd.Encoder
	headers headerPacker
	bodies  []byte
	packed  []byte
}

func newFramer() *framer {
	encoder, _ := zstd.NewWriter(nil, // these options are valid
		zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(frameBytes),
		zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
	f := &framer{encoder: encoder}
	f.headers.reset()
	return f
}

func (f *framer) bytes() int { return f.headers.count*batch.HeaderSize + len(f.bodies) }

func (f *framer) empty() bool { return f.headers.count == 0 }

func (f *framer) fits(b batch.Batch) bool { return f.empty() || f.bytes()+len(b) <= frameBytes }

func (f *framer) add(b batch.Batch) {
	f.headers.add(b)
	f.bodies = append(f.bodies, b[batch.HeaderSize:]...)
}

// finish returns the frame of what was added, in buffer, and begins the next.
func (f *framer) finish(buffer []byte, nonce uint64, offset int64) []byte {
	f.packed = f.headers.appendTo(f.packed[:0])
	frame := slices.Grow(buffer[:0], frontSize)[:frontSize]
	frame = f.encoder.EncodeAll(f.packed, frame)
	bodiesAt := len(frame)
	frame = f.encoder.EncodeAll(f.bodies, frame)

	le.PutUint32(frame, frameMark)
	le.PutUint32(frame[4:], frontSize-skippableSize)
	le.PutUint32(frame[12:], version)
	le.PutUint32(frame[16:], uint32(f.headers.count))
	le.PutUint32(frame[20:], uint32(f.bytes()))
	le.PutUint32(frame[24:], uint32(bodiesAt-frontSize))
	le.PutUint32(frame[28:], uint32(len(frame)-bodiesAt))
	le.PutUint32(frame[32:], f.headers.sum)
	le.PutUint32(frame[8:], frameChecksum(frame, nonce, offset))

	f.headers.reset()
	f.bodies = f.bodies[:0]
	return frame
}

// unframer makes batches of frames.
type unframer struct{ packed []byte }

// decode returns a frame's batches, in buffer if that has room.
func (u *unframer) decode(buffer, frame []byte, f front) ([]byte, error) {
	if f.version != version {
		return nil, errNewer
	}
	room := slices.Grow(u.packed[:0], f.count*maxHeaderBytes+decoderSlack)
	packed, err := decoder.DecodeAll(frame[frontSize:][:f.columns], room)
	if err != nil {
		return nil, errMalformed
	}
	u.packed = packed

	data := slices.Grow(buffer[:0], f.bytes+decoderSlack)[:f.bytes]
	bodiesAt := f.count * batch.HeaderSize
	bodies, err := decoder.DecodeAll(frame[frontSize+f.columns:], data[bodiesAt:bodiesAt])
	if err != nil || len(bodies) != f.bytes-bodiesAt {
		return nil, errMalformed
	}
	if len(bodies) > 0 && &bodies[0] != &data[bodiesAt] {
		copy(data[bodiesAt:], bodies)
	}
	sum, err := interleave(data, packed, f.count)
	if err == nil && sum != f.sum {
		err = errChecksum
	}
	return data, err
}
