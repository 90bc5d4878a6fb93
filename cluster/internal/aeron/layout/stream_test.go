package layout

import (
	"math/rand/v2"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
)

// sentFrame is a frame of a made-up stream. Nothing here uses the package's own arithmetic.
type sentFrame struct {
	at       catalog.BytePosition
	span     int
	flags    byte
	kind     uint16
	reserved uint64
	payload  []byte
	kept     bool // it is part of a whole message
}

// sentStream is what a publisher with every odd habit has sent.
type sentStream struct {
	random   *rand.Rand
	geometry catalog.Geometry
	from, at catalog.BytePosition
	frames   []sentFrame
	messages [][]byte
	ends     []catalog.BytePosition // of each message
}

func up(n int) int { return (n + 31) / 32 * 32 }

func (s *sentStream) left() int {
	return int(s.geometry.TermLength) - int(s.at%catalog.BytePosition(s.geometry.TermLength))
}

func (s *sentStream) put(f sentFrame) {
	f.at = s.at
	s.at += catalog.BytePosition(f.span)
	s.frames = append(s.frames, f)
}

func (s *sentStream) pad(span int) { s.put(sentFrame{span: span, flags: 0xc0}) }

// send makes a frame of each length, after padding if they do not fit.
func (s *sentStream) send(lengths []int, begins, ends bool) {
	extent := 0
	for _, length := range lengths {
		extent += up(32 + length)
	}
	if extent > s.left() {
		s.pad(s.left())
	}
	hasValues, isOdd := s.random.IntN(4) == 0, s.random.IntN(30) == 0
	whole := []byte{}
	for i, length := range lengths {
		f := sentFrame{span: up(32 + length), kind: 1, payload: make([]byte, length), kept: begins && ends}
		for j := range f.payload {
			f.payload[j] = byte(s.random.Uint32()) | 1
		}
		if begins && i == 0 {
			f.flags |= 0x80
		}
		if ends && i == len(lengths)-1 {
			f.flags |= 0x40
		}
		if hasValues && s.random.IntN(3) > 0 {
			f.reserved = s.random.Uint64()
		}
		if isOdd {
			f.flags |= byte(s.random.IntN(4))
			f.kind += uint16(s.random.IntN(2)) << 8
		}
		whole = append(whole, f.payload...)
		s.put(f)
	}
	if begins && ends {
		s.messages = append(s.messages, whole)
		s.ends = append(s.ends, s.at)
	}
}

func (s *sentStream) fragmentsOf(length int) (lengths []int) {
	most := int(s.geometry.MTU) - 32
	for ; length > most; length -= most {
		lengths = append(lengths, most)
	}
	return append(lengths, length)
}

func newSentStream(seed uint64, steps int) *sentStream {
	random := rand.New(rand.NewPCG(seed, 1))
	s := &sentStream{random: random, geometry: catalog.Geometry{
		TermLength:    64 << 10 << random.IntN(2),
		MTU:           []int32{64, 96, 1408, 8192}[random.IntN(4)],
		InitialTermID: []int32{0, -7, 1<<31 - 2}[random.IntN(3)],
	}}
	s.from = catalog.BytePosition(32 * random.Int64N([]int64{1, 4096, 1 << 40}[random.IntN(3)]))
	s.at = s.from
	most := int(s.geometry.MTU) - 32
	if random.IntN(2) == 0 {
		s.send([]int{most, most, 5}, false, true) // the join is in the middle of a message
	}
	for range steps {
		switch random.IntN(40) {
		case 0:
			s.pad(32 * (1 + random.IntN(s.left()/32)))
		case 1:
			s.send([]int{most, most}, true, false)
		case 2:
			s.send([]int{random.IntN(most), 0, random.IntN(most + 1)}, true, true)
		case 3:
			s.send([]int{most, 0}, true, true)
		case 4:
			s.send(s.fragmentsOf(most*random.IntN(3)), true, true)
		case 5, 6:
			s.send(s.fragmentsOf(random.IntN(8192)), true, true)
		default:
			s.send(s.fragmentsOf(random.IntN(200)), true, true)
		}
	}
	return s
}

func (s *sentStream) encode(run []byte, f sentFrame, session, stream int32) []byte {
	length := 32 + len(f.payload)
	if f.kind == 0 {
		length = f.span
	}
	termLength := catalog.BytePosition(s.geometry.TermLength)
	run = le.AppendUint32(run, uint32(length))
	run = le.AppendUint16(append(run, 0, f.flags), f.kind)
	termID := s.geometry.InitialTermID + int32(f.at/termLength)
	for _, field := range []int32{int32(f.at % termLength), session, stream, termID} {
		run = le.AppendUint32(run, uint32(field))
	}
	run = append(le.AppendUint64(run, f.reserved), f.payload...)
	return append(run, make([]byte, up(len(f.payload))-len(f.payload))...)
}

// pack sends the stream through a packer in runs of any length, and numbers the batches from 0.
func (s *sentStream) pack() (batches []batch.Batch, p *Packer, err error) {
	var next batch.Position
	p = NewPacker(PackerConfig{
		Geometry: s.geometry, From: s.from, BatchSize: 1 << (8 + s.random.IntN(8)), MaxMessageSize: MaxMessageSize,
		Buffer: func() []byte { return slices.Repeat([]byte{0xee}, s.random.IntN(300)) },
		Emit: func(b batch.Batch) {
			b.Stamp(batch.Header{First: next})
			next = b.Header().End()
			batches = append(batches, b)
		},
	})
	var run []byte
	for i, f := range s.frames {
		run = s.encode(run, f, 1, 2)
		if s.random.IntN(20) > 0 && i < len(s.frames)-1 {
			continue
		}
		if err := p.Pack(run); err != nil {
			return nil, nil, err
		}
		clear(run)
		run = run[:0]
		if s.random.IntN(3) == 0 {
			p.Seal()
		}
	}
	p.Seal()
	return batches, p, nil
}

// replayed is the run that a replay must give of the frames that begin from one position and before another.
func (s *sentStream) replayed(from, limit, tail catalog.BytePosition, session, stream int32) (run []byte) {
	termLength := catalog.BytePosition(s.geometry.TermLength)
	at := from
	padTo := func(end catalog.BytePosition) {
		for at < min(end, limit) {
			toLimit := (min(end, limit) - at + 31) &^ 31
			span := min(toLimit, termLength/8, termLength-at%termLength)
			run = s.encode(run, sentFrame{at: at, span: int(span), flags: 0xc0}, session, stream)
			at += span
		}
	}
	for _, f := range s.frames {
		if f.kept && f.at >= from {
			if padTo(f.at); f.at < limit {
				run = s.encode(run, f, session, stream)
				at += catalog.BytePosition(f.span)
			}
		}
	}
	padTo(tail)
	return run
}
