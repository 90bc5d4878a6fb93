package format

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/archive/fault"
)

// Limit is the longest message to read, and what an error says to do about a longer one.
type Limit struct {
	Bytes  int
	Advice string
}

// Reader splits input into messages. It returns each as soon as it is complete, and never waits for
// the next.
type Reader struct {
	in     *bufio.Reader
	format Format
	limit  int
	advice string
	ended  bool
	long   []byte // holds a message that does not fit in the buffer

	messages int64 // returned so far
	lines    int64
	offset   int64 // of the next length prefix
}

// NewReader returns a reader that refuses a message over the limit.
func NewReader(in io.Reader, format Format, limit Limit) *Reader {
	return &Reader{in: bufio.NewReaderSize(in, bufferSize), format: format, limit: limit.Bytes, advice: limit.Advice}
}

// Next returns a message, which lasts until the next call, or io.EOF after the last. Bad input is
// fault.Invalid or fault.TooLarge, and ends the reader's use.
func (r *Reader) Next() (message []byte, err error) {
	switch r.format {
	case LengthPrefixed:
		message, err = r.prefixed()
	case NDJSON:
		message, err = r.object()
	default:
		message, err = r.line(r.limit)
	}
	if err != nil {
		return nil, err
	}
	r.messages++
	return message, nil
}

func (r *Reader) line(limit int) ([]byte, error) {
	r.long = r.long[:0]
	for !r.ended {
		part, err := r.in.ReadSlice('\n')
		switch {
		case err == nil:
			part = part[:len(part)-1]
		case errors.Is(err, io.EOF):
			r.ended = true // a terminal would wait for a second end of input
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, r.unreadable(err)
		}
		if len(r.long)+len(part) > limit {
			return nil, r.tooLarge()
		}
		if err != nil || len(r.long) > 0 {
			r.long = append(r.long, part...)
			part = r.long
		}
		lastWithoutNewline := r.ended && len(part) > 0
		if err == nil || lastWithoutNewline {
			r.lines++
			return part, nil
		}
	}
	return nil, io.EOF
}

func (r *Reader) prefixed() ([]byte, error) {
	prefix, err := r.in.Peek(prefixSize)
	switch {
	case errors.Is(err, io.EOF) && len(prefix) == 0:
		return nil, io.EOF
	case errors.Is(err, io.EOF):
		return nil, r.cutShort("length", len(prefix), prefixSize)
	case err != nil:
		return nil, r.unreadable(err)
	}
	size := binary.LittleEndian.Uint32(prefix)
	if int64(size) > int64(r.limit) {
		return nil, fault.New(fault.TooLarge,
			"message %d, at byte %d, has a length of %d, over the limit of %d bytes; "+
				"check that the input has 4-byte little-endian lengths, or %s",
			r.messages+1, r.offset, size, r.limit, r.advice)
	}
	_, _ = r.in.Discard(prefixSize) // they are buffered
	r.long = slices.Grow(r.long[:0], int(size))[:size]
	if got, err := io.ReadFull(r.in, r.long); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, r.cutShort("payload", got, int(size))
	} else if err != nil {
		return nil, r.unreadable(err)
	}
	r.offset += prefixSize + int64(size)
	return r.long, nil
}

func (r *Reader) object() ([]byte, error) {
	// A byte takes at most six to write, as in \u0000, and the other fields need room too.
	const widestEscape, otherFields = 6, 64 << 10
	for {
		line, err := r.line(widestEscape*r.limit + otherFields)
		if err != nil {
			return nil, err
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		message, err := payload(line)
		if err != nil {
			return nil, fault.New(fault.Invalid, "line %d: %v", r.lines, err)
		}
		if len(message) > r.limit {
			return nil, r.tooLarge()
		}
		return message, nil
	}
}

func payload(line []byte) ([]byte, error) {
	const shape = `each line must be an object with either a "data" or a "data_base64" string; ` +
		`to store the lines themselves, use the lines format`
	if !utf8.Valid(line) {
		return nil, errors.New(`it is not UTF-8; convert the input, or put other bytes in "data_base64"`)
	}
	var object struct {
		Data   *string `json:"data"`
		Base64 *[]byte `json:"data_base64"`
	}
	err := json.Unmarshal(line, &object)
	if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !wrongType {
		return nil, fmt.Errorf("%w; %s", err, shape)
	}
	switch {
	case err != nil || (object.Data == nil) == (object.Base64 == nil):
		return nil, errors.New(shape)
	case object.Base64 != nil:
		return *object.Base64, nil
	case inventedReplacement(line, *object.Data):
		return nil, errors.New(`"data" has half of a surrogate pair; put bytes that are not text in "data_base64"`)
	}
	return []byte(*object.Data), nil
}

// inventedReplacement reports whether decoding put U+FFFD in place of an escape that is no character.
func inventedReplacement(line []byte, decoded string) bool {
	found := strings.Count(decoded, "\uFFFD")
	return found > 0 && found > bytes.Count(line, []byte("\uFFFD"))+bytes.Count(bytes.ToLower(line), []byte(`\ufffd`))
}

func (r *Reader) tooLarge() error {
	return fault.New(fault.TooLarge, "message %d is over the limit of %d bytes; %s", r.messages+1, r.limit, r.advice)
}

func (r *Reader) cutShort(part string, got, want int) error {
	return fault.New(fault.Invalid, "the input is truncated: message %d, at byte %d, has %d of the %d bytes of its %s",
		r.messages+1, r.offset, got, want, part)
}

func (r *Reader) unreadable(err error) error {
	return fmt.Errorf("reading message %d: %w", r.messages+1, err)
}
