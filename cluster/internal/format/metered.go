package format

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// largeMessage is where a Metered starts to ask.
const largeMessage = 2 * bufferSize

// Metered is a Reader that asks before it takes in a message of over 512 KiB.
type Metered struct {
	reader *Reader
	in     io.Reader
	limit  int
	ask    func(bytes int64) error
	asked  bool
}

// NewMetered returns a reader that calls ask once for each large message, with the most input that
// the message can take up. Next fails if ask does.
func NewMetered(in io.Reader, format Format, limit Limit, ask func(bytes int64) error) *Metered {
	m := &Metered{in: in, limit: limit.Bytes, ask: ask}
	if format == LengthPrefixed {
		limit.Bytes = min(limit.Bytes, largeMessage)
		m.reader = NewReader(in, format, limit)
	} else {
		m.reader = NewReader(lineSource{m}, format, limit)
	}
	return m
}

// Next is Reader.Next. Once done with a message for which ask was called, call Forget.
func (m *Metered) Next() ([]byte, error) {
	message, err := m.reader.Next()
	if err != nil && m.reader.limit < m.limit && errors.Is(err, fault.TooLarge) {
		return m.largePrefixed()
	}
	return message, err
}

// Forget lets go of the last message's memory.
func (m *Metered) Forget() { m.reader.long, m.asked = nil, false }

// largePrefixed reads a message that the lowered limit has refused, which left its length unread.
func (m *Metered) largePrefixed() ([]byte, error) {
	prefix, _ := m.reader.in.Peek(prefixSize) // it is buffered
	if size := int64(binary.LittleEndian.Uint32(prefix)); size <= int64(m.limit) {
		if err := m.ask(size); err != nil {
			return nil, m.reader.unreadable(err)
		}
	}
	m.reader.limit = m.limit
	defer func() { m.reader.limit = largeMessage }()
	return m.reader.Next()
}

// lineSource notices a long line when the buffer is refilled, so short ones cost nothing.
type lineSource struct{ metered *Metered }

func (s lineSource) Read(into []byte) (int, error) {
	m := s.metered
	if !m.asked && len(m.reader.long) >= largeMessage {
		longest := int64(m.limit)
		if m.reader.format == NDJSON {
			longest = 6*longest + 64<<10 // what Reader.object allows
		}
		if err := m.ask(longest); err != nil {
			return 0, err
		}
		m.asked = true
	}
	return m.in.Read(into)
}
