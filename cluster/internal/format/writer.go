package format

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"time"
	"unicode/utf8"

	"github.com/tapedeck/tapedeck/cluster/client"
)

// Writer writes messages through a buffer.
type Writer struct {
	out     *bufio.Writer
	format  Format
	encoder *json.Encoder
	prefix  [prefixSize]byte
}

type object struct {
	Position client.Position `json:"position"`
	Time     time.Time       `json:"time"`
	Producer string          `json:"producer"`
	Data     *string         `json:"data,omitempty"`
	Base64   []byte          `json:"data_base64,omitempty"`
}

// NewWriter returns a writer. Flush it after the last message.
func NewWriter(out io.Writer, format Format) *Writer {
	w := &Writer{out: bufio.NewWriterSize(out, bufferSize), format: format}
	w.encoder = json.NewEncoder(w.out)
	w.encoder.SetEscapeHTML(false)
	return w
}

// Write adds one message.
func (w *Writer) Write(message client.Message) error {
	// The buffer remembers a failure, so the last write of each case speaks for the first.
	switch w.format {
	case LengthPrefixed:
		binary.LittleEndian.PutUint32(w.prefix[:], uint32(len(message.Data)))
		_, _ = w.out.Write(w.prefix[:])
		_, err := w.out.Write(message.Data)
		return err
	case NDJSON:
		line := object{Position: message.Position, Time: message.Time.UTC(), Producer: message.Producer, Base64: message.Data}
		if utf8.Valid(message.Data) {
			line.Data, line.Base64 = new(string(message.Data)), nil
		}
		return w.encoder.Encode(line)
	default:
		_, _ = w.out.Write(message.Data)
		return w.out.WriteByte('\n')
	}
}

// Flush writes out what is buffered.
func (w *Writer) Flush() error { return w.out.Flush() }
