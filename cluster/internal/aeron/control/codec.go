// Package control encodes and decodes the messages of Aeron Archive's control protocol, in both directions.
//
// A message is in Simple Binary Encoding. Integers are little-endian, and nothing is aligned:
//
//	block length u16 | template u16 | schema u16 | version u16 | block of fixed fields | variable fields
//
// A variable field is a u32 length and that many bytes. They begin where the sender's block ends, which
// is sooner for an older sender and later for a newer one.
//
// Each message lists its fields once, in a method that a cursor walks to encode it or to decode it.
package control

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	headerSize    = 8
	schemaID      = 101
	schemaVersion = 13
)

// Null stands for a number that is absent.
const Null = -1

var (
	// ErrUnknown means that a message has a schema or a template that this package does not know.
	ErrUnknown = errors.New("unknown control message")
	// ErrMalformed means that a message ends before its fields do.
	ErrMalformed = errors.New("malformed control message")
)

// Message is a pointer to a Request, or to one of the things that an archive sends.
type Message interface {
	template() Template
	// walk visits the fixed fields in order, and then the variable ones.
	walk(c *cursor)
}

// Append adds a message's encoding to dst.
func Append(dst []byte, m Message) []byte {
	start := len(dst)
	dst = binary.LittleEndian.AppendUint16(dst, 0) // the block's length, which the walk finds
	dst = binary.LittleEndian.AppendUint16(dst, uint16(m.template()))
	dst = binary.LittleEndian.AppendUint16(dst, schemaID)
	dst = binary.LittleEndian.AppendUint16(dst, schemaVersion)
	c := cursor{encoding: true, out: dst}
	m.walk(&c)
	binary.LittleEndian.PutUint16(c.out[start:], c.blockLength)
	return c.out
}

// Decode reads one message, and keeps no reference to b. A number that an older sender left out is Null.
// Whatever a newer one added is ignored.
func Decode(b []byte) (Message, error) {
	if len(b) < headerSize {
		return nil, fmt.Errorf("%w: %d bytes are too few for a header", ErrMalformed, len(b))
	}
	blockLength := int(binary.LittleEndian.Uint16(b))
	template := Template(binary.LittleEndian.Uint16(b[2:]))
	schema := binary.LittleEndian.Uint16(b[4:])
	m := blank(template)
	if schema != schemaID || m == nil {
		return nil, fmt.Errorf("%w: template %d of schema %d", ErrUnknown, template, schema)
	}
	body := b[headerSize:]
	if blockLength > len(body) {
		return nil, fmt.Errorf("%w: template %d ends inside its block", ErrMalformed, template)
	}
	c := cursor{block: body[:blockLength], variable: body[blockLength:]}
	m.walk(&c)
	if c.cutShort {
		return nil, fmt.Errorf("%w: template %d lacks a field", ErrMalformed, template)
	}
	return m, nil
}

// cursor moves over a message's fields, and either writes each or reads it.
type cursor struct {
	encoding bool

	out         []byte
	blockLength uint16

	// block and variable are what is left to read.
	block, variable []byte
	// mayLack is set while the cursor is on a field that older senders leave out.
	mayLack  bool
	cutShort bool
}

// fixed writes or reads a signed integer of the block, 4 or 8 bytes wide.
func (c *cursor) fixed(value int64, width int) int64 {
	var bytes [8]byte
	if c.encoding {
		binary.LittleEndian.PutUint64(bytes[:], uint64(value))
		c.out = append(c.out, bytes[:width]...)
		c.blockLength += uint16(width)
		return value
	}
	if len(c.block) < width {
		c.lack(c.block)
		return Null
	}
	copy(bytes[:], c.block[:width])
	c.block = c.block[width:]
	return int64(binary.LittleEndian.Uint64(bytes[:]))
}

// lack notes that a field is not there. Only a whole field may be left out, so nothing may remain.
func (c *cursor) lack(remaining []byte) {
	if !c.mayLack || len(remaining) > 0 {
		c.cutShort = true
	}
}

// Encoding must not store into the message, since several goroutines may be sending the same one.

func i64[T ~int64](c *cursor, field *T) {
	if value := c.fixed(int64(*field), 8); !c.encoding {
		*field = T(value)
	}
}

func i32[T ~int32](c *cursor, field *T) {
	if value := c.fixed(int64(*field), 4); !c.encoding {
		*field = T(value)
	}
}

func boolean(c *cursor, field *bool) {
	var number int32
	if *field {
		number = 1
	}
	if i32(c, &number); !c.encoding {
		*field = number == 1
	}
}

func text(c *cursor, field *string) {
	const lengthSize = 4
	if c.encoding {
		c.out = binary.LittleEndian.AppendUint32(c.out, uint32(len(*field)))
		c.out = append(c.out, *field...)
		return
	}
	if len(c.variable) < lengthSize {
		c.lack(c.variable)
		return
	}
	length := uint64(binary.LittleEndian.Uint32(c.variable))
	rest := c.variable[lengthSize:]
	if length > uint64(len(rest)) {
		c.cutShort = true
		return
	}
	*field, c.variable = string(rest[:length]), rest[length:]
}

// Asker returns what would be the session and the correlation id of a request that cannot be decoded, since
// nearly all begin with those. They are Null if it is too short.
func Asker(b []byte) (session SessionID, correlation CorrelationID) {
	c := cursor{block: b[min(len(b), headerSize):]}
	i64(&c, &session)
	i64(&c, &correlation)
	if c.cutShort {
		return Null, Null
	}
	return session, correlation
}
