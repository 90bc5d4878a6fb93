package layout

import (
	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// PackerConfig describes a Packer.
type PackerConfig struct {
	Geometry catalog.Geometry
	// From is the position of the first frame, which may be padding or lie in the middle of a message.
	From catalog.BytePosition
	// BatchSize is what a batch is filled to, unless one message is larger.
	BatchSize      int
	MaxMessageSize int
	// Buffer returns memory to build the next batch in. Any capacity will do.
	Buffer func() []byte
	// Emit is given each batch, to keep. It has no producer or position yet.
	Emit func(batch.Batch)
}

// Packer turns a stream's frames into batches. It is for one goroutine.
type Packer struct {
	terms
	config PackerConfig
	at     catalog.BytePosition // of the next frame
	batch  builder

	// The message whose first fragments have come, if begun is set. It lists all of its frames.
	begun     bool
	partial   message
	irregular bool   // a stock publisher would have made other frames of it
	reserved  []byte // those frames' reserved values
	anyValue  bool   // one of which is not zero
}

// NewPacker returns a packer that has had no frame.
func NewPacker(config PackerConfig) *Packer {
	config.MaxMessageSize = min(config.MaxMessageSize, MaxMessageSize)
	return &Packer{terms: termsOf(config.Geometry), config: config, at: config.From, batch: builder{end: config.From}}
}

// Position is that of the next frame.
func (p *Packer) Position() catalog.BytePosition { return p.at }

// MessagesEnd is where the last whole message ends, or else where the packer began.
func (p *Packer) MessagesEnd() catalog.BytePosition { return p.batch.end }

// Tail is where the padding after the last whole message ends. An unfinished message begins there.
func (p *Packer) Tail() catalog.BytePosition {
	if p.begun {
		return p.partial.start
	}
	return p.at
}

// Unsealed reports whether there are whole messages that have not been emitted.
func (p *Packer) Unsealed() bool { return p.batch.messages.Count() > 0 }

// Seal emits those messages, if there are any.
func (p *Packer) Seal() {
	if p.Unsealed() {
		p.config.Emit(p.batch.finish())
	}
}

// Pack copies in a run that begins at Position, and emits the batches that it fills. If a frame is refused, with
// fault.Invalid or fault.TooLarge, all before it have been taken.
func (p *Packer) Pack(run []byte) error {
	for len(run) > 0 {
		if run = p.packSimple(run); len(run) == 0 {
			break
		}
		size, err := p.packFrame(run)
		if err != nil {
			return err
		}
		run = run[size:]
	}
	return nil
}

// packSimple is the quick way for frames that are whole messages and need no note, while they stay in the
// present term and batch. It returns the rest.
func (p *Packer) packSimple(run []byte) []byte {
	b := &p.batch
	if !p.Unsealed() || b.end != p.at {
		return run
	}
	offset, termID := p.offset(p.at), uint32(p.id(p.at))
	longest := uint32(min(p.maxPayload, p.config.MaxMessageSize))
	// A message takes less of a batch than its frame does of a run.
	room := min(len(run), p.length-offset, p.config.BatchSize-b.sizeWith(&message{}))
	used, count := 0, 0
	for used+headerSize <= room {
		header := run[used : used+headerSize]
		length := le.Uint32(header) - headerSize // one that is too short wraps around
		size := frameSize(int(length))
		isSimple := kind(le.Uint32(header[4:])) == wholeMessage && le.Uint64(header[24:]) == 0 && length <= longest
		inPlace := le.Uint32(header[8:]) == uint32(offset+used) && le.Uint32(header[20:]) == termID
		if !isSimple || !inPlace || used+size > room {
			break
		}
		b.messages.Add(run[used+headerSize : used+headerSize+int(length)])
		used += size
		count++
	}
	b.unnoted += count
	p.at += catalog.BytePosition(used)
	b.end = p.at
	return run[used:]
}

// packFrame takes the first frame of a run, and returns how much of the run that was.
func (p *Packer) packFrame(run []byte) (size int, err error) {
	if len(run) < headerSize {
		return 0, p.errFrame("is cut short")
	}
	f := listedFrame{
		length:   int(int32(le.Uint32(run))) - headerSize,
		kind:     kind(le.Uint32(run[4:])),
		reserved: le.Uint64(run[24:]),
	}
	size = frameSize(f.length)
	switch {
	case int(le.Uint32(run[8:])) != p.offset(p.at) || int32(le.Uint32(run[20:])) != p.id(p.at):
		return 0, p.errFrame("has the term id or offset of another place")
	case f.kind&versionMask != 0:
		return 0, p.errFrame("is of an unknown version")
	case f.length < 0 || size > p.left(p.at):
		return 0, p.errFrame("has a length that does not fit in its term")
	case f.kind.isPadding():
		p.begun = false
		p.at += catalog.BytePosition(size)
		return headerSize, nil
	case f.length > p.maxPayload:
		return 0, p.errFrame("is longer than the stream's MTU")
	case size > len(run):
		return 0, p.errFrame("is cut short")
	}

	payload := run[headerSize : headerSize+f.length]
	end := p.at + catalog.BytePosition(size)
	if f.kind == wholeMessage && f.length <= p.config.MaxMessageSize {
		whole := message{data: payload, start: p.at, end: end}
		if f.reserved != 0 {
			whole.reserved = run[24:headerSize]
		}
		p.add(&whole)
	} else if err := p.packFragment(f, payload, end); err != nil {
		return 0, err
	}
	p.at = end
	return size, nil
}

func (p *Packer) errFrame(problem string) error {
	return fault.New(fault.Invalid, "the Aeron frame at position %d %s; check the publisher", p.at, problem)
}

// packFragment adds a frame to the message that is being put together. As in Aeron's own readers, a message ends
// unfinished at padding, at the end of its term or where another begins.
func (p *Packer) packFragment(f listedFrame, payload []byte, end catalog.BytePosition) error {
	m := &p.partial
	switch {
	case f.kind.begins():
		*m = message{data: m.data[:0], start: p.at, frames: m.frames[:0]}
		p.begun, p.irregular, p.anyValue = true, false, false
		p.reserved = p.reserved[:0]
	case !p.begun || p.offset(p.at) == 0:
		p.begun = false
		return nil
	}
	limit := p.config.MaxMessageSize
	if len(m.data)+f.length > limit || len(m.frames) >= maxFragments(limit)*listedSize {
		return fault.New(fault.TooLarge,
			"the Aeron message at position %d is over the limit of %d bytes; split it or raise max_message_size",
			m.start, limit)
	}

	m.data = append(m.data, payload...)
	m.frames = f.appendTo(m.frames)
	m.end = end
	p.reserved = le.AppendUint64(p.reserved, f.reserved)
	p.anyValue = p.anyValue || f.reserved != 0
	usualLength := f.length == p.maxPayload || f.kind.ends() && f.length > 0
	usualKind := f.kind == fragmentKind(f.kind.begins(), f.kind.ends())
	p.irregular = p.irregular || !usualLength || !usualKind
	if !f.kind.ends() {
		return nil
	}

	whole := *m
	if !p.irregular {
		whole.frames = nil
		if p.anyValue {
			whole.reserved = p.reserved
		}
	}
	p.add(&whole)
	return nil
}

func (p *Packer) add(m *message) {
	p.begun = false
	if p.Unsealed() && p.batch.sizeWith(m) > p.config.BatchSize {
		p.Seal()
	}
	if !p.Unsealed() {
		p.batch.begin(p.config.Buffer())
	}
	p.batch.add(m)
}
